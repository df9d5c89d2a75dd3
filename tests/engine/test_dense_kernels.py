"""Large layers run on native kernels, which agree with what JAX derives from their twins."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jnd
from cases import normal

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_cpu")]


def with_gradients(layer):
    def run(*arrays):
        y, pull = jax.vjp(lambda *xs: jnp.asarray(layer(*xs)), *arrays)
        return y, *pull(jnp.asarray(normal(*y.shape, seed=9), y.dtype))

    return jax.jit(run)


def assert_like_twin(layer, arrays, kernels):
    """Under `vmap`, no kernel and no handwritten gradient is used."""
    native = with_gradients(layer)
    twin = with_gradients(lambda *xs: jax.vmap(layer)(*(x[None] for x in xs))[0])
    program = native.lower(*arrays).as_text()
    assert all(f"jnd_{kernel}_" in program for kernel in kernels)
    for got, want in zip(native(*arrays), twin(*arrays), strict=True):
        assert_allclose(got, want, atol=2e-5 * np.abs(want[np.isfinite(want)]).max())


@pytest.mark.parametrize(
    ("data", "weight", "options"),
    [
        ((3, 27, 19, 23), (43, 27, 3, 3), {"pad": (1, 1)}),
        ((3, 67, 19, 23), (59, 67, 1, 1), {"stride": (1, 2), "pad": (1, 0)}),
        ((5, 3, 41, 43), (7, 3, 7, 7), {"stride": (2, 2), "pad": (3, 2)}),
        ((1, 130, 7, 9), (270, 65, 3, 3), {"num_group": 2, "dilate": (2, 1)}),
    ],
)
def test_convolution(data, weight, options):
    layer = functools.partial(jnd.Convolution, kernel=weight[2:], no_bias=True, **options)
    assert_like_twin(layer, [normal(*data), normal(*weight, seed=1)], ["product"])


def plain_3x3(x, w, pad):
    """The direct sum, in which an infinity stays one."""
    x = jnp.pad(x, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    height, width = x.shape[2] - 2, x.shape[3] - 2
    return sum(
        jnp.einsum("nchw,fc->nfhw", x[:, :, i : i + height, j : j + width], w[:, :, i, j])
        for i, j in np.ndindex(3, 3)
    )


@pytest.mark.parametrize(
    ("data", "filters", "pad"),
    [((3, 37, 19, 23), 43, (1, 1)), ((2, 270, 9, 12), 133, (0, 3)), ((70, 32, 4, 4), 32, (0, 0))],
)
def test_winograd_convolution(data, filters, pad):
    arrays = normal(*data), normal(filters, data[1], 3, 3, seed=1)
    layer = with_gradients(functools.partial(jnd.Convolution, kernel=(3, 3), no_bias=True, pad=pad))
    assert "jnd_correlate_" in layer.lower(*arrays).as_text()
    exact = with_gradients(lambda x, w: plain_3x3(x.astype(float), w.astype(float), pad))
    for got, want in zip(layer(*arrays), exact(*arrays), strict=True):
        assert_allclose(got, want, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_winograd_convolution_confines_extreme_values(value):
    x, w = normal(2, 32, 10, 10), normal(32, 32, 3, 3, seed=1) / 100
    x[1, 5, 3, 4:6] = value
    w[:, 5] = abs(w[:, 5])
    layer = functools.partial(jnd.Convolution, kernel=(3, 3), no_bias=True, pad=(1, 1))
    assert_allclose(layer(x, w).asnumpy(), plain_3x3(x, w, (1, 1)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "weight"),
    [
        (functools.partial(jnd.FullyConnected, no_bias=True, flatten=False), (701, 650)),
        (jnd.dot, (650, 701)),
        (lambda x, w: jnd.identity(x) @ w, (650, 701)),
    ],
)
def test_large_matrix_products(layer, weight):
    assert_like_twin(layer, [normal(2, 301, 650), normal(*weight, seed=1)], ["product"])


@pytest.mark.parametrize("shape", [(5, 211, 32), (300, 173)])
def test_layer_norm(shape):
    arrays = normal(*shape) + 3, normal(shape[-1]), normal(shape[-1], seed=1)
    assert_like_twin(jnd.LayerNorm, arrays, ["normalize", "gradients"])


def test_layer_norm_of_constant_and_offset_rows():
    noise, ones = normal(400, 100), np.ones(100, np.float32)
    for x in 0 * noise + 1.1e30, 4 * noise + 1e7, noise * 1e15:
        centered = x - x.mean(1, float, keepdims=True) if np.ptp(x) else 0 * noise
        want = centered / np.sqrt((centered**2).mean(1, keepdims=True) + 1e-5)
        assert_allclose(jnd.LayerNorm(x, ones, 0 * ones).asnumpy(), want, atol=1e-5)


@pytest.mark.parametrize(
    ("data", "kernel", "options"),
    [
        ((3, 77, 13, 17), (3, 3), {"pad": (1, 1)}),
        ((7, 3, 41, 43), (5, 2), {"stride": (2, 3), "pad": (4, 0), "dilate": (1, 2)}),
    ],
)
def test_depthwise_convolution(data, kernel, options):
    def layer(x, w):
        return jnd.Convolution(x, w, kernel=kernel, num_group=data[1], no_bias=True, **options)

    arrays = [normal(*data), normal(data[1], 1, *kernel, seed=1)]
    assert_like_twin(layer, arrays, ["weighted_sums", "weight_gradient"])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((3, 77, 13, 17), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}),
        ((7, 5, 41, 43), {"kernel": (2, 4), "stride": (3, 1), "pooling_convention": "full"}),
    ],
)
def test_max_pooling_with_ties_and_nan(data, options):
    x = normal(*data).round()
    x[1, 2, 3, 4] = np.nan
    layer = functools.partial(jnd.Pooling, **options)
    assert_like_twin(layer, [x], ["maxima", "maxima_gradient"])


def batch_norm(x, gamma, beta):
    return jnd.BatchNorm(x, gamma, beta, beta, gamma, 1e-5, fix_gamma=False, training=True)[0]


@pytest.mark.parametrize("channels", [3, 300])
def test_batch_norm(channels):
    arrays = (
        normal(7, channels, 9000 // channels, 2) + 3,
        normal(channels),
        normal(channels, seed=1),
    )
    assert_like_twin(batch_norm, arrays, ["channel_sums"])


def test_batch_norm_of_constant_offset_and_outlying_data():
    noise, ones = normal(9, 4, 32, 32), np.ones(4, np.float32)
    outlier = noise.copy()
    outlier[0, :, 0, 0] = 1e3
    for x in 0 * noise + 1.1e30, 4 * noise + 1e7, noise * 1e15, outlier:
        centered = x - x.mean((0, 2, 3), float, keepdims=True) if np.ptp(x) else 0 * noise
        want = centered / np.sqrt((centered**2).mean((0, 2, 3), keepdims=True) + 1e-5)
        assert_allclose(batch_norm(x, ones, 0 * ones).asnumpy(), want, atol=1e-4)


@pytest.mark.parametrize(("mode", "gates"), [("lstm", 4), ("gru", 3)])
@pytest.mark.parametrize(("batch", "units", "steps"), [(13, 75, 10), (4, 270, 3)])
def test_recurrent_layers(mode, gates, batch, units, steps):
    lengths = np.arange(batch) % steps + 1

    def layer(x, parameters, start):
        states = list(start)[: gates - 2]
        options = {"state_size": units, "num_layers": 1, "mode": mode, "bidirectional": True}
        out, *ends = jnd.RNN(
            *(x, parameters, *states),
            sequence_length=lengths,
            use_sequence_length=True,
            state_outputs=True,
            **options,
        )
        return jnd.concat(*(y.reshape(-1) for y in (out, *ends)), dim=0)

    parameters = normal(2 * gates * units * (5 + units + 2)) / units**0.5
    arrays = normal(steps, batch, 5), parameters, normal(2, 2, batch, units)
    assert_like_twin(layer, arrays, ["forward", "backward"])


def test_the_gates_keep_small_values_saturate_and_pass_nan_on():
    """With no recurrent weights, one step gives `s(x) * tanh(s(x) * tanh(x))`."""
    values = [0, 1e-20, 1e-4, 0.24, 0.26, 3, 30, 1e30, np.inf, np.nan]
    x = np.resize(np.float32([*values, *np.negative(values)]), (1, 40, 1))
    parameters = np.zeros(4 * 128 * 131, np.float32)
    parameters[: 4 * 128], zeros = 1, np.zeros((1, 40, 128), np.float32)
    got = jnd.RNN(x, parameters, zeros, zeros, state_size=128, num_layers=1, mode="lstm")
    gate = expit(x.astype(float))
    assert_allclose(got.asnumpy()[..., -1:], gate * np.tanh(gate * np.tanh(x)), rtol=2e-6)
