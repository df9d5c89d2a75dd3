"""The lazy update in the form that a GPU runs.

A GPU's step is bound by launches, so the distinct rows are not packed together. The terms are
sorted, and each row is summed and updated in the place of its last term.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jnd_sparse import gpu, rows
from jnd_sparse.entries import positions
from jnd_sparse.formats import RowSparse, RowTerms, entry_rows
from jnd_sparse.gpu import at

type Tables = tuple[jax.Array, ...]


def update(
    step: Callable[[Tables, jax.Array, jax.Array], Tables], tables: Tables, terms: RowTerms
) -> Tables:
    """Put `step(rows, gradient, ids)` in place of the rows of `tables` that `terms` add to."""
    height, width = terms.shape
    places = positions(terms.ids.size)
    keys = rows.sort_keys(terms.ids, terms.indptr, height)
    # Padding needs no place. Made from the keys, the places share their launch.
    keys, order = lax.sort_key_val(keys, jnp.where(keys < height, places, 0))
    is_last = keys != at(keys, places + 1)
    lasts = lax.cummin(jnp.where(is_last, places, len(keys) - 1), reverse=True)
    sources = order if terms.indptr is None else at(entry_rows(terms.indptr, len(keys)), order)

    def slab(entries: jax.Array, state: tuple[Tables, jax.Array]) -> tuple[Tables, jax.Array]:
        """A row whose terms go on in the next slab hands over their sum so far."""
        (tables, unfinished), last = state, at(lasts, entries)
        values = at(terms.values, at(sources, entries))
        if terms.weights is not None:
            values *= at(terms.weights, at(order, entries)).astype(values.dtype)[:, None]
        values += jnp.where((entries == entries[0])[:, None], unfinished, 0)
        is_live = (entries < len(keys)) & (at(keys, entries) < height)
        slots = jnp.where(is_live, jnp.minimum(last, entries[-1]) - entries[0], len(entries))
        sums = jnp.zeros_like(values).at[slots].add(values, mode="drop", indices_are_sorted=True)
        ids = jnp.where(is_live & (last == entries), at(keys, entries), -1)
        new = step(tuple(at(table, ids) for table in tables), sums, ids)
        return rows.put_each(tables, [ids] * len(tables), new), jnp.where(ids[-1] < 0, sums[-1], 0)

    return gpu.in_slabs(len(keys), width, slab, (tables, jnp.zeros(width, terms.values.dtype)))[0]


def update_summed(
    step: Callable[[Tables, jax.Array, jax.Array], Tables], tables: Tables, grad: RowSparse
) -> Tables:
    """`update`, for a gradient whose rows are already summed."""

    def slab(slots: jax.Array, tables: Tables) -> Tables:
        ids = jnp.where(slots < grad.count, at(grad.indices, slots), -1)
        new = step(tuple(at(table, ids) for table in tables), at(grad.data, slots), ids)
        return rows.put_each(tables, [ids] * len(tables), new)

    return gpu.in_slabs(grad.capacity, grad.shape[1], slab, tables)
