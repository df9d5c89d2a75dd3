"""Making sparse arrays, and converting between the formats.

See `entries` for the meaning of `capacity` and of the count that is returned with a result.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from .entries import (
    compiled,
    distinct_pairs,
    entry_rows,
    fit_indptr,
    is_nonzero,
    offsets,
    positions,
    take,
)
from .formats import CSR, RowSparse, index_dtype

Sparse = TypeVar("Sparse", CSR, RowSparse)


@compiled("shape", "dtype", "capacity")
def empty_csr(shape: tuple[int, ...], dtype: DTypeLike, capacity: int = 0) -> CSR:
    """A matrix of zeros."""
    indices = jnp.zeros(capacity, index_dtype(shape[1]))
    indptr = jnp.zeros(shape[0] + 1, index_dtype(capacity))
    return CSR(jnp.zeros(capacity, dtype), indices, indptr, shape)


@compiled("shape", "dtype", "capacity")
def empty_row_sparse(shape: tuple[int, ...], dtype: DTypeLike, capacity: int = 0) -> RowSparse:
    """An array of zeros."""
    indices = jnp.zeros(capacity, index_dtype(shape[0]))
    count = jnp.zeros((), index_dtype(capacity))
    return RowSparse(jnp.zeros((capacity, *shape[1:]), dtype), indices, count, shape)


@compiled("capacity")
def with_capacity(x: Sparse, capacity: int) -> Sparse:
    """`x` with room for `capacity` entries. It needs `x.count`."""

    def resize(array: jax.Array) -> jax.Array:
        more = max(capacity - x.capacity, 0)
        return jnp.pad(array[:capacity], [(0, more)] + [(0, 0)] * (array.ndim - 1))

    if isinstance(x, CSR):
        return CSR(resize(x.data), resize(x.indices), fit_indptr(x.indptr, capacity), x.shape)
    return RowSparse(resize(x.data), resize(x.indices), fit_indptr(x.count, capacity), x.shape)


@compiled("capacity")
def dense_to_csr(dense: jax.Array, capacity: int) -> tuple[CSR, jax.Array]:
    """The nonzero elements of a matrix."""
    mask = is_nonzero(dense)
    totals = offsets(mask.sum(axis=1))
    source = jnp.flatnonzero(mask, size=capacity, fill_value=-1)
    indices = (source % max(dense.shape[1], 1)).astype(index_dtype(dense.shape[1]))
    data = take(dense.ravel(), source)
    return CSR(data, indices, fit_indptr(totals, capacity), dense.shape), totals[-1]


@compiled()
def csr_to_dense(x: CSR) -> jax.Array:
    """The matrix with its zeros written out."""
    dense = jnp.zeros(x.shape, x.data.dtype)
    return dense.at[entry_rows(x.indptr, x.capacity), x.indices].set(x.data, mode="drop")


def true_positions(mask: jax.Array, capacity: int) -> tuple[CSR, jax.Array]:
    """A matrix of one row, whose `indices` are the positions at which `mask` is true."""
    return dense_to_csr(mask[None], capacity)


@compiled("capacity")
def dense_to_row_sparse(dense: jax.Array, capacity: int) -> tuple[RowSparse, jax.Array]:
    """The rows that hold a nonzero element."""
    rows, needed = true_positions(is_nonzero(dense).any(range(1, dense.ndim)), capacity)
    data = take(dense, rows.indices, rows.live())
    return RowSparse(data, rows.indices, rows.count, dense.shape), needed


@compiled()
def row_sparse_to_dense(x: RowSparse) -> jax.Array:
    """The array with its zero rows written out."""
    return jnp.zeros(x.shape, x.data.dtype).at[x.live_indices(x.shape[0])].set(x.data, mode="drop")


@compiled("capacity")
def csr_to_row_sparse(x: CSR, capacity: int) -> tuple[RowSparse, jax.Array]:
    """The rows that hold an entry."""
    rows, needed = true_positions(jnp.diff(x.indptr) > 0, capacity)
    # The rows left out are empty, so each row kept ends where the next one kept starts.
    ends = jnp.where(rows.live(), take(x.indptr[1:], rows.indices), x.count)
    packed = replace(x, indptr=jnp.pad(ends, (1, 0)), shape=(capacity, x.shape[1]))
    return RowSparse(csr_to_dense(packed), rows.indices, rows.count, x.shape), needed


@compiled("capacity")
def row_sparse_to_csr(x: RowSparse, capacity: int) -> tuple[CSR, jax.Array]:
    """The nonzero elements of a row-sparse matrix."""
    packed, needed = dense_to_csr(x.live_data(), capacity)
    lengths = jnp.zeros(x.shape[0], packed.indptr.dtype)
    lengths = lengths.at[x.live_indices(x.shape[0])].set(jnp.diff(packed.indptr), mode="drop")
    return replace(packed, indptr=fit_indptr(offsets(lengths), capacity), shape=x.shape), needed


@compiled()
def transpose(x: CSR) -> CSR:
    """The transpose, in compressed rows. The rows of `x` need not be sorted or unique."""
    height, width = x.shape
    columns, order = jax.lax.sort((x.live_indices(width), positions(x.capacity)), num_keys=1)
    indptr = fit_indptr(offsets(jnp.bincount(columns, length=width)), x.capacity)
    rows = take(entry_rows(x.indptr, x.capacity), order)
    return CSR(take(x.data, order, x.live()), rows, indptr, (width, height))


def sort_rows(x: CSR) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The canonical `indices` and `indptr` of unsorted rows, and each entry's slot in them.

    Repeated columns share a slot, and the slot of padding is past the end.
    """
    height = x.shape[0]
    rows, indices, slots = distinct_pairs(entry_rows(x.indptr, x.capacity), x.indices, height)
    return indices, fit_indptr(offsets(jnp.bincount(rows, length=height)), x.capacity), slots


@compiled("shape")
def canonical_csr(
    data: jax.Array, indices: jax.Array, indptr: jax.Array, shape: tuple[int, ...]
) -> CSR:
    """A matrix from rows whose columns come in any order. Repeated columns are summed."""
    x = CSR(data, indices.astype(index_dtype(shape[1])), fit_indptr(indptr, len(data)), shape)
    indices, indptr, slots = sort_rows(x)
    narrow = jnp.issubdtype(data.dtype, jnp.floating) and data.dtype.itemsize < 4
    sums = jnp.zeros(len(data), jnp.float32 if narrow else data.dtype)
    sums = sums.at[slots].add(data.astype(sums.dtype), mode="drop")
    return CSR(sums.astype(data.dtype), indices, indptr, shape)


@compiled("shape")
def coo_to_csr(data: jax.Array, rows: jax.Array, columns: jax.Array, shape: tuple[int, ...]) -> CSR:
    """A matrix from (value, row, column) triplets in any order. Repeated pairs are summed."""
    size = len(data)
    ends = jnp.array([0, size], index_dtype(size))
    # Transposing one long row groups its entries by index.
    order = transpose(CSR(positions(size), rows.astype(index_dtype(shape[0])), ends, (1, shape[0])))
    data = take(data, order.data, order.live())
    return canonical_csr(data, take(columns, order.data), order.indptr, shape)
