"""Arrays of more than 2**32 elements. Each holds values past the point where 32 bits wrap."""

import jax
import numpy as np
import pytest

import jnd

pytestmark = pytest.mark.large

ROWS, COLUMNS = 34_000_000, 128
SIZE = ROWS * COLUMNS


@pytest.fixture
def x():
    """Ones, but for a 9 in the last element but one."""
    return jnd.jit(lambda: jnd.ones((ROWS, COLUMNS), dtype="uint8").at[-1, -2].set(9))()


@pytest.mark.usefixtures("on_cpu")
def test_size_reshape_and_printing(x):
    assert x.size == SIZE > 2**32
    assert str(x).endswith(" [1 1 1 ... 1 9 1]]\n<NDArray 34000000x128 @cpu(0)>")
    flat = x.reshape(-1)
    assert str(flat) == f"\n[1 1 1 ... 1 9 1]\n<NDArray {SIZE} @cpu(0)>"
    assert flat[SIZE - 2].tolist() == [9]
    assert flat[SIZE - 3 :].tolist() == [1, 9, 1]
    assert flat[:: -(2**32 - 2)].tolist() == [1, 1]
    assert flat.take(jnd.array([SIZE - 2, SIZE - 2 - 2**32], dtype="int64")).tolist() == [9, 1]
    assert flat.take(jnd.array([-2], dtype="int8")).tolist() == [9]


def test_slicing_and_take(x):
    last = jnd.array([ROWS - 1], dtype="int32")
    for row in (x[-1], x[ROWS - 1 :], x[last], x.take(last), x.slice_axis(0, -1, None)):
        assert row.reshape(-1)[-3:].tolist() == [1, 9, 1]
    assert x[:, -2][-2:].tolist() == [1, 9]
    assert x.pick(jnd.full(ROWS, 126, dtype="int32"))[-2:].tolist() == [1, 9]
    assert jnd.gather_nd(x, jnd.array([[ROWS - 1], [126]], dtype="int32")).tolist() == [9]
    with pytest.raises(jnd.BoundsError, match=f"is {ROWS}"):
        x.take(last + 1)


def test_at(x):
    changed = x.at[jnd.array([ROWS - 1], dtype="int32"), 0].add(4)
    assert changed[-1, :2].tolist() == [5, 1]
    assert changed[ROWS - 1 - 2**25, :2].tolist() == [1, 1]


def test_argmax(x):
    assert x.argmax(axis=0)[-2].tolist() == [ROWS - 1]
    assert x.reshape(-1).argmax(axis=0).tolist() == [SIZE - 2]


def test_sums(x):
    assert x.sum().tolist() == [SIZE + 8]
    assert x.sum(axis=1)[-2:].tolist() == [128, 136]
    assert x.mean().item() == pytest.approx(1)


def test_uniform_does_not_repeat_or_stop():
    draws = jnd.random.uniform(shape=(ROWS, COLUMNS), dtype="float16", key=jax.random.key(0))
    first, wrapped = (draws[row : row + 1000].asnumpy() for row in (0, 2**25))
    assert np.mean(first == wrapped) < 0.01
    assert wrapped.mean(dtype="float64") == pytest.approx(0.5, abs=0.01)
    assert draws.mean().item() == pytest.approx(0.5, abs=0.001)


def test_a_sparse_matrix_with_more_entries_than_int32_counts():
    rows, columns = 2**16 + 1, 2**15
    x = jnd.jit(lambda: jnd.ones((rows, columns), dtype="uint8").at[-1, -2].set(9))().tostype("csr")
    assert x.nnz == rows * columns > 2**31
    assert x[-1].data[-3:].tolist() == x.tostype("default")[-1, -3:].tolist() == [1, 9, 1]
    assert x[rows - 1, columns - 2].tolist() == [9]
    assert x[:, -2:].data[-2:].tolist() == [9, 1]
