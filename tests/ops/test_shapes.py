import numpy as np
import pytest

import jnd
from cases import call, family_tests, floats, ints, normal

A, B, COLUMN, CUBE = normal(2, 3), normal(2, 3, seed=1), normal(2, 1), normal(2, 3, 4)
DEEP = floats(np.arange(8).reshape(1, 4, 1, 2))
WIDE = floats([[[[0, 2, 1, 3], [4, 6, 5, 7]]]])


def moves(case, want):
    """A case whose gradient JAX supplies, and which is not worth the time to check."""
    return case.gives(want, grad=False)


CASES = [
    call(jnd.reshape, CUBE, (-1, 0)).gives(CUBE.reshape(8, 3)),
    call(jnd.reshape, CUBE, target_shape=(9, 0), keep_highest=True).gives(
        CUBE.reshape(2, 12), transforms=False
    ),
    moves(call(jnd.reshape_like, normal(6, 4), A, 0, -1), normal(6, 4).reshape(2, 3, 4)),
    moves(call(jnd.flatten, CUBE), CUBE.reshape(2, 12)),
    moves(call(jnd.expand_dims, A, -1), np.expand_dims),
    moves(call(jnd.squeeze, COLUMN), np.squeeze),
    moves(call(jnd.squeeze, floats([[7]])), floats([7])),
    moves(call(jnd.transpose, CUBE, (1, -1, 0)), np.transpose),
    moves(call(jnd.swapaxes, CUBE, 0, -1), np.swapaxes),
    moves(call(jnd.moveaxis, CUBE, (0, 1), (-1, 0)), np.moveaxis),
    moves(call(jnd.flip, CUBE, (0, 2)), np.flip),
    moves(call(jnd.depth_to_space, DEEP, 2), WIDE),
    moves(call(jnd.space_to_depth, WIDE, 2), DEEP),
    moves(call(jnd.shape_array, A), [2, 3]),
    moves(call(jnd.size_array, A), [6]),
    call(jnd.concat, A, COLUMN).gives(np.hstack([A, COLUMN])),
    moves(call(jnd.concatenate, [A > 0, B > 0]), np.concatenate),
    moves(call(jnd.stack, A, B, axis=-1), np.stack([A, B], -1)),
    call(jnd.split, A, 3, squeeze_axis=True).gives(tuple(A.T)),
    moves(call(jnd.split_v2, A, (1, 1), 1), (A[:, :1], A[:, :0], A[:, 1:])),
    call(jnd.broadcast_to, COLUMN, (0, 3)).gives(COLUMN.repeat(3, 1)),
    moves(call(jnd.broadcast_axis, COLUMN, -1, 3), COLUMN.repeat(3, 1)),
    moves(call(jnd.broadcast_like, COLUMN, CUBE, 1, 2), COLUMN.repeat(4, 1)),
    moves(call(jnd.tile, A, (2, 1, 2)), np.tile),
    moves(call(jnd.repeat, A, 2), np.repeat),
    moves(call(jnd.pad, ints([1]), "constant", (1, 2), 7), ints([7, 1, 7, 7])),
    call(jnd.pad, A, "reflect", (1, 0, 2, 1)).gives(np.pad(A, [(1, 0), (2, 1)], "reflect")),
    call(jnd.pad, A, "edge", (3, 3, 3, 3)).gives(np.pad(A, 3, "edge")),
    moves(call(jnd.diag, A[0], -1), np.diag),
    moves(call(jnd.diag, CUBE, 1, 2, 1), np.diagonal),
    call(jnd.slice, CUBE, (1, None), (9, 0), (None, -1)).gives(CUBE[1:9, :0:-1]),
    moves(call(jnd.slice_axis, A, -1, -2, None), A[:, -2:]),
    moves(call(jnd.slice_like, CUBE, COLUMN, (0, -2)), CUBE[:2, :1]),
]

