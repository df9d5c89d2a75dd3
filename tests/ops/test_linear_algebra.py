import numpy as np

import jnd
from cases import call, family_tests, floats, ints, normal, to_jnd
from jnd import linalg

A, B, C, SQUARE = normal(2, 2, 3), normal(2, 3, 4), normal(2, 2, 4), normal(2, 3, 3)
DEFINITE = SQUARE @ SQUARE.mT + np.eye(3, dtype="float32")
FACTOR = np.linalg.cholesky(DEFINITE)
RAMP = np.arange(1, 10, dtype="float32").reshape(3, 3)
SCALED = floats([[1e-10, 1], [3e-10, 4]])


def lq(a):
    q, r = np.linalg.qr(a.mT)
    return q.mT, r.mT


CASES = [
    call(linalg.gemm, A, B, C, alpha=2, beta=-1).gives(2 * A @ B - C),
    call(linalg.gemm2, A, C, transpose_a=True, axis=0).gives(np.einsum("kbi,kbj->ibj", A, C)),
    call(linalg.syrk, A, transpose=True, alpha=0.5).gives(A.mT @ A / 2),
    call(linalg.trmm, SQUARE, A, True, True, False, 2).gives(2 * A @ np.triu(SQUARE).mT),
    call(linalg.trsm, DEFINITE, B).gives(np.linalg.solve(np.tril(DEFINITE), B)),
    call(linalg.potrf, np.tril(DEFINITE)).gives(FACTOR, transforms=False),
    # The factor is [[sqrt(a), 0], [b / sqrt(a), sqrt(c - b * b / a)]], and both halves share b.
    call(linalg.potrf, floats([[4, 2], [2, 2]]), lower=False).gives(
        floats([[2, 1], [0, 1]]), grad=floats([[0.25, 0], [0, 0.5]])
    ),
    call(linalg.potri, FACTOR).gives(np.linalg.inv(DEFINITE)),
    call(linalg.inverse, SQUARE).gives(np.linalg.inv),
    call(linalg.inverse, SCALED).gives(floats([[4e10, -1e10], [-3, 1]]), transforms=False),
    call(linalg.det, ints([[1, 2], [3, 4]])).gives(floats([-2]), grad=False),
    call(linalg.slogdet, SQUARE).gives(tuple(np.linalg.slogdet(SQUARE))),
    call(linalg.sumlogdiag, FACTOR).gives(np.linalg.slogdet(FACTOR)[1]),
    call(linalg.gelqf, A).gives(lq),
    call(linalg.syevd, floats([[41, 0], [12, 34]])).gives(
        (floats([[-0.6, 0.8], [0.8, 0.6]]), floats([25, 50])), transforms=False
    ),
    call(linalg.extractdiag, RAMP, offset=-1).gives(floats([4, 8])),
    call(linalg.makediag, RAMP[0], offset=1).gives(np.diag(RAMP[0], 1)),
    call(linalg.extracttrian, RAMP, lower=False).gives(floats([1, 2, 3, 5, 6, 9])),
    call(linalg.maketrian, floats([1, 2, 3, 5, 6, 9]), lower=False).gives(np.triu(RAMP)),
    call(linalg.maketrian, floats([4, 7, 8]), -1).gives(np.tril(RAMP, -1), transforms=False),
]

REFUSALS = [
    (call(linalg.gemm, A, B, A), jnd.ShapeError, r"C has shape .* must be \(2, 2, 4\)"),
    (call(linalg.gemm2, A, B, axis=-1), jnd.ShapeError, "the axis of the columns"),
    (call(linalg.trmm, SQUARE, A), jnd.ShapeError, "has 2 rows, but needs 3"),
    (call(linalg.trsm, RAMP - 5, RAMP), jnd.ArgumentError, "A is singular"),
    (call(linalg.potrf, floats([[[1]], [[-1]]])), jnd.ArgumentError, r"A\[1\] is not positive"),
    (call(linalg.inverse, RAMP / 10), jnd.ArgumentError, "singular to the precision of float32"),
    (call(linalg.det, A), jnd.ShapeError, "must be square"),
    (call(linalg.gelqf, A.mT), jnd.ShapeError, "more rows than columns"),
    (call(linalg.extractdiag, RAMP, 3), jnd.ShapeError, "no such diagonal"),
    (call(linalg.maketrian, normal(4)), jnd.ShapeError, "a triangle has"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)


def test_a_matrix_rebuilt_from_its_eigenvectors_has_the_gradient_of_the_matrix():
    weights = SQUARE + SQUARE.mT

    def rebuilt(a):
        rows, values = linalg.syevd(a)
        return (linalg.gemm2(rows, values[..., None] * rows, transpose_a=True) * weights).sum()

    gradient = jnd.jit(jnd.grad(rebuilt))(to_jnd(DEFINITE))
    np.testing.assert_allclose(gradient.asnumpy(), weights, atol=1e-4)


def test_equal_eigenvalues_have_a_finite_gradient():
    def trace(a):
        rows, values = linalg.syevd(a)
        return values.sum() + 0 * rows.sum()

    gradient = jnd.jit(jnd.grad(trace))(jnd.array(np.eye(2)))
    np.testing.assert_array_equal(gradient.asnumpy(), np.eye(2))
