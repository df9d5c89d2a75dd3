"""Five calls, each of which killed MXNet's interpreter or failed deep inside it."""

import itertools
import tracemalloc

import pytest

import jnd

ROWS = [[0, 1, 0], [1, 2, 1], [3, 4, 5]]
STYPES = ("default", "csr", "row_sparse")


@pytest.mark.parametrize(("source", "target"), list(itertools.product(STYPES, STYPES)))
def test_every_pair_of_storage_types_converts(source, target):
    converted = jnd.sparse.csr_matrix(ROWS).tostype(source).tostype(target)
    assert (converted.stype, converted.asnumpy().tolist()) == (target, ROWS)


def test_an_invalid_array_cannot_be_made():
    with pytest.raises(jnd.StorageError, match=r"needs 2 axes, not shape \(2,\)"):
        jnd.array([1, 2]).tostype("csr")


def test_shapes_are_checked_before_work_is_queued():
    with pytest.raises(jnd.ShapeError, match=r"stack: .*\(10, 2\).*\(10, 1\)"):
        jnd.stack(jnd.ones((10, 2)), jnd.ones((10, 1)))


@pytest.mark.large
@pytest.mark.usefixtures("on_cpu")
def test_a_huge_array_prints_without_a_copy():
    x = jnd.zeros(shape=(34_000_000, 128))
    tracemalloc.start()
    text = str(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert text.startswith("\n[[0. 0. 0. ... 0. 0. 0.]")
    assert text.endswith("<NDArray 34000000x128 @cpu(0)>")
    assert peak < 2**26


@pytest.mark.parametrize("run", [lambda f: f, jnd.jit], ids=["eager", "jit"])
def test_index_values_are_checked(run):
    jnd.random.seed(0)
    data, indices = jnd.random.normal(shape=(2, 2, 2)), jnd.random.normal(shape=(2, 2))
    with pytest.raises(jnd.BoundsError, match=f"is {indices.asnumpy()[0, 0]!s}, but"):
        run(lambda *arrays: jnd.scatter_nd(*arrays, (2, 2, 2, 2)))(data, indices)
