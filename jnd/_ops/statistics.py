"""Counting values, and comparing whole arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd._base.core import ArrayLike, Operand, unwrap, wrap
from jnd._base.errors import ArgumentError, ShapeError
from jnd._base.memory import require_room
from jnd._base.shapes import require_at_least, require_shape
from jnd._checks.dtypes import floating, promote, widened
from jnd._checks.values import require
from jnd._dispatch.operator import internal_operator, operator
from jnd._ops.creation import evenly_spaced
from jnd_kernels.dense.extremes import maximum, minimum
from jnd_kernels.dtypes import index_dtype

if TYPE_CHECKING:
    from jnd._array.ndarray import NDArray


@operator(namespace="contrib")
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> NDArray:
    """Whether `|a - b| <= atol + rtol * |b|` for every element.

    Args:
        a: An array of any shape.
        b: An array with the shape of `a`.
        rtol: The tolerance, relative to `b`.
        atol: The absolute tolerance.
        equal_nan: Count two NaNs as equal.

    Returns:
        A 0-d uint8 array that holds 1 or 0.
    """
    x, y = map(widened, promote(a, b))
    require_shape(y, "b", x.shape, "to match a")
    if x.dtype.kind in "iu":
        x, y = x.astype(np.float64), y.astype(np.float64)
    return wrap(jnp.allclose(x, y, float(rtol), float(atol), equal_nan).astype(np.uint8))


@operator(compiled=False)
def histogram(
    a: ArrayLike, bins: Operand = 10, range: Sequence[float] | None = None
) -> list[NDArray]:
    """Count the elements that lie in each bin.

    A bin holds its left edge, and the last bin also its right edge. Elements outside the bins are
    not counted.

    Args:
        a: An array of any shape.
        bins: The number of equal bins, or a vector of rising edges.
        range: `(low, high)`, the span of the equal bins. By default it is that of `a`.

    Returns:
        `[counts, edges]`: an int64 count for each bin, and one more edge than there are bins.

    Example:
        >>> [x.tolist() for x in jnd.histogram(jnd.array([0, 1, 1, 4]), bins=2)]
        [[3, 1], [0.0, 2.0, 4.0]]
    """
    if isinstance(bins, int):
        return _equal_bins(a, bins, range)
    return _given_bins(a, bins)


@internal_operator("histogram")
def _equal_bins(a: ArrayLike, bins: int, span: Sequence[float] | None) -> list[NDArray]:
    require_at_least(1, bins=bins)
    require_room((bins,), np.dtype(np.int64))
    x, dtype = _comparable(a), widened(floating(a)).dtype
    if span is None:
        values = x.ravel() if x.size else jnp.arange(2, dtype=x.dtype)
        ends = jnp.stack([minimum(values, 0), maximum(values, 0)])
        message = "a holds $value, so its range is not finite. Pass range=(low, high)."
        low, high = require(jnp.isfinite(ends), ends, ArgumentError, message).astype(np.float64)
    elif len(span) == 2 and -np.inf < span[0] <= span[1] < np.inf:
        low, high = jnp.array(span, np.float64)
    else:
        raise ArgumentError(f"range is {span}, but must be two finite numbers, the lower first.")
    margin = jnp.where(low == high, 0.5, 0)
    edges = evenly_spaced(low - margin, high + margin, bins).astype(x.dtype)
    return [_counts(x, edges, _even_bins), wrap(edges.astype(dtype))]


@internal_operator("histogram")
def _given_bins(a: ArrayLike, bins: Operand) -> list[NDArray]:
    edges = unwrap(bins)
    if edges.ndim != 1 or edges.size < 2:
        raise ShapeError(
            f"bins has shape {edges.shape}, but must be a Python integer or a vector of at least "
            "2 edges."
        )
    rises = edges >= jnp.concatenate([edges[:1], edges[:-1]])
    edges = require(rises, edges, ArgumentError, "bins$at is $value, but the edges must rise.")
    if unwrap(a).dtype != edges.dtype:
        wide = np.dtype(np.float64)
        return [_counts(unwrap(a).astype(wide), edges.astype(wide)), wrap(edges)]
    return [_counts(unwrap(a), edges), wrap(edges)]


def _comparable(a: ArrayLike) -> jax.Array:
    """`a` in a float type that tells its values apart."""
    x = unwrap(a)
    return x.astype(np.float64) if x.dtype.kind in "iu" else widened(floating(x))


def _searched_bins(x: jax.Array, edges: jax.Array) -> jax.Array:
    return jnp.searchsorted(edges[1:-1], x, side="right")


def _even_bins(x: jax.Array, edges: jax.Array) -> jax.Array:
    """Work out each bin, and let the edges beside it correct a rounding error."""
    bins, span = edges.size - 1, edges[-1] - edges[0]

    def divided() -> jax.Array:
        guess = jnp.clip((x - edges[0]) / span * bins, 0, bins - 1).astype(np.int32)
        left, right = (edges.at[guess + i].get(mode="clip") for i in (0, 1))
        return jnp.minimum(guess - (x < left) + (x >= right), bins - 1)

    # Among bins only a few floats wide, a guess can be further off.
    kind = jnp.finfo(x.dtype)
    least = jnp.maximum(jnp.abs(edges).max() * kind.eps * 16, kind.tiny / kind.eps)
    are_wide = jnp.isfinite(span) & (span / bins > least)
    found: jax.Array = lax.cond(
        are_wide, divided, lambda: _searched_bins(x, edges).astype(np.int32)
    )
    return found


def _counts(
    x: jax.Array, edges: jax.Array, find: Callable[[Any, Any], jax.Array] = _searched_bins
) -> NDArray:
    x, bins = x.ravel(), edges.size - 1
    found = jnp.where((x >= edges[0]) & (x <= edges[-1]), find(x, edges), bins)
    counts = jnp.zeros(bins, index_dtype(x.size)).at[found].add(1, mode="drop")
    return wrap(counts.astype(np.int64))
