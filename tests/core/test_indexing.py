"""`x[key]` and `x.at[key]` against NumPy, on generated keys."""

import numpy as np
import pytest

import jnd
from cases import normal, to_jnd

X = normal(4, 5, 3)
NUMPY_UPDATES = {"add": np.add, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


def random_key(rng):
    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-6, 7))

    def item(size):
        match rng.integers(8):
            case 0 | 1:
                return int(rng.integers(-size - 1, size + 1))
            case 2 | 3:
                return slice(bound(), bound(), [None, 1, 2, -1, -3][rng.integers(5)])
            case 4:
                return rng.integers(-size, size + 1, [(2,), (2, 1), (0,)][rng.integers(3)])
            case 5:
                return rng.integers(size, size=2).tolist()
            case 6:
                return rng.random(size) < 0.5
        return [None, ...][rng.integers(2)]

    return tuple(item(size) for size in (*X.shape, 2)[: rng.integers(1, 5)])


def compare(seed):
    rng = np.random.default_rng(seed)
    key, x = random_key(rng), to_jnd(X)
    try:
        want = X[key]
    except IndexError:
        for attempt in (lambda: x[key], lambda: x.at[key].set(0)):
            with pytest.raises((jnd.BoundsError, jnd.ShapeError)):
                attempt()
        return
    how = ["set", *NUMPY_UPDATES][seed % 5]
    values = normal(*want.shape[rng.integers(2) :]) if how != "set" else np.float32(7)
    updated = X.copy()
    if how == "set":
        updated[key] = values
    else:
        NUMPY_UPDATES[how].at(updated, key, np.broadcast_to(values, want.shape))

    def both(x):
        return x[key], getattr(x.at[key], how)(values)

    try:
        results = [both(x), jnd.jit(both)(x)]
    except jnd.BoundsError:
        assert want.size == 0  # NumPy lets a bad index pass when nothing is selected.
        return
    for got, got_updated in results:
        np.testing.assert_array_equal(got, np.atleast_1d(want), strict=True)
        np.testing.assert_allclose(got_updated, updated, 1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_keys_agree_with_numpy(seed):
    compare(seed)


@pytest.mark.large
def test_many_keys_agree_with_numpy():
    for seed in range(60, 2000):
        compare(seed)


def test_masks():
    x = to_jnd(X)
    np.testing.assert_array_equal(x[x > 0], X[X > 0])
    np.testing.assert_array_equal(x[x[:, :, 0] > 0], X[X[:, :, 0] > 0])
    clamp = jnd.jit(lambda x: x.at[x > 0].set(0))
    np.testing.assert_array_equal(clamp(x), np.minimum(X, 0))
    np.testing.assert_array_equal(x.at[x > 0].set(-X[X > 0]), -np.abs(X))


def test_changing_integers_compile_nothing_new(compiles):
    x = to_jnd(X)

    def use(i):
        return x[i], x[i : i + 2], x[i, 1:3], x.at[i].set(i), x * (0.5 + i), x + i

    use(0)
    compiles.clear()
    np.testing.assert_array_equal(use(2)[1], X[2:4])
    assert not compiles


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda x: x[4], jnd.BoundsError, "is 4, but axis 0 has size 4"),
        (lambda x: x[2**70], jnd.BoundsError, "axis 0 has size 4"),
        (lambda x: x[1.5], jnd.BoundsError, "not a whole number"),
        (lambda x: x[:, [0.5]], jnd.BoundsError, "is 0.5"),
        (lambda x: x[0, 0, 0, 0], jnd.BoundsError, "indexes 4 axes"),
        (lambda x: x[::0], jnd.ArgumentError, "step"),
        (lambda x: x["a"], jnd.DTypeError, "real numbers"),
        (lambda x: x[True], jnd.DTypeError, "not an index"),
        (lambda x: x[[True, False]], jnd.ShapeError, "mask has shape"),
        (lambda x: x[[0, 1], [0, 1, 2]], jnd.ShapeError, "do not broadcast"),
        (lambda x: x.at[0].set([1, 2]), jnd.ShapeError, r"selects shape \(5, 3\)"),
        (lambda x: x.astype("int8").at[0].set(300), jnd.DTypeError, "does not fit int8"),
        (lambda x: x.astype("int32").at[0].add(0.5), jnd.DTypeError, "does not fit int32"),
    ],
)
def test_bad_keys(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(to_jnd(X))
