import numpy as np
import pytest

import jnd
from cases import call, family_tests, floats, ints, normal
from jnd import contrib

A, B, CUBE = normal(2, 3), normal(2, 3, seed=1), normal(2, 3, 4)
PAIRS, WILD = ints([[1, 0], [-1, 1]]), ints([-7, 4])

CASES = [
    call(jnd.take, A, PAIRS, 1).gives(np.take),
    call(jnd.take, A, floats([-7, 1.5]), mode="clip").gives(A, grad=False),
    call(jnd.take, A, WILD, 1, "wrap").gives(A[:, [2, 1]], transforms=False),
    call(jnd.Embedding, ints([[1, 1]]), A, 2, 3).gives(A[[[1, 1]]]),
    call(jnd.pick, A, ints([2, -3])).gives(A[[0, 1], [2, 0]]),
    call(jnd.pick, A, WILD, 1, True, "clip").gives(A[[[0], [1]], [[0], [2]]], transforms=False),
    call(jnd.batch_take, A, ints([2, 0])).gives(A[[0, 1], [2, 0]], grad=False),
    call(jnd.fill_element_0index, floats([[1, 2]]), floats([7]), ints([1])).gives(floats([[1, 7]])),
    call(jnd.gather_nd, CUBE, PAIRS).gives(CUBE[tuple(PAIRS)]),
    call(jnd.scatter_nd, floats([7, 8]), PAIRS, (2, 3)).gives(floats([[0, 8, 0], [0, 0, 7]])),
    call(contrib.index_copy, A, ints([1]), B[:1]).gives(np.stack([A[0], B[0]])),
    call(jnd.one_hot, ints([2, 0]), 3, 5, -1).gives(floats([[-1, -1, 5], [5, -1, -1]]), grad=False),
    call(jnd.one_hot, ints([-1, 1, 2]), 2, dtype="int8", mode="drop").gives(
        ints([[0, 0], [0, 1], [0, 0]], "int8"), grad=False
    ),
    call(jnd.where, A > 0, A, B).gives(np.where),
    call(jnd.where, floats([2, 0]), A, 0).gives(A * floats([[1], [0]]), grad=False),
    call(contrib.boolean_mask, A, ints([1, 0, 1]), 1).gives(A[:, ::2], transforms=False),
    call(jnd.ravel_multi_index, PAIRS, (2, 3)).gives(ints([5, 1]), grad=False),
    call(jnd.ravel_multi_index, floats([[9], [2]]), (-1, 3)).gives(floats([29]), transforms=False),
    call(jnd.unravel_index, ints([29, 1]), (-1, 3)).gives(ints([[9, 0], [2, 1]]), grad=False),
    call(contrib.index_array, A, (1, 0)).gives(np.dstack(np.indices((2, 3))[::-1]), grad=False),
]

REFUSALS = [
    (call(jnd.take, A, ints([0, 2])), jnd.BoundsError, r'indices\[1\] is 2.*mode="clip"'),
    (call(jnd.take, A, floats([0.5])), jnd.BoundsError, "whole numbers"),
    (call(jnd.take, A[:0], ints([0]), mode="wrap"), jnd.BoundsError, "has size 0"),
    (call(jnd.Embedding, ints([-1]), A, 2, 3), jnd.BoundsError, "the vocabulary has size 2"),
    (call(jnd.Embedding, ints([0]), A, 3, 2), jnd.ShapeError, r"output_dim\) is \(3, 2\)"),
    (call(jnd.pick, A, ints([0])), jnd.ShapeError, r"must be \(2,\)"),
    (call(jnd.pick, A, ints([0, 3])), jnd.BoundsError, r"index\[1\] is 3"),
    (call(jnd.batch_take, A, ints([3, 0])), jnd.BoundsError, r"indices\[0\] is 3"),
    (call(jnd.fill_element_0index, A, WILD, WILD), jnd.BoundsError, r"rhs\[0\] is -7"),
    (call(jnd.gather_nd, A, ints([[0], [4]])), jnd.BoundsError, r"indices\[1\]\[0\] is 4"),
    (call(jnd.gather_nd, A[0], PAIRS), jnd.ShapeError, "addresses 2 axes"),
    (call(jnd.scatter_nd, A, PAIRS, (2, 3)), jnd.ShapeError, "to match indices and shape"),
    (call(contrib.index_copy, A, ints([2]), B[:1]), jnd.BoundsError, r"index_vector\[0\] is 2"),
    (call(jnd.one_hot, ints([-1]), 3), jnd.BoundsError, 'mode="drop"'),
    (call(jnd.one_hot, ints([0]), 2**50), MemoryError, "4.0 PiB"),
    (call(jnd.where, A[0], A, B), jnd.ShapeError, "condition has shape"),
    (call(jnd.where, A, A, B[0]), jnd.ShapeError, "to match x"),
    (call(jnd.ravel_multi_index, A, (5000, 5000)), jnd.DTypeError, "must reach 24999999"),
    (call(jnd.unravel_index, ints([6]), (2, 3)), jnd.BoundsError, r"data\[0\] is 6"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)


def test_boolean_mask_has_a_gradient_but_cannot_be_compiled():
    def total(x, index):
        return contrib.boolean_mask(x, index).sum()

    assert jnd.grad(total)(jnd.array(A), jnd.array([0, 1])).tolist() == [[0] * 3, [1] * 3]
    with pytest.raises(jnd.ArgumentError, match="number of selected rows is not known"):
        jnd.jit(total)(jnd.array(A), jnd.array([0, 1]))


def test_new_one_hot_values_do_not_compile(compiles):
    labels = jnd.array([1])
    jnd.one_hot(labels, 2, 0.9, 0.1)
    compiles.clear()
    assert jnd.one_hot(labels, 2, 0.75, 0.25).tolist() == [[0.25, 0.75]]
    assert not compiles
