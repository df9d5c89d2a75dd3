"""Summing the terms of a row-sparse array."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_sparse import products
from jnd_sparse.cpu import dispatch
from jnd_sparse.formats import CSR, RowSparse, RowTerms, entry_rows, index_dtype


class Groups(NamedTuple):
    """Terms by row: for `i < count`, row `ids[i]` of their sum is row `i` of `matrix @ values`.

    The ids are sorted and unique. A row of `matrix` may name a column more than once.
    """

    ids: jax.Array
    count: jax.Array
    matrix: CSR


def as_matrix(array: jax.Array) -> jax.Array:
    """`array` with its trailing axes joined into one."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def portable_group(
    ids: jax.Array, indptr: Any, weights: Any, *, height: int, sources: int, dtype: Any
) -> Groups:
    """Group terms that add to `height` rows from `sources` rows of values, on any platform."""
    entries, capacity = ids.size, min(ids.size, height)
    position_type = index_dtype(entries)
    positions = jnp.arange(entries, dtype=position_type)
    live = (ids >= 0) & (ids <= min(height - 1, np.iinfo(ids.dtype).max))
    if indptr is not None:
        live &= positions < indptr[-1]
    keys = jnp.where(live, ids.astype(index_dtype(height)), height)
    keys, order = lax.sort_key_val(keys, positions)
    opens = (keys < height) & ((positions == 0) | (keys != jnp.roll(keys, 1)))
    slots = jnp.where(opens, jnp.cumsum(opens, dtype=position_type) - 1, capacity + 1)
    starts = jnp.full(capacity + 1, live.sum(dtype=position_type))
    matrix = CSR(
        jnp.ones(entries, dtype) if weights is None else weights[order],
        (order if indptr is None else entry_rows(indptr, entries)[order]).astype(
            index_dtype(sources)
        ),
        starts.at[slots].set(positions, mode="drop"),
        (capacity, sources),
    )
    unique = jnp.zeros(capacity, keys.dtype).at[slots].set(keys, mode="drop")
    return Groups(unique, opens.sum(dtype=index_dtype(capacity)), matrix)


def _fits_a_word(ids: jax.Array, *_: Any, height: int, sources: int, dtype: Any) -> bool:
    """The kernel packs an id and a position into 63 bits."""
    is_small = height.bit_length() + ids.size.bit_length() <= 63
    return is_small and min(ids.size, height, sources) > 0 and dtype in dispatch.FLOATS


@dispatch.replaces(portable_group, when=_fits_a_word)
def _group(
    ids: jax.Array, indptr: Any, weights: Any, *, height: int, sources: int, dtype: Any
) -> Groups:
    entries, capacity = ids.size, min(ids.size, height)
    array = jax.ShapeDtypeStruct
    out = (
        array((entries,), index_dtype(height)),
        array((entries + 1,), index_dtype(entries)),
        array((entries,), index_dtype(sources)),
        array((entries,), dtype),
    )
    terms = (
        jnp.ones(entries, dtype) if weights is None else weights,
        ids,
        jnp.zeros(0, index_dtype(entries)) if indptr is None else indptr,
    )
    results = out, array((), index_dtype(capacity))
    (unique, starts, columns, data), count = dispatch.call(
        ".grouping:group", results, terms, height
    )
    matrix = CSR(data, columns, starts[: capacity + 1], (capacity, sources))
    return Groups(unique[:capacity], count, matrix)


def group(terms: RowTerms, dtype: Any) -> Groups:
    """Sort the terms by the row they add to, with weights of type `dtype`."""
    ids, indptr, height, sources = terms.ids, terms.indptr, terms.shape[0], len(terms.values)
    weights = None if terms.weights is None else terms.weights.astype(dtype)
    fits = (
        terms.values.shape[1:] == tuple(terms.shape[1:])
        and (ids.shape == (sources,) if indptr is None else indptr.shape == (sources + 1,))
        and (ids.ndim == 1 if weights is None else ids.shape == weights.shape == (ids.size,))
    )
    if not fits:
        raise TypeError(f"the shapes in {jax.tree.map(jnp.shape, terms)} do not fit together")
    if ids.dtype not in (np.int32, np.int64):
        ids = ids.astype(np.int64 if ids.dtype.itemsize == 8 else index_dtype(height))
    return _group(ids, indptr, weights, height=height, sources=sources, dtype=np.dtype(dtype))


def sum_terms(terms: RowTerms) -> RowSparse:
    """Add up the terms of each row. The capacity is the lesser of their number and the height."""
    ids, count, matrix = group(terms, terms.values.dtype)
    sums = products.matmul(matrix, as_matrix(terms.values))
    return RowSparse(sums.reshape(len(ids), *terms.shape[1:]), ids, count, terms.shape)
