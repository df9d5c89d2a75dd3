"""Joining sparse arrays, element by element or side by side.

An `op` is an elementwise function such as `jnp.add`. See `entries` for the meaning of `capacity`
and of the count that is returned with a result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

import jax
import jax.numpy as jnp

from .entries import compiled, distinct_pairs, entry_rows, fit_indptr, offsets, positions, take
from .formats import CSR, RowSparse, index_dtype
from .select import find_elements, find_rows, gather_spans, keep_entries, keep_rows

Elementwise = Callable[[jax.Array, jax.Array], jax.Array]


def align(a: CSR, b: CSR, capacity: int) -> tuple[CSR, jax.Array, jax.Array]:
    """`a` on the union of both patterns, the values of `b` there, and the size of the union."""
    height = a.shape[0]
    rows = jnp.concatenate([entry_rows(x.indptr, x.capacity) for x in (a, b)])
    rows, columns, slots = distinct_pairs(rows, jnp.concatenate([a.indices, b.indices]), height)
    totals = offsets(jnp.bincount(rows, length=height))
    left, right = (
        jnp.zeros(capacity, x.data.dtype).at[own].set(x.live_data(), mode="drop")
        for x, own in zip((a, b), jnp.split(slots, [a.capacity]), strict=True)
    )
    indices = take(columns, positions(capacity))
    return CSR(left, indices, fit_indptr(totals, capacity), a.shape), right, totals[-1]


@compiled("op", "capacity")
def union(op: Elementwise, a: CSR, b: CSR, capacity: int) -> tuple[CSR, jax.Array]:
    """`op(a, b)` wherever either has an entry. The sum of their capacities always suffices."""
    left, right, needed = align(a, b, capacity)
    return replace(left, data=op(left.data, right)), needed


@compiled("op")
def intersect(op: Elementwise, a: CSR, b: CSR) -> CSR:
    """`op(a, b)` wherever both have an entry."""
    at = find_elements(b, entry_rows(a.indptr, a.capacity), a.indices)
    left, matches = (
        keep_entries(replace(a, data=data), at >= 0, min(a.capacity, b.capacity))[0]
        for data in (a.data, at)
    )
    return replace(left, data=op(left.data, take(b.data, matches.data, left.live())))


@compiled("op")
def intersect_rows(op: Elementwise, a: RowSparse, b: RowSparse) -> RowSparse:
    """`op(a, b)` on the rows that both hold."""
    left = keep_rows(a, find_rows(b, a.indices) >= 0, min(a.capacity, b.capacity))
    right = take(b.data, find_rows(b, left.indices), left.live())
    return replace(left, data=op(left.data, right))


@compiled("axis")
def concat(parts: Sequence[CSR], axis: int) -> CSR:
    """Matrices of one dtype, stacked (axis 0) or side by side (axis 1). Capacities add up."""
    *bases, capacity = accumulate((x.capacity for x in parts), initial=0)
    *shifts, length = accumulate((x.shape[axis] for x in parts), initial=0)
    shape = (length, parts[0].shape[1]) if axis == 0 else (parts[0].shape[0], length)
    columns = [
        x.indices.astype(index_dtype(shape[1])) + shift * axis
        for x, shift in zip(parts, shifts, strict=True)
    ]
    bounds = [
        x.indptr.astype(index_dtype(capacity)) + base for x, base in zip(parts, bases, strict=True)
    ]
    starts = jnp.concatenate([indptr[:-1, None] for indptr in bounds], axis).ravel()
    stops = jnp.concatenate([indptr[1:, None] for indptr in bounds], axis).ravel()
    pool = replace(
        parts[0], data=jnp.concatenate([x.data for x in parts]), indices=jnp.concatenate(columns)
    )
    joined, _ = gather_spans(pool, starts, stops, capacity)
    # Side by side, a row of the result is one span from each part.
    return replace(joined, indptr=joined.indptr[:: len(parts) if axis else 1], shape=shape)
