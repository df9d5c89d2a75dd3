"""An LSTM or a GRU over a batch of sequences, as native kernels and in portable JAX.

JAX's gradient of a scan adds up the weight's gradient step by step. Here the backward loop gives
only the gradients of the gates, and one large product does the rest.
"""

from __future__ import annotations

import functools
import types
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_kernels.dense.cells import CELLS, SAVED, Cell
from jnd_kernels.dense.linear import outer_sum
from jnd_kernels.meshes import mesh_of
from jnd_kernels.native import dispatch
from jnd_kernels.pullback import with_pullback

# With fewer multiplications in all, XLA takes too little time to be worth loading Numba for.
MIN_NATIVE_WORK = 1 << 21
# The kernels multiply several sequences at once, and need a whole vector of units.
_MIN_BATCH, _MIN_UNITS = 3, 16

_MATH = types.SimpleNamespace(sigmoid=jax.nn.sigmoid, tanh=jnp.tanh)


def _portable_forward(
    weight: jax.Array, start: jax.Array, bias: jax.Array, *inputs: jax.Array, cell: Cell
) -> Any:
    def advance(before: jax.Array, step: Any) -> Any:
        driven, live = step
        gates = (jnp.split(x, cell.gates, -1) for x in (driven, before[0] @ weight.T + bias))
        after, saved = cell.step(_MATH, *gates, before)
        kept = jnp.where(live[:, np.newaxis] > 0, jnp.stack(after), before)
        return kept, (kept, jnp.concatenate(saved, -1))

    states, saved = lax.scan(advance, start, inputs)[1]
    return jnp.concatenate([start[:, np.newaxis], states.swapaxes(0, 1)], 1), saved


def _portable_backward(
    weight: jax.Array, states: jax.Array, d_states: jax.Array, *inputs: jax.Array, cell: Cell
) -> Any:
    def retreat(carried: jax.Array, step: Any) -> Any:
        before, after, d_own, saved, live = step
        d_after, is_live = carried + d_own, live[:, np.newaxis] > 0
        slopes, direct = cell.gradient(_MATH, jnp.split(saved, SAVED, -1), before, after, d_after)
        joined = jnp.where(is_live, jnp.concatenate(slopes, -1), 0)
        direct[0] += joined[:, : len(weight)] @ weight
        return jnp.where(is_live, jnp.stack(direct), d_after), joined

    by_step, d_by_step = states.swapaxes(0, 1), d_states.swapaxes(0, 1)
    steps = by_step[:-1], by_step[1:], d_by_step[1:], *inputs
    return lax.scan(retreat, jnp.zeros_like(by_step[0]), steps, reverse=True)


def _suits_kernels(weight: jax.Array, *arrays: jax.Array, cell: Cell) -> bool:
    steps, batch = arrays[-1].shape
    return (
        steps * batch * weight.size >= MIN_NATIVE_WORK
        and batch >= _MIN_BATCH
        and weight.shape[1] >= _MIN_UNITS
        and weight.dtype == np.float32
        and not mesh_of(weight, arrays)
    )


@dispatch.replaces(_portable_forward, when=_suits_kernels)
def _forward(
    weight: jax.Array, start: jax.Array, bias: jax.Array, *inputs: jax.Array, cell: Cell
) -> Any:
    (count, batch, units), steps = start.shape, len(inputs[0])
    shapes = (count, steps + 1, batch, units), (steps, batch, SAVED * units)
    results = [jax.ShapeDtypeStruct(shape, start.dtype) for shape in shapes]
    kernel = "jnd_kernels.dense.recurrence_kernel:forward"
    return dispatch.call(kernel, results, weight, start, bias, *inputs)


@dispatch.replaces(_portable_backward, when=_suits_kernels)
def _backward(
    weight: jax.Array, states: jax.Array, d_states: jax.Array, *inputs: jax.Array, cell: Cell
) -> Any:
    carried = jnp.zeros((len(states), 2, *states.shape[2:]), states.dtype)
    results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (carried, inputs[0])]
    kernel, operands = "jnd_kernels.dense.recurrence_kernel:backward", (weight, states, d_states)
    carried, slopes = dispatch.call(kernel, results, carried, *operands, *inputs, aliases={0: 0})
    return carried[:, 0], slopes


def _states(*arrays: jax.Array, cell: Cell) -> jax.Array:
    states: jax.Array = _forward(*arrays, cell=cell)[0]
    return states


def _pullback(d_states: jax.Array, *arrays: jax.Array, cell: Cell) -> list[jax.Array]:
    # In one program with the forward pass, XLA merges the two calls.
    (states, saved), weight, live = _forward(*arrays, cell=cell), arrays[0], arrays[-1]
    d_start, slopes = _backward(weight, states, d_states, saved, live, cell=cell)
    d_recurrent, by_gate = slopes[..., : len(weight)], jnp.split(slopes, SAVED, -1)
    d_weight = outer_sum(d_recurrent, states[0, :-1])
    chosen = [by_gate[i] for i in cell.driven_slopes]
    d_driven = slopes if len(chosen) == SAVED else jnp.concatenate(chosen, -1)
    d_bias = d_recurrent.sum((0, 1))
    return [d_weight, d_start + d_states[:, 0], d_bias, d_driven, jnp.zeros_like(live)]


def all_states(
    mode: str,
    weight: jax.Array,
    start: jax.Array,
    bias: jax.Array,
    driven: jax.Array,
    live: jax.Array,
) -> jax.Array:
    """The states before and after each step, `(states, steps + 1, batch, units)`.

    Args:
        mode: "lstm" or "gru".
        weight: The matrix for the hidden state, `(gates * units, units)`.
        start: The first hidden state and, for an LSTM, cell state, `(states, batch, units)`.
        bias: What is added to the product with `weight`, `(gates * units,)`.
        driven: The gates' share of the input, `(steps, batch, gates * units)`.
        live: Whether each step of each sequence changes its states, `(steps, batch)`.
    """
    forward = functools.partial(_states, cell=CELLS[mode])
    pullback = functools.partial(_pullback, cell=CELLS[mode])
    return with_pullback(forward, pullback, weight, start, bias, driven, live.astype(start.dtype))
