"""Stacked recurrent layers, with all their parameters in one vector."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jnd._base.core import ArrayLike, Key, wrap
from jnd._base.errors import ArgumentError, ShapeError
from jnd._base.keys import require_key
from jnd._base.shapes import require_at_least, require_rank, require_shape
from jnd._checks import training_mode
from jnd._checks.dtypes import widened
from jnd._dispatch.operator import operator
from jnd._ops.nn.activations import dropped
from jnd._ops.nn.inputs import common_floats, optional_input, require_between
from jnd._ops.nn.sequence import optional_lengths, running
from jnd_kernels.dense import extremes
from jnd_kernels.dense.linear import times
from jnd_kernels.dense.recurrence import all_states

Mode = Literal["gru", "lstm", "rnn_relu", "rnn_tanh"]
_GATES = {"gru": 3, "lstm": 4, "rnn_relu": 1, "rnn_tanh": 1}

# The hidden state and, in an LSTM, the cell state.
State = tuple[jax.Array, ...]


class _Weights(NamedTuple):
    """The parameters of one layer in one direction."""

    input: jax.Array
    hidden: jax.Array
    projection: jax.Array
    input_bias: jax.Array
    hidden_bias: jax.Array


@dataclasses.dataclass(frozen=True)
class _Cell:
    """The step that every layer takes."""

    mode: Mode
    size: int
    projection_size: int | None
    clip_min: float | None
    clip_max: float | None
    clip_nan: bool

    def __post_init__(self) -> None:
        require_at_least(1, state_size=self.size)
        if self.mode != "lstm" and {self.projection_size, self.clip_min, self.clip_max} != {None}:
            raise ArgumentError(
                f'mode is "{self.mode}", but projection_size and state clipping need "lstm".'
            )
        if self.projection_size is not None:
            require_at_least(1, projection_size=self.projection_size)
        if self.clip_min is not None and self.clip_max is not None:
            require_between(self.clip_min, math.inf, lstm_state_clip_max=self.clip_max)

    @property
    def width(self) -> int:
        """The size of the hidden state, which is also the output."""
        return self.projection_size or self.size

    def unpack(self, flat: jax.Array, inputs: list[int]) -> list[_Weights]:
        """Cut up the vector for cells with these input sizes: all matrices, then all biases."""
        rows = _GATES[self.mode] * self.size
        projection = (self.projection_size or 0, self.size)
        matrices = [s for size in inputs for s in ((rows, size), (rows, self.width), projection)]
        shapes = [*matrices, *[(rows,)] * (2 * len(inputs))]
        sizes = list(map(math.prod, shapes))
        if flat.size != sum(sizes):
            raise ShapeError(
                f"parameters has {flat.size} elements, but these layers need {sum(sizes)}."
            )
        pieces = list(map(jnp.reshape, lax.split(flat.ravel(), sizes), shapes))
        biases = pieces[len(matrices) :]
        return [
            _Weights(*pieces[3 * i : 3 * i + 3], *biases[2 * i : 2 * i + 2])
            for i in range(len(inputs))
        ]

    def step(self, state: State, driven: jax.Array, weights: _Weights) -> State:
        """The next state, from the gates' share of the input."""
        recurrent = state[0] @ weights.hidden
        if self.mode == "lstm":
            # The gradient recomputes the gates, which is quicker than storing all of them.
            hidden, cell = jax.checkpoint(self._remember, prevent_cse=False)(
                driven + recurrent, state[1]
            )
            return hidden @ weights.projection.T if self.projection_size else hidden, cell
        total = driven + recurrent
        return (jnp.tanh(total) if self.mode == "rnn_tanh" else extremes.larger(0, total),)

    def _remember(self, gates: jax.Array, cell: jax.Array) -> State:
        admit, forget, new, emit = jnp.split(gates, 4, -1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
        if self.clip_min is not None:
            cell = (jnp.fmax if self.clip_nan else jnp.maximum)(cell, self.clip_min)
        if self.clip_max is not None:
            cell = (jnp.fmin if self.clip_nan else jnp.minimum)(cell, self.clip_max)
        return jax.nn.sigmoid(emit) * jnp.tanh(cell), cell

    def run(
        self, x: jax.Array, start: State, weights: _Weights, live: jax.Array | None, backward: bool
    ) -> tuple[State, jax.Array]:
        """The last state and all outputs. Steps that are not `live` keep the state, and give 0."""
        is_plain = {self.projection_size, self.clip_min, self.clip_max} == {None}
        if self.mode in ("gru", "lstm") and is_plain:
            return self._run_gated(x, start, weights, live, backward)
        bias = weights.input_bias + weights.hidden_bias
        weights = weights._replace(hidden=weights.hidden.T)

        def advance(state: State, inputs: Any) -> tuple[State, jax.Array]:
            driven, active = inputs
            new = self.step(state, driven, weights)
            if active is None:
                return new, new[0]
            kept = tuple(jnp.where(active, *pair) for pair in zip(new, state, strict=True))
            return kept, jnp.where(active, new[0], 0)

        return lax.scan(advance, start, (x @ weights.input.T + bias, live), reverse=backward)

    def _run_gated(
        self, x: jax.Array, start: State, weights: _Weights, live: jax.Array | None, backward: bool
    ) -> tuple[State, jax.Array]:
        """`run` for a GRU, or an LSTM that neither projects nor clips."""

        def in_order(steps: jax.Array) -> jax.Array:
            return jnp.flip(steps, 0) if backward else steps

        driven, bias = times(in_order(x), weights.input, transpose=True), weights.hidden_bias
        if self.mode == "gru":  # Its reset gate scales the hidden bias alone.
            driven += weights.input_bias
        else:
            bias += weights.input_bias
        active = jnp.ones(x.shape[:2], bool) if live is None else in_order(live[..., 0])
        states = all_states(self.mode, weights.hidden, jnp.stack(start), bias, driven, active)
        outputs = in_order(states[0, 1:])
        return tuple(states[:, -1]), outputs if live is None else jnp.where(live, outputs, 0)


@operator
def RNN(
    data: ArrayLike,
    parameters: ArrayLike,
    state: ArrayLike,
    state_cell: ArrayLike | None = None,
    sequence_length: ArrayLike | None = None,
    state_size: int | None = None,
    num_layers: int | None = None,
    bidirectional: bool = False,
    mode: Mode | None = None,
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    *,
    training: bool | None = None,
    key: Key = None,
) -> Any:
    """Run stacked recurrent layers over a batch of sequences.

    Below, `directions` is 2 if `bidirectional` and else 1, and `width` is `projection_size` if that
    is given and else `state_size`. An LSTM has 4 gates, in the order input, forget, cell, output. A
    GRU has 3: reset, update, new. The other modes have 1.

    Args:
        data: The sequences, `(steps, batch, features)`.
        parameters: One vector of all weights, then all biases. For each layer and each direction in
            it, the weights are the input matrix `(gates * state_size, inputs)`, the hidden matrix
            `(gates * state_size, width)` and any projection `(width, state_size)`. In the same
            order follow the input and hidden biases, each `(gates * state_size,)`.
        state: The first hidden states, `(num_layers * directions, batch, width)`.
        state_cell: The first cell states, `(num_layers * directions, batch, state_size)`. It is
            given only for "lstm".
        sequence_length: The number of steps of each sequence, `(batch,)`. Later steps give zeros,
            and leave the states as they are.
        state_size: The number of units in a layer. It must be given.
        num_layers: The number of layers. It must be given.
        bidirectional: Whether each layer also runs backwards, and joins both outputs.
        mode: The cell: "lstm", "gru", "rnn_tanh" or "rnn_relu". It must be given.
        p: The probability of dropout between layers in training, from 0 to 1.
        state_outputs: Whether to return the last states too.
        projection_size: The size that an LSTM projects its hidden state to.
        lstm_state_clip_min: A lower limit for an LSTM's cell state.
        lstm_state_clip_max: An upper limit for an LSTM's cell state.
        lstm_state_clip_nan: Whether that clipping replaces NaN by a limit.
        use_sequence_length: Whether `sequence_length` is given.
        training: Whether to apply dropout. Left out, it means False, but under `jnd.grad` it must
            be given if there is dropout between layers.
        key: The JAX random key for dropout. Only an eager call may leave it out.

    Returns:
        The last layer's outputs `out`, `(steps, batch, directions * width)`. With `state_outputs`,
        the list `[out, state]`, or for an LSTM `[out, state, state_cell]`.

    Examples:
        >>> x, state = jnd.array([[[1]], [[2]], [[3]]]), jnd.zeros((1, 1, 1))
        >>> parameters = jnd.array([1, 1, 0, 0])  # A cell that adds its input to its state.
        >>> jnd.RNN(x, parameters, state, state_size=1, num_layers=1, mode="rnn_relu").tolist()
        [[[1.0]], [[3.0]], [[6.0]]]
    """
    if state_size is None or num_layers is None or mode is None:
        raise ArgumentError("state_size, num_layers and mode must all be given.")
    if mode != "lstm" and use_sequence_length and sequence_length is None:
        # MXNet programs pass only the arrays that are in use, in order.
        state_cell, sequence_length = None, state_cell
    cell = _Cell(
        mode,
        state_size,
        projection_size,
        lstm_state_clip_min,
        lstm_state_clip_max,
        lstm_state_clip_nan,
    )
    require_at_least(1, num_layers=num_layers)
    require_between(0, 1, p=p)
    memory = optional_input(state_cell, "state_cell", mode == "lstm", 'mode="lstm"')
    arrays = common_floats(data, parameters, state, *[] if memory is None else [memory])
    x, flat, *states = map(widened, arrays)
    require_rank(x, "data", 3)
    directions = 2 if bidirectional else 1
    for start, name, size in zip(
        states, ("state", "state_cell"), (cell.width, state_size), strict=False
    ):
        shape = (num_layers * directions, x.shape[1], size)
        require_shape(start, name, shape, "(num_layers * directions, batch, size)")
    live = None
    if (lengths := optional_lengths(sequence_length, use_sequence_length, x)) is not None:
        live = running(lengths, len(x))[..., None]
        # NaN in the padding would otherwise reach the gradients.
        x = jnp.where(live, x, 0)
    sizes = [x.shape[2]] * directions + [cell.width * directions] * directions * (num_layers - 1)
    weights = cell.unpack(flat, sizes)
    if p and num_layers > 1:
        training = training_mode.resolved(training)

    ends = []
    for layer in range(num_layers):
        if layer and training and p:
            x = dropped(x, p, jax.random.fold_in(require_key(key), layer))
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            end, y = cell.run(
                x, tuple(s[i] for s in states), weights[i], live, bool(i % directions)
            )
            ends.append(end)
            outputs.append(y)
        x = jnp.concatenate(outputs, -1)
    results = [
        wrap(y.astype(arrays[0].dtype)) for y in (x, *map(jnp.stack, zip(*ends, strict=True)))
    ]
    return results if state_outputs else results[0]
