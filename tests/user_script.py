"""A user's program, which CI runs and type-checks against the installed wheel.

Each ignored error is one that mypy must find: strict mode fails on an ignore that is not needed.
"""

from typing import assert_type

import jnd


@jnd.jit
def scaled(x: jnd.sparse.CSRNDArray, w: jnd.NDArray) -> jnd.NDArray:
    return jnd.sparse.dot(x, w) * 2


def mistakes(x: jnd.NDArray) -> None:
    jnd.sum(x, axes=0)  # type: ignore[call-arg]
    x.softmax(axis="last")  # type: ignore[arg-type]
    jnd.take(x, x, mode="drop")  # type: ignore[arg-type]
    scaled(x)  # type: ignore[call-arg, arg-type]


matrix = assert_type(jnd.sparse.csr_matrix([[1, 0], [2, 3]]), jnd.sparse.CSRNDArray)
total = assert_type(scaled(matrix, jnd.ones(2)).sum(axis=0), jnd.NDArray)
assert total.item() == 12
