import numpy as np
import pytest
from scipy import special

import jnd
from cases import call, family_tests, floats, normal, uniform, variant_tests

X, Y, CUBE, P = normal(2, 3), normal(2, 3, seed=1), normal(2, 3, 2), uniform(2, 3)
LABEL, MAP = floats([2, 0]), floats([[0, 2], [-1, 1]])
OUT, HOT, ONES = special.softmax(X, 1), floats([[0, 0, 1], [1, 0, 0]]), np.ones((2, 3))
OUTS, HOTS = special.softmax(CUBE, 1), MAP[:, None] == np.arange(3)[:, None]
SIDE, MEAN = 2 * HOT - 1, P.mean(0)

CASES = [
    call(jnd.SoftmaxOutput, X, LABEL, 3.0, normalization="batch").gives(
        OUT, grad=1.5 * (OUT - HOT)
    ),
    call(jnd.LinearRegressionOutput, X, Y).gives(X, grad=(X - Y) / 3),
    call(jnd.LogisticRegressionOutput, X, P).gives(
        special.expit(X), grad=(special.expit(X) - P) / 3
    ),
    call(jnd.MAERegressionOutput, X, Y, 3.0).gives(X, grad=np.sign(X - Y)),
    call(jnd.SVMOutput, X, LABEL).gives(X, grad=-2 * SIDE * (1 - SIDE * X).clip(0)),
    call(jnd.MakeLoss, X, 3.0, normalization="valid").gives(X, grad=3 * ONES / (X > 0).sum()),
    call(jnd.make_loss, X).gives(X, grad=ONES),
    call(jnd.softmax_cross_entropy, X, LABEL).gives([-np.log(OUT[HOT > 0]).sum()], grad=OUT - HOT),
    call(jnd.IdentityAttachKLSparseReg, P, 0.2, 0.5).gives(
        P, grad=ONES + 0.5 * (0.8 / (1 - MEAN) - 0.2 / MEAN)
    ),
]

VARIANTS = [
    call(jnd.SoftmaxOutput, X, P).gives(OUT, grad=OUT - P),
    call(jnd.SoftmaxOutput, X, LABEL, smooth_alpha=0.2).gives(OUT, grad=OUT - 0.7 * HOT - 0.1),
    call(jnd.SoftmaxOutput, CUBE, MAP, 1.0, -1, True, True, normalization="valid").gives(
        OUTS, grad=(OUTS - HOTS) * (MAP[:, None] >= 0) / 3
    ),
    call(jnd.SoftmaxOutput, X[None], LABEL[None], preserve_shape=True).gives(
        OUT[None], grad=(OUT - HOT)[None]
    ),
    call(jnd.SoftmaxOutput, X).gives(OUT, grad=False),
    call(jnd.SVMOutput, X, LABEL, 0.5, 2.0, True).gives(X, grad=-2 * SIDE * (SIDE * X < 0.5)),
    call(jnd.MakeLoss, X, normalization="batch").gives(X, grad=ONES / 2),
    call(jnd.softmax_cross_entropy, floats([[0, 100]]), floats([0])).gives([100.0], grad=False),
]

REFUSALS = [
    (call(jnd.SoftmaxOutput, X, floats([0, 3])), jnd.BoundsError, r"label\[1\] is 3"),
    (call(jnd.SoftmaxOutput, X, floats([0, 1, 2])), jnd.ShapeError, r"must be \(2,\)"),
    (call(jnd.LinearRegressionOutput, X, Y.T), jnd.ShapeError, r"label has shape \(3, 2\)"),
    (call(jnd.softmax_cross_entropy, X, floats([-1, 0])), jnd.BoundsError, r"label\[0\] is -1"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
test_variant = variant_tests(VARIANTS)


def test_a_loss_layer_ignores_the_incoming_gradient_unless_asked():
    def gradient(**options):
        loss = jnd.grad(lambda x: (5 * jnd.SoftmaxOutput(x, LABEL, **options)).sum())
        return jnd.jit(loss)(jnd.array(X)).asnumpy()

    np.testing.assert_allclose(gradient(), OUT - HOT, 1e-5)
    np.testing.assert_allclose(gradient(out_grad=True), 5 * (OUT - HOT), 1e-5)


def test_the_gradient_needs_a_label():
    with pytest.raises(jnd.ArgumentError, match="SoftmaxOutput: label is missing"):
        jnd.grad(lambda x: jnd.SoftmaxOutput(x).sum())(jnd.array(X))
