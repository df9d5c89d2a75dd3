from scipy import stats

import jnd
from cases import call, family_tests, floats, ints

X, COUNTS = floats([[0.5, 2.5, -1], [1.5, 9, 3]]), ints([[0, 2, -1], [1, 9, 3]])
A, B, P = floats([0.4, 2]), floats([3, 5]), floats([0.3, 0.8])
POINTS, ALPHA = floats([[0.2, 0.8], [0.5, 0.5]]), floats([2, 0.7])
a, b, p = A[:, None], B[:, None], P[:, None]

CASES = [
    call(jnd.random_pdf_uniform, X, A, B).gives(stats.uniform.pdf(X, a, b - a)),
    call(jnd.random_pdf_normal, P, A, B, is_log=True).gives(stats.norm.logpdf(P, A, B)),
    call(jnd.random_pdf_exponential, X, A).gives(stats.expon.pdf(X, scale=1 / a)),
    call(jnd.random_pdf_gamma, X, A, B).gives(stats.gamma.pdf(X, a, scale=1 / b)),
    call(jnd.random_pdf_poisson, floats([0, 1e6]), floats([0, 1e6]), True).gives(
        stats.poisson.logpmf([0, 1e6], [0, 1e6]), grad=floats([0, 0])
    ),
    call(jnd.random_pdf_negative_binomial, COUNTS, B, P).gives(
        stats.nbinom.pmf(COUNTS, b, p), transforms=False
    ),
    call(jnd.random_pdf_generalized_negative_binomial, COUNTS, B, A).gives(
        stats.nbinom.pmf(COUNTS, 1 / a, 1 / (1 + a * b)), transforms=False
    ),
    call(jnd.random_pdf_dirichlet, POINTS, ALPHA).gives(
        stats.beta.pdf(POINTS[:, 0], *ALPHA), transforms=False
    ),
]

REFUSALS = [
    (call(jnd.random_pdf_uniform, X, B, A), jnd.ArgumentError, "must be less than high"),
    (call(jnd.random_pdf_exponential, X, -A), jnd.ArgumentError, r"lam\[0\] is -0.4"),
    (call(jnd.random_pdf_poisson, X.T, A), jnd.ShapeError, "must have the shape of lam"),
    (call(jnd.random_pdf_normal, X, A, X), jnd.ShapeError, "to match mu"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
