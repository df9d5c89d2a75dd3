"""Each distribution once, for all the names that draw from it."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from jnd._checks import require
from jnd._core import Key, Operand, Shape, unwrap
from jnd._dtypes import DTypeLike, as_dtype
from jnd._errors import ArgumentError
from jnd._keys import require_key
from jnd._shapes import broadcast_shape, checked_shape


def _layout(shape: Shape | None, **parameters: Operand) -> tuple[tuple[int, ...], list[jax.Array]]:
    arrays = {name: unwrap(x) for name, x in parameters.items()}
    batch = broadcast_shape(**{name: x.shape for name, x in arrays.items()})
    each = (() if batch else (1,)) if shape is None else checked_shape(shape)
    return batch + each, [x.reshape(x.shape + (1,) * len(each)) for x in arrays.values()]


def uniform_draws(
    key: Key, shape: Shape | None, dtype: DTypeLike | None, **p: Operand
) -> jax.Array:
    """Draws from `low` up to `high`."""
    full, (low, high) = _layout(shape, **p)
    return jax.random.uniform(require_key(key), full, as_dtype(dtype), low, high)


def normal_draws(key: Key, shape: Shape | None, dtype: DTypeLike | None, **p: Operand) -> jax.Array:
    """Draws around `loc`."""
    full, (loc, scale) = _layout(shape, **p)
    scale = require(scale >= 0, scale, ArgumentError, "scale$at is $value, but must be 0 or more.")
    draws = jax.random.normal(require_key(key), full, as_dtype(dtype))
    return jnp.astype(loc + scale * draws, draws.dtype)
