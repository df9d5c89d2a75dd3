import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jnd

GOOD, BAD = jnd.array([1, 3], dtype="int32"), jnd.array([1, 7], dtype="int32")


def weights():
    return jnd.array([1.0, 2.0, 3.0, 4.0])


def bump(w, i):
    return w.at[i].add(1)


@pytest.mark.parametrize("options", [{"donate_argnums": 0}, {"donate_argnames": "w"}])
def test_a_failed_donating_call_loses_nothing(options):
    traces = []
    step = jnd.jit(lambda w, i: traces.append(1) or bump(w, i), **options)
    w = weights()
    with pytest.raises(jnd.BoundsError):
        step(w, BAD)
    assert w.tolist() == [1, 2, 3, 4]
    assert step(w, GOOD).tolist() == [1, 3, 3, 5]
    assert len(traces) == 1
    for use in (w.asnumpy, w.sum, lambda: w[0], lambda: step(w, GOOD), w.wait_to_read):
        with pytest.raises(jnd.ArgumentError, match="was donated"):
            use()
    assert "donated" in repr(w)


def test_a_function_without_checks_compiles_one_program(compiles):
    w = weights()
    compiles.clear()
    assert jnd.jit(lambda w: w * 2, donate_argnums=0)(w).tolist() == [2, 4, 6, 8]
    assert len(compiles) == 1


def test_effects_of_a_checked_donating_function_run_once():
    seen = []

    @jnd.jit(donate_argnums=0)
    def step(w, i):
        jax.debug.callback(seen.append, jnp.asarray(i))
        return bump(w, i)

    step(weights(), GOOD).wait_to_read()
    jnd.waitall()
    assert len(seen) == 1


def test_a_copy_survives_donation():
    w = weights()
    kept = [w.copy(), jnd.array(w), w[:], w.astype("float32")]
    jnd.jit(bump, donate_argnums=0)(w, GOOD)
    assert [x.tolist() for x in kept] == [[1, 2, 3, 4]] * 4


def test_jit_takes_jax_options_and_methods():
    class Model:
        @jnd.jit(static_argnums=0, static_argnames="times")
        def scale(self, x, times):
            return x * len(range(times))

    assert Model().scale(weights(), times=2).tolist() == [2, 4, 6, 8]
    device = jax.sharding.SingleDeviceSharding(jax.devices("cpu")[1])
    assert jnd.jit(bump, out_shardings=device)(weights(), GOOD).context == jnd.cpu(1)
    assert jnd.jit(bump).eval_shape(weights(), GOOD).shape == (4,)
    assert "scatter" in jnd.jit(bump).lower(weights(), GOOD).as_text()


def test_grad_takes_jax_options():
    def f(params, scale, unused):
        return (params["w"] * params["w"] * scale).sum(), "aux"

    both = jnd.value_and_grad(lambda *a: (f(*a)[0], a[2]), argnums=(0, 1), has_aux=True)
    (value, aux), (grads, scale_grad) = both({"w": weights()}, 2.0, 5)
    assert (value.tolist(), aux) == ([60], 5)
    assert grads["w"].tolist() == [4, 8, 12, 16]
    assert scale_grad == 30


def test_eager_grad_allows_python_control_flow_and_masks():
    def f(x):
        return x[x > 2].sum() if x.sum().asscalar() > 0 else x.sum()

    assert jnd.grad(f)(weights()).tolist() == [0, 0, 1, 1]


def test_second_derivative():
    second = jnd.grad(lambda x: jnd.grad(lambda y: (y**3).sum())(x).sum())
    np.testing.assert_allclose(second(weights()), [6, 12, 18, 24])


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: jnd.grad(lambda x: x)(weights()), jnd.ShapeError, "one element"),
        (lambda: jnd.grad(lambda x: (x, x))(weights()), jnd.ArgumentError, "has_aux"),
        (lambda: jnd.grad(jnd.sum)(GOOD), jnd.DTypeError, "int32"),
        (lambda: jnd.grad(jnd.sum, argnums=1)(weights()), jnd.ArgumentError, "argnums"),
        (lambda: jnd.grad(jnd.sum, stype="csr")(weights()), jnd.StorageError, "does not suit"),
        (lambda: jnd.grad(jnd.sum, stype={"w": "default"})(weights()), jnd.ArgumentError, "prefix"),
        (lambda: jnd.jit(lambda x: x[x > 0])(weights()), jnd.ArgumentError, "not known under jit"),
        (lambda: jnd.jit(lambda x: x.asnumpy())(weights()), jnd.ArgumentError, "not known"),
        (lambda: jnd.jit(lambda x, i: x[i : i + 2])(weights(), 1), jnd.ArgumentError, "bounds"),
        (lambda: jnd.jit(lambda x, a: x.sum(axis=a))(weights(), 0), jnd.ArgumentError, "static"),
    ],
)
def test_misuse_is_explained(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
