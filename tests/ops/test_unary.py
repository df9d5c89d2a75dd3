import numpy as np
import pytest
from scipy import special

import jnd
from cases import call, family_tests, floats, ints, normal, uniform
from jnd import contrib

NAN, INF = float("nan"), float("inf")
A, UNIT = 2 * normal(5), uniform(5)
HALVES = floats([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 2.7])
ODD = floats([NAN, -INF, 0, 2])
FLAT = np.zeros_like(HALVES)

CASES = [
    call(jnd.identity, A).gives(A),
    call(jnd.cast, floats([-1.7, 2.9, 300]), "int8").gives(ints([-1, 2, 127], "int8"), grad=False),
    call(jnd.negative, A).gives(np.negative),
    call(jnd.abs, HALVES).gives(np.abs, grad=np.sign(HALVES)),
    call(jnd.sign, ODD).gives(np.sign, grad=False),
    call(jnd.square, A).gives(np.square),
    call(jnd.reciprocal, ints([2, -4])).gives(floats([0.5, -0.25]), grad=False),
    call(jnd.sqrt, UNIT).gives(np.sqrt),
    call(jnd.rsqrt, UNIT).gives(UNIT**-0.5),
    call(jnd.cbrt, A).gives(np.cbrt),
    call(jnd.rcbrt, A).gives(1 / np.cbrt(A)),
    call(jnd.exp, A.astype("float16")).gives(np.exp),
    call(jnd.expm1, A).gives(np.expm1),
    call(jnd.log, UNIT).gives(np.log),
    call(jnd.log1p, UNIT).gives(np.log1p),
    call(jnd.log2, UNIT).gives(np.log2),
    call(jnd.log10, UNIT).gives(np.log10),
    call(jnd.sin, A).gives(np.sin),
    call(jnd.cos, A).gives(np.cos),
    call(jnd.tan, UNIT).gives(np.tan),
    call(jnd.arcsin, UNIT).gives(np.arcsin),
    call(jnd.arccos, UNIT).gives(np.arccos),
    call(jnd.arctan, A).gives(np.arctan),
    call(jnd.sinh, A).gives(np.sinh),
    call(jnd.cosh, A).gives(np.cosh),
    call(jnd.tanh, A).gives(np.tanh),
    call(jnd.arcsinh, A).gives(np.arcsinh),
    call(jnd.arccosh, 1 + UNIT).gives(np.arccosh),
    call(jnd.arctanh, UNIT).gives(np.arctanh),
    call(jnd.degrees, A).gives(np.degrees),
    call(jnd.radians, A).gives(np.radians),
    call(jnd.erf, A).gives(special.erf),
    call(jnd.erfinv, UNIT).gives(special.erfinv),
    call(jnd.gamma, floats([-1.5, -0.5, 0.3, 5])).gives(special.gamma),
    call(jnd.gammaln, UNIT).gives(special.gammaln),
    call(jnd.floor, HALVES).gives(np.floor, grad=FLAT),
    call(jnd.ceil, HALVES).gives(np.ceil, grad=FLAT),
    call(jnd.trunc, HALVES).gives(np.trunc, grad=FLAT),
    call(jnd.round, HALVES).gives(floats([-3, -2, -1, 0, 1, 2, 3, 3]), grad=FLAT),
    call(jnd.round, ints([123456789])).gives(ints([123456789]), transforms=False),
    call(jnd.rint, HALVES).gives(floats([-3, -2, -1, 0, 0, 1, 2, 3]), grad=FLAT),
    call(jnd.logical_not, ODD).gives(floats([0, 0, 1, 0]), grad=False),
    call(contrib.isnan, ODD).gives(floats([1, 0, 0, 0]), grad=False),
    call(contrib.isinf, ODD).gives(floats([0, 1, 0, 0]), grad=False),
    call(contrib.isfinite, ODD).gives(floats([0, 0, 1, 1]), grad=False),
    call(jnd.sigmoid, A).gives(special.expit),
    call(jnd.softsign, ODD).gives(floats([NAN, -1, 0, 2 / 3]), grad=floats([NAN, 0, 1, 1 / 9])),
    call(jnd.relu, ODD).gives(floats([NAN, 0, 0, 2]), grad=floats([1, 0, 0, 1])),
    call(jnd.hard_sigmoid, floats([-3, -2, 1, 2]), 0.25).gives(
        floats([0, 0, 0.75, 1]), grad=floats([0, 0, 0.25, 0])
    ),
    call(jnd.smooth_l1, floats([-1, 0.1, 3]), 2).gives(floats([0.875, 0.02, 2.875])),
    call(contrib.quadratic, A, 1, 2, 3).gives(A**2 + 2 * A + 3),
    call(jnd.clip, HALVES, -0.5, 0.5).gives(np.clip, grad=floats(abs(HALVES) <= 0.5)),
    call(jnd.clip, ints([1, 9], "uint8"), -INF, 5.0).gives(ints([1, 5], "uint8"), grad=False),
    call(jnd.stop_gradient, HALVES).gives(HALVES, grad=FLAT),
    call(contrib.gradientmultiplier, HALVES, -0.5).gives(HALVES, grad=FLAT - 0.5),
    call(contrib.round_ste, floats([-1.5, 0.2])).gives(floats([-2, 0]), grad=floats([1, 1])),
    call(contrib.sign_ste, HALVES).gives(np.sign, grad=FLAT + 1),
    call(jnd.amp_cast, A, "float16").gives(A.astype("float16"), grad=False),
    call(jnd.amp_multicast, A.astype("float16"), A, ints([1]), num_outputs=3).gives(
        (floats(A.astype("float16")), A, ints([1]))
    ),
    call(jnd.amp_multicast, A, floats([1], "float16"), cast_narrow=True).gives(
        (A.astype("float16"), floats([1], "float16")), transforms=False
    ),
    call(jnd.all_finite, A).gives(floats([1]), grad=False),
    call(jnd.multi_all_finite, A, ODD, num_arrays=2).gives(floats([0]), grad=False),
]

REFUSALS = [
    (call(jnd.clip, ints([1]), 0, 2.5), jnd.DTypeError, "a_max is 2.5, which does not fit int32"),
    (call(jnd.clip, ints([1], "uint8"), 300, 400), jnd.DTypeError, "a_min is 300"),
    (call(jnd.clip, A, A, 1), jnd.ShapeError, "a_min must be one number"),
    (call(jnd.all_finite, A, init_output=False), jnd.ArgumentError, "immutable"),
    (call(jnd.multi_all_finite, A, num_arrays=2), jnd.ArgumentError, "num_arrays is 2"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("log", "base", "most"), [(jnd.log2, 2.0, 126), (jnd.log10, 10.0, 37)])
def test_logarithms_of_powers_are_whole(log, base, most, dtype):
    exponents = np.arange(-most, most + 1)
    assert log(jnd.array(base**exponents, dtype=dtype)).tolist() == exponents.tolist()


def test_new_bounds_do_not_compile(compiles):
    x = jnd.array(A)
    jnd.clip(x, 0.0, 1.0)
    compiles.clear()
    assert jnd.clip(x, 7.0, 8.0).tolist() == [7] * 5
    assert not compiles
