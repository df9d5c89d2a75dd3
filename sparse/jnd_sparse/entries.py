"""The few steps on stored entries from which every structural operation is built.

A function whose result has a size that depends on values takes a `capacity` and returns
`(result, needed)`, where `needed` counts the entries of the whole result in 64 bits. With too
small a capacity the result is a valid prefix, so `capacity=0` is the cheap way to count.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from .formats import index_dtype

F = TypeVar("F", bound=Callable[..., Any])


def compiled(*static: str) -> Callable[[F], F]:
    """`jax.jit` with the named arguments static, keeping the function's type."""
    return lambda function: cast(F, jax.jit(function, static_argnames=static, inline=True))


def positions(size: int) -> jax.Array:
    """`0, 1, ..., size - 1` in the narrowest index type that also holds `size`."""
    return jnp.arange(size, dtype=index_dtype(size))


def take(values: jax.Array, at: jax.Array, keep: jax.Array | bool = True) -> jax.Array:
    """`values[at]`, with zeros where `at` is negative or too large, or `keep` is false."""
    if not len(values):
        return jnp.zeros(at.shape + values.shape[1:], values.dtype)
    at = jnp.where(keep, at.astype(jnp.promote_types(at.dtype, index_dtype(len(values)))), -1)
    return values.at[at].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def is_nonzero(values: jax.Array) -> jax.Array:
    """`values != 0`, true also for the subnormal numbers that XLA compares as zero."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values != 0
    return jax.lax.bitcast_convert_type(values, f"uint{8 * values.dtype.itemsize}") << 1 != 0


def fit_indptr(indptr: jax.Array, capacity: int) -> jax.Array:
    """Row offsets cut off at `capacity`, in the type that goes with it."""
    return jnp.clip(indptr.astype(int), 0, capacity).astype(index_dtype(capacity))


def offsets(lengths: jax.Array) -> jax.Array:
    """Zero, then the running total of `lengths`, in 64 bits."""
    return jnp.cumulative_sum(lengths.astype(int), include_initial=True)


def entry_rows(indptr: jax.Array, capacity: int) -> jax.Array:
    """The row of each entry. Padding gets the number of rows."""
    dtype = index_dtype(len(indptr) - 1)
    return jnp.cumsum(jnp.zeros(capacity, dtype).at[indptr[1:]].add(1, mode="drop"), dtype=dtype)


def search(keys: jax.Array, starts: jax.Array, stops: jax.Array, targets: jax.Array) -> jax.Array:
    """The position of each target in the sorted `keys[start:stop]`, or where it would go."""

    def halve(span: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = span
        middle = low + (high - low) // 2
        above = (low < high) & (take(keys, middle) < targets)
        return jnp.where(above, middle + 1, low), jnp.where(above, high, middle)

    low = fit_indptr(starts, len(keys))
    span = low, jnp.maximum(low, fit_indptr(stops, len(keys)))
    return jax.lax.while_loop(lambda span: jnp.any(span[0] < span[1]), halve, span)[0]


def find(keys: jax.Array, starts: jax.Array, stops: jax.Array, targets: jax.Array) -> jax.Array:
    """The position of each target in the sorted `keys[start:stop]`, or -1. Arguments broadcast."""
    starts, stops, flat = (a.ravel() for a in jnp.broadcast_arrays(starts, stops, targets))
    at = search(keys, starts, stops, flat)
    found = jnp.where((at < stops) & (take(keys, at) == flat), at, -1)
    return found.reshape(targets.shape)


def distinct_pairs(
    rows: jax.Array, columns: jax.Array, height: int
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The sorted, unique (row, column) pairs, and the slot of each given pair among them.

    Pairs in row `height` are padding, both coming in and going out. Their slot is past the end.
    """
    size = len(rows)
    rows, columns, order = jax.lax.sort((rows, columns, positions(size)), num_keys=2)
    is_new = (
        (rows != jnp.roll(rows, 1)) | (columns != jnp.roll(columns, 1)) | (positions(size) == 0)
    )
    slots = jnp.where(rows < height, jnp.cumsum(is_new, dtype=order.dtype) - 1, size)
    return (
        jnp.full_like(rows, height).at[slots].set(rows, mode="drop"),
        jnp.zeros_like(columns).at[slots].set(columns, mode="drop"),
        jnp.zeros_like(slots).at[order].set(slots),
    )
