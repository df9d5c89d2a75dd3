import numpy as np

import jnd
from cases import call, family_tests, floats, ints, normal

X, SIGNS = normal(2, 3), floats([[1, -1, 1]])
PAIRS = np.fft.fft(X).astype("complex64").view("float32")
contrib = jnd.contrib

CASES = [
    call(contrib.fft, X).gives(PAIRS),
    call(contrib.ifft, PAIRS).gives(3 * X),
    call(contrib.count_sketch, X, ints([[2, 0, 2]]), SIGNS, out_dim=4).gives(
        X @ floats([[0, 0, 1, 0], [-1, 0, 0, 0], [0, 0, 1, 0]])
    ),
]

REFUSALS = [
    (call(contrib.fft, normal(2, 0)), jnd.ShapeError, "no elements on its last axis"),
    (call(contrib.ifft, X), jnd.ShapeError, "even size"),
    (call(contrib.count_sketch, X, ints([0, 1, 2]), SIGNS, 2), jnd.BoundsError, r"h\[2\] is 2"),
    (call(contrib.count_sketch, X, ints([0, 1]), SIGNS, 2), jnd.ShapeError, r"must be \(1, 3\)"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
