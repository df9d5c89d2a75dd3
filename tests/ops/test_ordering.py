import numpy as np

import jnd
from cases import call, family_tests, floats, ints, normal

NAN = float("nan")
A, CUBE, TIES = normal(2, 3), normal(2, 3, 4), floats([1, NAN, 0, 1, -0.0])
TOP = ints(np.argsort(-CUBE, 1)[:, :2])
LARGE = normal(200, 150).round()
LARGE[::7, 40::50] = NAN

CASES = [
    call(jnd.argmax, CUBE, 1).gives(ints(CUBE.argmax(1)), grad=False),
    call(jnd.argmax, A, keepdims=True).gives(ints([[A.argmax()]]), transforms=False),
    call(jnd.argmax, LARGE, 1).gives(np.argmax, grad=False),
    call(jnd.argmin, LARGE, 0).gives(np.argmin, transforms=False),
    call(jnd.argmin, TIES).gives(ints([1]), grad=False),
    call(jnd.argmax_channel, A).gives(ints(A.argmax(1)), grad=False),
    call(jnd.sort, CUBE, 0).gives(np.sort),
    call(jnd.sort, A, None, False).gives(-np.sort(-A, None), transforms=False),
    call(jnd.sort, A[:0]).gives(np.sort, transforms=False),
    call(jnd.sort, LARGE, 0).gives(np.sort, grad=np.ones_like(LARGE)),
    call(jnd.argsort, TIES).gives(ints([2, 4, 0, 3, 1]), grad=False),
    call(jnd.argsort, TIES, 0, False, "float32").gives(floats([1, 0, 3, 2, 4]), transforms=False),
    call(jnd.topk, CUBE, 1, 2, "both").gives((np.take_along_axis(CUBE, TOP, 1), TOP)),
    call(jnd.topk, TIES, k=0, is_ascend=True).gives(ints([2, 4, 0, 3, 1]), transforms=False),
    call(jnd.topk, ints([-(2**31), 5]), ret_typ="value").gives(ints([5]), transforms=False),
    call(jnd.topk, A, None, 1, "mask").gives(floats(A.max() == A), grad=False),
]

REFUSALS = [
    (call(jnd.argmax, A[:0]), jnd.ShapeError, "nothing along axis 0"),
    (call(jnd.argmax_channel, TIES), jnd.ShapeError, "at least 2 axes"),
    (call(jnd.sort, A, 2), jnd.ShapeError, "axis is 2"),
    (call(jnd.argsort, normal(300), dtype="uint8"), jnd.DTypeError, "must reach 299"),
    (call(jnd.topk, A, k=4), jnd.ShapeError, "k is 4, but axis 1"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
