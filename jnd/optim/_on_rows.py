"""Running an update that is written for whole tables on just some of their rows.

The update's jaxpr is evaluated with the chosen rows in place of each array that has a table's
rows. An equation is let through only if that gives those rows what the whole table would get, so
nothing needs to be known about the optimizer that it comes from.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jnd._base import jaxprs, unstable
from jnd._base.errors import StorageError
from jnd_sparse import rows

# Elementwise primitives that give 0 if all their operands are 0.
_KEEP_ZERO = frozenset(
    {"add", "add_any", "sub", "mul", "neg", "abs", "sign", "max", "min", "square", "sqrt"}
    | {"tanh", "expm1", "log1p", "floor", "ceil", "round", "ne", "gt", "lt", "and", "or"}
    | {"convert_element_type", "reduce_precision", "copy", "stop_gradient", "real", "conj"}
)
_REDUCTIONS = ("reduce_sum", "reduce_or", "reduce_max", "reduce_min", "reduce_and", "reduce_prod")


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """The rows of one parameter that its gradient holds. Padding has the id -1."""

    ids: jax.Array
    name: str

    def read(self, table: jax.Array) -> jax.Array:
        """These rows of a weight or a state."""
        return rows.lookup(table, jnp.maximum(self.ids, 0))

    def of(self, x: Any) -> jax.Array:
        """These rows of `x`, which is a whole array or already cut down to them."""
        if not isinstance(x, Rows):
            # A gather fuses with a broadcast that makes `x`. A kernel would need all of it.
            return jnp.asarray(x).at[self.ids].get(mode="clip", wrap_negative_indices=False)
        if x.selection is not self:
            self.refuse(f"mixes them with the rows of {x.selection.name}")
        return x.values

    def refuse(self, reason: str) -> NoReturn:
        """Say why the update cannot run on these rows."""
        raise StorageError(
            f"{self.name} has a row_sparse gradient, so only the rows in it are updated, but this "
            f"Optax transformation {reason}. Give the table another optimizer with "
            'jnd.optim.partition, or a gradient with stype="default".'
        )


@dataclasses.dataclass(frozen=True)
class Rows:
    """The selected rows of an array.

    Attributes:
        is_zero_elsewhere: All other rows are 0, as in the gradient.
        is_from_state: The values depend on the optimizer's state.
        is_gated: State was kept or dropped on the way here, by a condition on the whole step.
    """

    values: jax.Array
    selection: Selection
    is_zero_elsewhere: bool = False
    is_from_state: bool = False
    is_gated: bool = False


@dataclasses.dataclass(frozen=True)
class _Whole:
    """An array that does not follow a table's rows, with what is known of it.

    A gate is a condition that is the same for all rows, perhaps converted to 0 or 1.
    """

    value: jax.Array
    is_zero: bool
    is_gate: bool
    is_random: bool


def evaluate(jaxpr: jaxprs.Jaxpr, args: Sequence[Any]) -> list[Any]:
    """Run `jaxpr` on arrays and `Rows`. Results that follow from `Rows` row by row are `Rows`."""
    return [_plain(x) for x in jaxprs.evaluate(jaxpr, args, _apply)]


def _plain(x: Any) -> Any:
    return x.value if isinstance(x, _Whole) else x


def _is_gate(x: Any) -> bool:
    return isinstance(x, _Whole) and x.is_gate


def _is_random(x: Any) -> bool:
    return isinstance(x, _Whole) and x.is_random


def _apply(eqn: unstable.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    name = eqn.primitive.name
    if name in (*jaxprs.CALLS, *jaxprs.CUSTOM_CALLS):
        return jaxprs.evaluate(jaxprs.inner(eqn), inputs, _apply)
    first = next((x for x in inputs if isinstance(x, Rows)), None)
    if first is None:
        return _on_whole_arrays(eqn, inputs)
    if name in _REDUCTIONS:
        return [_reduced(eqn, first)]
    if name in jaxprs.ELEMENTWISE and _keeps_rows(eqn, inputs):
        return [_elementwise(eqn, inputs, first)]
    if name not in ("broadcast_in_dim", "reshape", "squeeze") or not _keeps_rows(eqn, inputs):
        first.selection.refuse(f"may need the other rows, in a step of {name!r}")
    return [_shaped(eqn, first)]


def _shape(atom: Any) -> tuple[int, ...]:
    return tuple(atom.aval.shape)


def _keeps_rows(eqn: unstable.JaxprEqn, inputs: list[Any]) -> bool:
    """Whether the first axis of each of the `Rows` becomes the first axis of the result."""
    pairs = zip(eqn.invars, inputs, strict=True)
    if any(_shape(a)[:1] != _shape(eqn.outvars[0])[:1] for a, x in pairs if isinstance(x, Rows)):
        return False
    if eqn.primitive.name == "broadcast_in_dim":
        return bool(eqn.params["broadcast_dimensions"][0] == 0)
    return eqn.primitive.name != "reshape" or eqn.params["dimensions"] is None


def _on_whole_arrays(eqn: unstable.JaxprEqn, inputs: list[Any]) -> list[Any]:
    passes_gate = eqn.primitive.name in ("convert_element_type", "broadcast_in_dim", "sub")
    is_gate = passes_gate and any(map(_is_gate, inputs))
    is_random = eqn.primitive.name == "random_bits" or any(map(_is_random, inputs))
    results, is_zero = unstable.bind(eqn, [_plain(x) for x in inputs]), _gives_zero(eqn, inputs)
    return [_Whole(x, is_zero, is_gate or x.dtype == bool, is_random) for x in results]


def _shaped(eqn: unstable.JaxprEqn, x: Rows) -> Rows:
    shape = (len(x.values), *_shape(eqn.outvars[0])[1:])
    if eqn.primitive.name == "broadcast_in_dim":
        values = jax.lax.broadcast_in_dim(x.values, shape, eqn.params["broadcast_dimensions"])
        return dataclasses.replace(x, values=values)
    return dataclasses.replace(x, values=x.values.reshape(shape))


def _elementwise(eqn: unstable.JaxprEqn, inputs: list[Any], first: Rows) -> Rows:
    height = _shape(eqn.outvars[0])[0]
    if any(_is_random(x) and x.value.shape[:1] == (height,) for x in inputs):
        first.selection.refuse("draws noise for all the rows")
    operands = [
        first.selection.of(x) if isinstance(x, Rows) or _shape(atom)[:1] == (height,) else x
        for atom, x in zip(eqn.invars, map(_plain, inputs), strict=True)
    ]
    selected = [x for x in inputs if isinstance(x, Rows)]
    is_from_state = any(x.is_from_state for x in selected)
    gates_state = is_from_state and any(map(_is_gate, inputs))
    return Rows(
        unstable.bind(eqn, operands)[0],
        first.selection,
        _gives_zero(eqn, inputs),
        is_from_state,
        gates_state or any(x.is_gated for x in selected),
    )


def _is_zero(x: Any) -> bool:
    if isinstance(x, Rows | _Whole):
        return x.is_zero_elsewhere if isinstance(x, Rows) else x.is_zero
    return not isinstance(x, jax.Array) and not np.any(x)


def _gives_zero(eqn: unstable.JaxprEqn, inputs: list[Any]) -> bool:
    """Whether the result is known to be 0 outside the selected rows."""
    zeros = list(map(_is_zero, inputs))
    match eqn.primitive.name:
        case "mul":
            return any(zeros)
        case "div" | "broadcast_in_dim":
            return zeros[0]
        case "integer_pow":
            return zeros[0] and eqn.params["y"] > 0
        case "select_n":
            return all(zeros[1:])
        case name:
            return name in _KEEP_ZERO and all(zeros)


def _reduced(eqn: unstable.JaxprEqn, x: Rows) -> Any:
    if 0 not in eqn.params["axes"]:
        return dataclasses.replace(x, values=unstable.bind(eqn, [x.values])[0])
    # Rows of zeros add nothing to a sum, so the norm of a gradient needs only its own rows.
    if not (x.is_zero_elsewhere and eqn.primitive.name in ("reduce_sum", "reduce_or")):
        x.selection.refuse(f"reduces over all the rows, in a step of {eqn.primitive.name!r}")
    is_held = (x.selection.ids >= 0).reshape(-1, *[1] * (x.values.ndim - 1))
    return unstable.bind(eqn, [jnp.where(is_held, x.values, jnp.zeros((), x.values.dtype))])[0]
