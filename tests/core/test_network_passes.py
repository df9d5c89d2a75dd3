"""`jnd.jit` keeps feature maps channels-last and fuses epilogues. Eager calls are the reference."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jnd
from cases import normal, results_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_cpu")]
CHANNELS = 35
MAPS = normal(12, CHANNELS, 13, 14)
VECTOR = jnd.array(normal(CHANNELS, seed=2))
COLUMN = VECTOR.reshape(1, -1, 1, 1)


def convolved(x, size=3, groups=1, bias=None):
    w = jnd.array(normal(CHANNELS, CHANNELS // groups, size, size, seed=1) / 9)
    options = {"pad": (size // 2,) * 2, "num_group": groups, "no_bias": bias is None}
    return jnd.Convolution(x, w, bias, (size, size), **options)


def normalized(x, training=False):
    vectors = VECTOR, -VECTOR, VECTOR / 2, abs(VECTOR)
    y = jnd.BatchNorm(x, *vectors, fix_gamma=False, training=training)
    return y[0] if training else y


def compiled_text(function, x):
    """The program's text, once its results agree with the eager ones."""
    compiled, x = jnd.jit(function), jnd.array(x)
    for got, want in zip(results_of(compiled(x)), results_of(function(x)), strict=True):
        assert_allclose(np.asarray(got), np.asarray(want), rtol=1e-4, atol=1e-4)
    return compiled.lower(x).as_text()


def on_maps(text):
    """The operations whose results are as large as the feature maps."""
    return re.findall(
        rf"stablehlo\.(\w+).*tensor<12x(?:13x14x\d+|{CHANNELS}x13x14)x\w+>$", text, re.M
    )


@pytest.mark.parametrize(("size", "groups"), [(3, 1), (1, 1), (5, 1), (3, CHANNELS), (3, 5)])
def test_a_block_is_one_kernel(size, groups):
    def block(x):
        return jnd.clip(normalized(convolved(x, size, groups, VECTOR)) + x, -0.5, 2)

    x = MAPS.copy()
    x[1, 2, 3, 4] = np.nan
    assert set(on_maps(compiled_text(block, x))) <= {"transpose", "custom_call", "pad"}


TAILS = {
    "relu": (True, jnd.relu),
    "maximum": (True, lambda y: jnd.maximum(y * COLUMN - 1, 0.25)),
    "JAX's relu6": (True, lambda y: jax.nn.relu6(jnp.asarray(y))),
    "NaN to zero": (False, lambda y: jnd.where(y > 0, y, jnd.zeros_like(y))),
    "two bounds that differ": (False, lambda y: jnp.where(jnp.asarray(y) < 1, 0, jnp.asarray(y))),
    "leaky": (False, jnd.LeakyReLU),
    "subtracted": (False, lambda y: COLUMN - y),
    "squared": (False, lambda y: y * y),
    "along the width": (False, lambda y: y + jnd.arange(14)),
    "out of order": (False, lambda y: jnd.relu(y) * COLUMN),
    "scaled twice": (False, lambda y: (y * COLUMN + 1) * 3),
    "kept too": (False, lambda y: (y, jnd.relu(y))),
    "infinite scale": (True, lambda y: (y - 0.5) * np.inf),
}


@pytest.mark.parametrize(("is_fused", "tail"), TAILS.values(), ids=TAILS)
def test_only_what_an_epilogue_can_do_is_fused(is_fused, tail):
    x = MAPS.copy()
    x[1, 2, 3, 4] = np.nan
    left = set(on_maps(compiled_text(lambda x: tail(convolved(x, 1)), x)))
    assert (left <= {"transpose", "custom_call", "pad"}) == is_fused


def test_two_convolutions_that_meet_in_one_sum():
    compiled_text(lambda x: jnd.relu(normalized(convolved(x)) + convolved(x, 1) * 2), MAPS)


def residual_loss(x, training=True):
    y = convolved(x, 1)
    for _ in range(2):
        joined = jnd.concat(y, jnd.sigmoid(y), dim=1)[:, 3 : 3 + CHANNELS]
        y = jnd.relu(normalized(convolved(joined), training) + y)
    return convolved(y, 1).square().mean()


def test_a_training_step_transposes_only_its_input_output_and_gradient():
    text = compiled_text(jnd.value_and_grad(residual_loss), MAPS)
    constants = set(re.findall(r"(%\w+) = stablehlo.broadcast_in_dim %\w+, dims = \[\]", text))
    transposed = re.findall(r"stablehlo.transpose (%\w+),.*tensor<12x", text)
    assert len([x for x in transposed if x not in constants]) == 3


def test_layers_inside_a_loop_and_a_checkpoint():
    def looped(x):
        step = jax.checkpoint(lambda y, _: (jnd.relu(convolved(y) + y) / 2, None))
        return jax.lax.scan(step, x, length=2)[0].sum()

    compiled_text(jnd.grad(looped), MAPS)


def test_a_compiled_network_keeps_its_own_gradients():
    def network(x):
        return jnd.BlockGrad(convolved(x)).sum() + jnd.make_loss(jnd.relu(convolved(x))).sum() * 0

    x = jnd.array(MAPS)
    got, want = jnd.grad(jnd.jit(network))(x), jnd.grad(network)(x)
    assert want.abs().max() > 0
    assert_allclose(got.asnumpy(), want.asnumpy(), atol=1e-4)


@pytest.mark.parametrize("donated", [(), 0])
def test_a_network_keeps_its_effects_and_a_check_that_nothing_uses(donated):
    seen = []

    def network(x, ids):
        jnd.take(VECTOR, ids)
        jax.debug.callback(seen.append, jnp.asarray(ids))
        return jnd.relu(convolved(x))

    compiled = jnd.jit(network, donate_argnums=donated)
    compiled(jnd.array(MAPS), jnd.array([1])).wait_to_read()
    jax.effects_barrier()
    assert seen == [1]
    with pytest.raises(jnd.BoundsError, match="is 99"):
        compiled(jnd.array(MAPS), jnd.array([99]))
