"""Saving a training run, and resuming it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jnd
from cases import normal

X, Y = normal(8, 3), normal(8, 1)


def loss(params, key):
    noisy = X + 0.1 * jax.random.normal(key, X.shape, "float32")
    return jnd.square(jnd.dot(noisy, params["w"]) - Y).mean()


def with_optax(opt):
    def update(params, grads, state):
        changes, state = opt.update(grads, state, params)
        return optax.apply_updates(params, changes), state

    return opt.init, update


ADAM = jnd.optim.adam(0.1)


@pytest.mark.parametrize(
    ("init", "update"),
    [(ADAM.init, ADAM.update), with_optax(optax.adam(0.1))],
    ids=["jnd", "optax"],
)
def test_a_resumed_run_is_identical(init, update, tmp_path):
    def start():
        params = {"w": jnd.array(normal(3, 1))}
        return params, init(params), jax.random.key(0)

    @jnd.jit(donate_argnums=(0, 1))
    def step(params, state, key):
        return *update(params, jnd.grad(loss)(params, key), state), jax.random.fold_in(key, 1)

    run = step(*step(*start()))
    jnd.io.save_tree(tmp_path / "run", run)
    resumed = step(*step(*jnd.io.load_tree(tmp_path / "run", jax.eval_shape(start))))
    run = step(*step(*run))
    assert jax.tree.structure(resumed) == jax.tree.structure(run)
    for found, want in zip(*(jax.tree.leaves(x[:2]) for x in (resumed, run)), strict=True):
        np.testing.assert_array_equal(found, want, strict=True)
    assert loss(run[0], run[2]) < loss(start()[0], run[2])


def every_kind_of_leaf():
    return {
        "params": [jnd.array([[1.5, -2]]), jnp.asarray(np.array([2**53 + 1]))],
        "graph": jnd.sparse.csr_matrix(([7], [2], [0, 0, 1]), shape=(2, 3)),
        "rows": jnd.sparse.row_sparse_array(([[4, 5]], [8]), shape=(9, 2)),
        "key": jax.random.wrap_key_data(np.array([3, 4], "uint32")),
        "host": (np.arange(3, dtype="int8"), np.float64(0.25), 7, 0.1, True, None),
        "weak": jnp.asarray(0.5),
    }


def test_a_checkpoint_of_version_0_1_still_opens(tmp_path):
    path, want = Path(__file__).parent / "data" / "written-by-jnd-0.1.params", every_kind_of_leaf()
    tree = jnd.io.load_tree(path, want)
    assert {k: repr(v) for k, v in tree.items()} == {k: repr(v) for k, v in want.items()}
    assert tree["graph"].tolist() == [[0, 0, 0], [0, 0, 7]]
    assert jnd.load(path)["params/1"].tolist() == [2**53 + 1]
    jnd.io.save_tree(tmp_path / "again", tree)
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_placement_follows_like(tmp_path):
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), jax.P("x"))
    tree = [jnd.NDArray(jax.device_put(X, rows)), jnd.array(Y, ctx=jnd.cpu(2))]
    jnd.io.save_tree(tmp_path / "run", tree)
    x, y = jnd.io.load_tree(tmp_path / "run", tree)
    assert (jnp.asarray(x).sharding, y.context) == (rows, jnd.cpu(2))
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize(
    ("like", "error", "message"),
    [
        ({"v": X}, jnd.ArgumentError, r"Only in the file: \['w'\]. Only in like: \['v'\]"),
        ({"w": Y}, jnd.ShapeError, r"'w' in .* has shape \(8, 3\), but like has \(8, 1\)"),
        ({"w": 0.0}, jnd.ShapeError, "has shape"),
        ({"w": X.astype("float16")}, jnd.DTypeError, "has dtype float32"),
    ],
)
def test_another_tree_is_refused(like, error, message, tmp_path):
    jnd.io.save_tree(tmp_path / "run", {"w": X})
    with pytest.raises(error, match=message):
        jnd.io.load_tree(tmp_path / "run", like)


@pytest.mark.parametrize(
    ("tree", "message"), [({"a/b": X, "a": {"b": X}}, "two leaves"), ({"a": "text"}, "is a str")]
)
def test_what_a_file_would_lose_is_refused(tree, message, tmp_path):
    with pytest.raises(jnd.ArgumentError, match=message):
        jnd.io.save_tree(tmp_path / "run", tree)
