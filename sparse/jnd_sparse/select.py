"""Picking rows, columns and elements of a sparse array.

Ids count from zero; one that is out of range picks zeros. See `entries` for the meaning of
`capacity` and of the count that is returned with a result.
"""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp

from .convert import true_positions
from .entries import (
    compiled,
    entry_rows,
    find,
    fit_indptr,
    offsets,
    positions,
    search,
    take,
)
from .formats import CSR, RowSparse, index_dtype


def gather_spans(
    x: CSR, starts: jax.Array, stops: jax.Array, capacity: int
) -> tuple[CSR, jax.Array]:
    """The matrix whose row `i` holds the entries of `x` from `starts[i]` up to `stops[i]`."""
    starts = fit_indptr(starts, x.capacity)
    totals = offsets(jnp.maximum(fit_indptr(stops, x.capacity) - starts, 0))
    indptr = fit_indptr(totals, capacity)
    rows = entry_rows(indptr, capacity)
    source = positions(capacity) + take(starts - totals[:-1], rows)
    data = take(x.data, source, rows < len(starts))
    return CSR(data, take(x.indices, source), indptr, (len(starts), x.shape[1])), totals[-1]


def row_spans(x: CSR, ids: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where the entries of each of the rows `ids` start and stop."""
    valid = (ids >= 0) & (ids.astype(int) < x.shape[0])
    return take(x.indptr, ids, valid), take(x.indptr, ids.astype(int) + 1, valid)


@compiled("capacity")
def take_rows(x: CSR, ids: jax.Array, capacity: int) -> tuple[CSR, jax.Array]:
    """The rows in the vector `ids`, which may repeat."""
    return gather_spans(x, *row_spans(x, ids), capacity)


@compiled("size", "step", "capacity")
def slice_rows(
    x: CSR, start: jax.Array | int, size: int, step: int, capacity: int
) -> tuple[CSR, jax.Array]:
    """The `size` rows `start, start + step, ...`. The capacity of `x` always suffices."""
    return take_rows(x, start + step * jnp.arange(size), capacity)


@compiled("columns", "capacity")
def slice_columns(x: CSR, columns: range, capacity: int) -> tuple[CSR, jax.Array]:
    """The columns in a range that lies within the matrix. The capacity of `x` always suffices."""
    ascending = columns if columns.step > 0 else columns[::-1]
    first, width, step = ascending.start, len(columns), abs(columns.step) if columns[1:] else 1
    starts, stops = (
        search(x.indices, x.indptr[:-1], x.indptr[1:], jnp.full(x.shape[0], bound, x.indices.dtype))
        for bound in ((first, ascending[-1] + 1) if columns else (0, 0))
    )
    x, needed = gather_spans(x, starts, stops, capacity if step == 1 else x.capacity)
    x = replace(x, indices=x.indices - first if columns else x.indices)
    if step > 1:
        x, needed = keep_entries(x, x.indices % step == 0, capacity)
    data, indices = x.data, x.indices // step
    if columns.step < 0:
        starts, stops = row_spans(x, entry_rows(x.indptr, capacity))
        mirror = stops - 1 - (positions(capacity) - starts)
        data, indices = take(data, mirror), width - 1 - take(indices, mirror)
    return CSR(data, indices.astype(index_dtype(width)), x.indptr, (x.shape[0], width)), needed


@compiled("capacity")
def keep_entries(x: CSR, keep: jax.Array, capacity: int) -> tuple[CSR, jax.Array]:
    """The entries of `x` at which `keep`, a mask as long as `x.data`, is true."""
    kept, needed = true_positions(keep & x.live(), capacity)
    data = take(x.data, kept.indices, kept.live())
    indptr = fit_indptr(take(offsets(keep), x.indptr), capacity)
    return CSR(data, take(x.indices, kept.indices), indptr, x.shape), needed


def find_elements(x: CSR, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The position in `x.data` of each (row, column) pair, or -1."""
    rows, columns = jnp.broadcast_arrays(rows, columns)
    return find(x.indices, *row_spans(x, rows), columns)


@compiled()
def take_elements(x: CSR, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The elements at (row, column) pairs. `rows` and `columns` broadcast."""
    return take(x.data, find_elements(x, rows, columns))


def find_rows(x: RowSparse, ids: jax.Array) -> jax.Array:
    """The position in `x.data` of each of the rows `ids`, or -1."""
    return find(x.indices, jnp.zeros_like(x.count), x.count, ids)


@compiled()
def lookup_rows(x: RowSparse, ids: jax.Array) -> jax.Array:
    """The rows `ids`, of any shape, as a dense array."""
    return take(x.data, find_rows(x, ids))


def keep_rows(x: RowSparse, keep: jax.Array, capacity: int) -> RowSparse:
    """The stored rows of `x` at which `keep`, a mask as long as `x.data`, is true."""
    kept, _ = true_positions(keep & x.live(), capacity)
    data = take(x.data, kept.indices, kept.live())
    return RowSparse(data, take(x.indices, kept.indices), kept.count, x.shape)


@compiled()
def retain(x: RowSparse, ids: jax.Array) -> RowSparse:
    """The stored rows of `x` that are among `ids`, which come in any order and may repeat."""
    wanted = jnp.zeros(x.capacity, bool)
    wanted = wanted.at[find_rows(x, ids)].set(True, mode="drop", wrap_negative_indices=False)
    return keep_rows(x, wanted, min(x.capacity, ids.size))
