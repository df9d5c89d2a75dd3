"""Lookups, products and row updates on a table that is split over devices.

The table stays where it is. With automatic mesh axes only the compiler knows how an array is
split, so these are rules for its partitioner. In them, "n" is the table's height, "w" its width,
and "e" the batch. There are two routes:

- *Exchange*: each distinct id goes to the device that owns it, and its row or gradient follows.
- *Gather*: every device gets all the ids, and runs the ordinary kernel on those that it owns.
  Only one row for each bag travels, so this moves less if bags are long.
"""

import math
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_kernels import meshes
from jnd_kernels.dtypes import index_dtype
from jnd_kernels.meshes import Axes
from jnd_kernels.partitioning import Layout, partitioned
from jnd_sparse import exchange, select, split_bags
from jnd_sparse.entries import for_sums
from jnd_sparse.formats import CSR, RowSparse, RowTerms
from jnd_sparse.terms import as_terms

# The last blocks of a table may be short. The batch is spread over the table's devices too.
_TABLE_AND_BATCH: dict[str, Any] = {"uneven": "n", "covering": ("e", "n")}


def _in_pieces(table: Any, *batch: jax.Array) -> list[jax.Array]:
    """The arrays of a batch with a common first axis, so that the compiler splits them alike."""
    mesh = meshes.mesh_of(table, batch)
    count = math.gcd(mesh.size, *map(len, batch))
    return [x.reshape(count, len(x) // count, *x.shape[1:]) for x in batch]


def _joined(pieces: jax.Array) -> jax.Array:
    return lax.collapse(pieces, 0, 2)


def _row_letters(table: jax.Array) -> str:
    """Only the columns of a matrix may be split."""
    return "w" if table.ndim == 2 else string.ascii_uppercase[: table.ndim - 1]


def _replicas(layout: Layout) -> Axes:
    """The mesh axes that split the batch, and along which the table is copied."""
    return tuple(axis for axis in layout["e"] if axis not in layout["n"])


def _owners(layout: Layout) -> Axes:
    """The mesh axes that split both the batch and the table."""
    return layout["n"] if layout["e"] else ()


def _exchange_moves_less(layout: Layout, entries: int, bags: int, width: int) -> bool:
    """Compare the numbers that a device receives by each route, for its `entries` and `bags`."""
    if not _owners(layout):
        return False
    by_gather = lax.axis_size(layout["n"]) * (2 * entries + bags * width)
    return bool(exchange.SLACK * entries * (1 + width) < by_gather)


def _start(axes: Axes, length: int) -> jax.Array | int:
    """Where this device's block of `length` starts, in a dimension that `axes` split."""
    return lax.axis_index(axes).astype(int) * length if axes else 0


def _within(ids: jax.Array, height: int) -> jax.Array:
    """`ids`, with -1 for those that are out of range."""
    ids = ids.astype(int)
    return jnp.where((ids >= 0) & (ids < height), ids, -1).astype(index_dtype(height))


def _own(ids: jax.Array, axes: Axes, height: int) -> jax.Array:
    """`ids` as rows of this device's block, or -1 for those that lie elsewhere."""
    return _within(ids.astype(int) - _start(axes, height), height)


def _block(a: CSR, runs: Axes, owners: Axes) -> CSR:
    """A run of the entries of `a`, on a block of its columns. Other columns become -1."""
    width = -(-a.shape[1] // (lax.axis_size(owners) if owners else 1))
    indptr = jnp.clip(a.indptr - _start(runs, a.capacity), 0, a.capacity)
    columns = _own(_within(a.indices, a.shape[1]), owners, width) if owners else a.indices
    return CSR(a.data, columns, indptr.astype(index_dtype(a.capacity)), (a.shape[0], width))


def _owned_entries(a: CSR, runs: Axes, owners: Axes) -> CSR:
    """`_block`, without the entries of other columns."""
    block = _block(a, runs, owners)
    return select.keep_entries(block, block.indices >= 0, block.capacity)[0] if owners else block


def _summed(x: jax.Array, axes: Axes, *, scattered: bool = False) -> jax.Array:
    """The sum of `x` over devices. With `scattered`, each gets only its own rows of that."""
    if not axes:
        return x
    wide = for_sums(x)
    total = lax.psum_scatter(wide, axes, tiled=True) if scattered else lax.psum(wide, axes)
    return jnp.asarray(total, x.dtype)


def take_rows(whole: Callable[..., jax.Array], table: jax.Array, ids: jax.Array) -> Any:
    """The rule of `table[ids]`."""
    row = _row_letters(table)

    def local(layout: Layout, block: Any, pieces: Any) -> list[jax.Array]:
        ids = jnp.clip(pieces.ravel().astype(int), 0, len(table) - 1)
        if _owners(layout):
            found = exchange.routes(ids, layout["n"], len(block)).fetch(block)
        else:
            rows = _own(ids, layout["n"], len(block))
            is_own = lax.expand_dims(rows >= 0, range(1, block.ndim))
            found = whole(block, jnp.maximum(rows, 0))
            found = _summed(jnp.where(is_own, found, jnp.zeros_like(found)), layout["n"])
        return [found.reshape(*pieces.shape, *block.shape[1:])]

    operands = (table, "n" + row), (*_in_pieces(table, ids.ravel()), "ei")
    (found,) = partitioned(local, operands, ["ei" + row], "nwe", **_TABLE_AND_BATCH)  # type: ignore[arg-type]
    return found.reshape(*ids.shape, *table.shape[1:])


def _bag_entries(
    layout: Layout, ids: jax.Array, indptr: jax.Array, height: int
) -> tuple[split_bags.Spans, jax.Array]:
    """Where this device's entries lie, and their ids, with -1 for those that count for nothing."""
    spans = split_bags.Spans(indptr, len(ids), layout["e"])
    return spans, jnp.where(spans.is_held(), _within(ids, height), -1)


def matmul(whole: Callable[..., jax.Array], a: CSR, b: jax.Array, *, transpose: bool) -> Any:
    """The rule of a product. Each row of `a` is a bag of the rows of the table `b`."""
    if transpose:
        return _transposed_matmul(whole, a, b)
    data, indices, bags = _in_pieces(b, a.data, a.indices, a.indptr[1:])

    def local(layout: Layout, block: Any, data: Any, indices: Any, indptr: Any) -> list[jax.Array]:
        pieces, width = len(data), block.shape[1]
        data, indices = _joined(data), _joined(indices)
        if _exchange_moves_less(layout, len(data), pieces * bags.shape[1], width):
            spans, ids = _bag_entries(layout, indices, indptr, len(b))
            rows = exchange.routes(ids, layout["n"], len(block)).fetch(block)
            pooled = spans.pooled(for_sums(rows) * jnp.where(ids < 0, 0, data)[:, None])
        else:
            run = CSR(*exchange.gathered((data, indices), _owners(layout)), indptr, a.shape)
            own = _owned_entries(run, _replicas(layout), layout["n"])
            product = whole(own, block, transpose=False)
            pooled = _summed(product, layout["e"] or layout["n"], scattered=bool(layout["e"]))
        return [pooled.astype(b.dtype).reshape(pieces, bags.shape[1], width)]

    operands = (b, "nw"), (data, "ei"), (indices, "ei"), (a.indptr, "p")
    return _joined(partitioned(local, operands, ["ejw"], "nwe", **_TABLE_AND_BATCH)[0])


def _transposed_matmul(whole: Callable[..., jax.Array], a: CSR, b: jax.Array) -> Any:
    """The result is split like a table. Every device gets all of `b`."""

    def local(layout: Layout, data: Any, indices: Any, indptr: Any, b: Any) -> list[jax.Array]:
        own = _owned_entries(CSR(data, indices, indptr, a.shape), layout["e"], layout["n"])
        return [_summed(whole(own, b, transpose=True), layout["e"])]

    operands = (a.data, "e"), (a.indices, "e"), (a.indptr, "p"), (b, "mw")
    return partitioned(local, operands, ["nw"], "nwe", uneven="n")[0]


def sampled_matmul(
    whole: Callable[..., jax.Array], pattern: CSR, left: jax.Array, right: jax.Array
) -> Any:
    """The rule of a sampled product, in which `right` is the table. It takes the gather route."""

    def local(layout: Layout, indices: Any, indptr: Any, left: Any, right: Any) -> list[jax.Array]:
        run = CSR(jnp.zeros(indices.shape, left.dtype), indices, indptr, pattern.shape)
        block = _block(run, layout["e"], layout["n"])
        values = whole(replace(block, indices=jnp.maximum(block.indices, 0)), left, right)
        return [_summed(jnp.where(block.indices >= 0, values, 0), layout["n"] + layout["w"])]

    operands = (pattern.indices, "e"), (pattern.indptr, "p"), (left, "mw"), (right, "nw")
    return partitioned(local, operands, ["e"], "nwe", uneven="n")[0]


class _SplitTerms:
    """The terms of a gradient, as operands that the compiler splits like the batch."""

    def __init__(self, terms: RowTerms, *tables: jax.Array) -> None:
        values, ids = _in_pieces(tables, terms.values, terms.ids)
        weights = None if terms.weights is None else terms.weights.reshape(ids.shape)
        parts, self._structure = jax.tree.flatten((values, ids, terms.indptr, weights))
        letters = [
            "ejw",
            "ei",
            *["p"] * (terms.indptr is not None),
            *["ei"] * (weights is not None),
        ]
        self.operands, self._height = list(zip(parts, letters, strict=True)), terms.shape[0]

    def deliver[T](
        self,
        layout: Layout,
        blocks: Sequence[jax.Array],
        rows: int,
        dtype: Any,
        receive: Callable[[RowTerms, T], T],
        state: T,
    ) -> T:
        """Fold `receive` over the terms of this device's own `rows`, by the route that moves less.

        All the terms of a row arrive in one call. They are added up in `dtype` on the way.
        """

        def received(ids: Any, values: Any, state: T, indptr: Any = None, weights: Any = None) -> T:
            return receive(RowTerms(values, ids, indptr, weights, (rows, values.shape[1])), state)

        values, ids, indptr, weights = jax.tree.unflatten(self._structure, blocks)
        values, ids, weights = jax.tree.map(_joined, (values, _within(ids, self._height), weights))
        if not _exchange_moves_less(layout, len(ids), *values.shape):
            values, ids, weights = exchange.gathered((values, ids, weights), layout["e"])
            return received(_own(ids, layout["n"], rows), values, state, indptr, weights)
        if indptr is not None:
            spans, ids = _bag_entries(layout, ids, indptr, self._height)
            values = spans.spread(values)
        values = values.astype(dtype)
        if weights is not None:
            values *= weights.astype(dtype)[:, None]
        routes = exchange.routes(ids, layout["n"], rows)
        return routes.send(values, received, state, _replicas(layout))


def update(
    whole: Callable[..., Any],
    tables: tuple[jax.Array, ...],
    hyper: jax.Array,
    grad: RowSparse | RowTerms,
    *,
    rule: Any,
) -> Any:
    """The rule of a lazy update from `grad`, a matrix. It takes the route that the lookup took."""
    terms = _SplitTerms(as_terms(grad), tables[0])

    def local(layout: Layout, hyper: Any, *blocks: Any) -> Any:
        def applied(arrived: RowTerms, own: Any) -> Any:
            return whole(own, hyper, arrived, rule=rule)

        own, parts = blocks[: len(tables)], blocks[len(tables) :]
        return terms.deliver(layout, parts, len(own[0]), hyper.dtype, applied, own)

    # A rule that takes the mean of a row needs all of it, as do rows that are not vectors.
    weight = "n" + _row_letters(tables[0])
    splittable = "nwe" if weight == "nw" and not rule.row_mean else "ne"
    letters = [weight, *["no" if rule.row_mean else weight] * rule.states]
    operands = [(hyper, "h"), *zip(tables, letters, strict=True), *terms.operands]
    return partitioned(local, operands, letters, splittable, **_TABLE_AND_BATCH)


def sum_of_squares(whole: Callable[..., jax.Array], grad: RowTerms) -> Any:
    """The rule of a matrix gradient's squared norm. The batch's devices share out the rows."""
    terms = _SplitTerms(grad)

    def local(layout: Layout, *parts: Any) -> list[jax.Array]:
        def added(arrived: RowTerms, total: jax.Array) -> jax.Array:
            return total + whole(arrived)

        axes, zero = layout["e"], jnp.zeros(1, np.float64)
        rows = -(-grad.shape[0] // (lax.axis_size(axes) if axes else 1))
        total = terms.deliver(layout | {"n": axes}, parts, rows, grad.values.dtype, added, zero)
        return [_summed(total, axes)]

    return partitioned(local, terms.operands, ["t"], "e")[0][0]