REFUSALS = [
    (call(jnd.reshape, A, (2, 2)), jnd.ShapeError, r"\(2, 3\) cannot take shape \(2, 2\)"),
    (call(jnd.reshape, A, (-1, -1)), jnd.ShapeError, "only one size can be -1"),
    (call(jnd.reshape, A, (-1, 4)), jnd.ShapeError, "groups of 4"),
    (call(jnd.reshape, A, (0, -3)), jnd.ShapeError, "code -3 has no axis left"),
    (call(jnd.reshape, A, (0, -4, 3)), jnd.ShapeError, "followed by two sizes"),
    (call(jnd.reshape, A, -5), jnd.ShapeError, "neither a size nor a code"),
    (call(jnd.reshape_like, A, CUBE), jnd.ShapeError, "same product"),
    (call(jnd.reshape_like, A, A, 0, 3), jnd.ShapeError, "not a range of 2 axes"),
    (call(jnd.squeeze, A, 0), jnd.ShapeError, "must have size 1"),
    (call(jnd.transpose, CUBE, (1, 0)), jnd.ShapeError, "each of the 3 axes"),
    (call(jnd.moveaxis, CUBE, (0, 1), 0), jnd.ShapeError, "differ in length"),
    (call(jnd.depth_to_space, DEEP, 3), jnd.ShapeError, "4 channels"),
    (call(jnd.space_to_depth, WIDE, 0), jnd.ArgumentError, "block_size is 0"),
    (call(jnd.stack, A, COLUMN), jnd.ShapeError, r"\(2, 3\) and data\[1\] has shape \(2, 1\)"),
    (call(jnd.stack, [A, B]), jnd.ArgumentError, "one by one"),
    (call(jnd.concat, A, COLUMN, dim=0), jnd.ShapeError, "differ only along axis 0"),
    (call(jnd.split, A, 2), jnd.ShapeError, "num_outputs is 2"),
    (call(jnd.split, A[:, :0], 2**40), jnd.ShapeError, "that many equal parts"),
    (call(jnd.split, A, 1, squeeze_axis=True), jnd.ShapeError, "parts of size 1"),
    (call(jnd.split_v2, A, (2, 1)), jnd.ShapeError, "must not fall"),
    (call(jnd.broadcast_to, A, (4, 3)), jnd.ShapeError, "only size 1 broadcasts"),
    (call(jnd.broadcast_like, COLUMN, CUBE), jnd.ShapeError, "cannot be paired"),
    (call(jnd.tile, A, 2**60), MemoryError, "tile"),
    (call(jnd.repeat, A, -1), jnd.ArgumentError, "repeats is -1"),
    (call(jnd.pad, A, "edge", (1, 1)), jnd.ShapeError, "2 widths"),
    (call(jnd.pad, A, "reflect", (2, 0, 0, 0)), jnd.ShapeError, "size of 3 or more"),
    (call(jnd.diag, A, 0, 1, 1), jnd.ShapeError, "names an axis twice"),
    (call(jnd.slice, A, (0, 0), (1,)), jnd.ShapeError, "one length"),
    (call(jnd.slice, A, 0, 1, 0), jnd.ArgumentError, "holds a 0"),
    (call(jnd.slice_like, COLUMN, A), jnd.ShapeError, "does not fit"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)


@pytest.mark.parametrize(
    ("codes", "reverse", "want"),
    [
        ((4, 0, 2), False, (4, 3, 2)),
        ((-2, 1), False, (2, 3, 4, 1)),
        ((0, -3), False, (2, 12)),
        ((-3, -2), False, (6, 4)),
        ((-4, 1, -1, -2), False, (1, 2, 3, 4)),
        ((-1, 0), True, (6, 4)),
        ((-2, 2, -1, -4), True, (2, 3, 2, 2)),
    ],
)
def test_reshape_codes(codes, reverse, want):
    assert jnd.reshape(CUBE, codes, reverse).shape == want


def test_a_moving_window_compiles_a_few_times_at_most(compiles):
    x = jnd.arange(50)
    windows = [jnd.slice_axis(x, 0, start, start + 2).tolist() for start in range(40)]
    assert windows == [[start, start + 1] for start in range(40)]
    assert len(compiles) < 5
