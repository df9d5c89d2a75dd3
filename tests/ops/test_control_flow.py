import jax
import numpy as np
import pytest

import jnd
from cases import call, check, check_refusal, floats, ints, normal, to_jnd
from jnd.contrib import cond, foreach, while_loop

X, ONE, TABLE = normal(3, 2), floats([1]), floats([10, 20, 30])


def running_product(x, product):
    return x * product, x * product


def doubling(start, limit):
    return while_loop(lambda x: x < 5, lambda x: (x * x, 2 * x), start, limit)


def looked_up(table, start):
    """The lookup would be out of range in the step after the last."""
    return while_loop(lambda i: i < 3, lambda i: ([table[i]], [i + 1]), [start], 4)


def last_row(table, i):
    return cond(i < 3, lambda: table[i], lambda: -table[-1:])


CASES = [
    call(foreach, running_product, X, X[0]).gives((X.cumprod(0) * X[0], X.prod(0) * X[0])),
    call(foreach, lambda xs, _: ((xs[0] + xs[1],), []), [TABLE, TABLE], []).gives(
        2 * TABLE[:, None]
    ),
    call(foreach, running_product, X[:0], X[0]).gives((X[:0], X[0])),
    call(doubling, ONE, 4).gives((floats([[1], [4], [16], [0]]), floats([8]))),
    call(doubling, ONE, 2).gives((floats([[1], [4]]), floats([4])), grad=False),
    call(doubling, 9 * ONE, 2).gives((floats([[0], [0]]), floats([9])), grad=False),
    call(doubling, ONE, 0).gives((floats(np.zeros((0, 1))), ONE), grad=False),
    call(looked_up, TABLE, ints([1])).gives(
        (floats([[20], [30], [0], [0]]), ints([3])), grad=False
    ),
    call(last_row, TABLE, ints([7])).gives(floats([-30])),
]

REFUSALS = [
    (call(foreach, lambda i, t: (t[i], t), ints([0, 3]), TABLE), jnd.BoundsError, "^(?!contrib)"),
    (call(foreach, lambda x, s: (jnd.dot(x, s), s), X, TABLE), jnd.ShapeError, "^dot: lhs"),
    (call(foreach, running_product, [X, X.T], []), jnd.ShapeError, "^contrib.foreach: data"),
    (call(foreach, lambda x, s: x, X, []), jnd.ArgumentError, "must return a pair"),
    (call(doubling, ONE, None), jnd.ArgumentError, "max_iterations must be an integer"),
    (call(doubling, TABLE, 2), jnd.ShapeError, "the result of cond must be one number"),
    (call(last_row, TABLE, ints([-4])), jnd.BoundsError, "is -4"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_result(case):
    check(case)


@pytest.mark.parametrize("refusal", REFUSALS, ids=lambda refusal: str(refusal[0]))
def test_refusal(refusal):
    check_refusal(*refusal)


def test_eager_bodies_may_read_values_and_change_shapes():
    def keep_if_large(x, kept):
        return [], kept[1:] if x.asscalar() > 15 else kept

    outputs, kept = foreach(keep_if_large, to_jnd(TABLE), to_jnd(TABLE))
    assert outputs == []
    assert kept.asnumpy().tolist() == [30]


def test_compiled_states_and_branches_must_keep_their_shapes():
    with pytest.raises(jnd.ShapeError, match=r"states before and after .* \(3,\) and \(2,\)"):
        jnd.jit(lambda x: foreach(lambda _, s: ([], s[1:]), x, x))(to_jnd(TABLE))
    with pytest.raises(jnd.DTypeError, match="then_func and else_func must have one dtype"):
        jnd.jit(lambda x: cond(x, lambda: x, lambda: x > 0))(to_jnd(ONE))


@pytest.mark.parametrize("limit", [1500, 10**15])
def test_a_long_compiled_loop_stops_at_its_limit_or_soon_after_its_condition(limit):
    count = jnd.jit(lambda i: while_loop(lambda i: i < 2000, lambda i: ([], i + 1), i, limit)[1])
    assert count(to_jnd(ONE)).asscalar() == min(limit + 1, 2000)


def test_lanes_of_jax_vmap_stop_on_their_own():
    _, ends = jax.vmap(lambda start: doubling(start, 4))(to_jnd(floats([[1], [3]])))
    assert ends.asnumpy().tolist() == [[8], [6]]
