"""Products and row updates on a table that is split over devices.

The table stays where it is, and the batch comes to it. Each device runs the ordinary kernel on the
entries that name its own rows. With automatic mesh axes only the compiler knows how an array is
split, so these are rules for its partitioner.
"""

import functools
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_sparse import choice, meshes, select
from jnd_sparse.formats import CSR, RowSparse, RowTerms, index_dtype, sum_dtype
from jnd_sparse.meshes import Axes
from jnd_sparse.primitives import custom_partitioning

F = TypeVar("F", bound=Callable[..., Any])
# The mesh axes that split each named dimension.
Layout = dict[str, Axes]


def splitting(whole: F, rule: Callable[..., Any]) -> F:
    """`whole`, which on several devices is compiled as `rule(whole, *args, **options)`."""
    by_rule = functools.wraps(rule)(functools.partial(rule, whole))
    either = choice.either(by_rule, whole, lambda target: target.is_split)

    def choose(*args: Any, **options: Any) -> Any:
        return (either if meshes.mesh_of(args) else whole)(*args, **options)

    return cast(F, choose)


def _found_axes(x: Any, dimension: int, mesh: Any) -> Axes:
    """The mesh axes that the compiler has split a dimension of `x` over, outermost first."""
    blocks = x.sharding.devices_indices_map((mesh.size,) * x.ndim)
    starts = np.vectorize(lambda device: blocks[device][dimension].start or 0)(mesh.devices)
    steps = {
        axis: np.moveaxis(starts, i, -1).flat[1]
        for i, axis in enumerate(mesh.axis_names)
        if mesh.shape[axis] > 1
    }
    return tuple(sorted((axis for axis in steps if steps[axis]), key=lambda axis: -steps[axis]))


def _partitioned(
    local: Callable[..., Sequence[jax.Array]],
    operands: Sequence[tuple[jax.Array, str]],
    outputs: Sequence[str],
    splittable: str,
) -> Any:
    """Run `local(layout, *blocks)` on each device.

    Each operand and result comes with a letter for each dimension, as in `einsum`. Those in
    `splittable` stay split as they are in the first array that has them, and where two want one
    mesh axis, the earlier letter gets it. All other dimensions are whole on every device.
    """
    inputs = [letters for _, letters in operands]

    def partition(mesh: Any, given: Any, wanted: Any) -> Any:
        arrays = list(zip((*given, *wanted), (*inputs, *outputs), strict=True))
        layout: Layout = {}
        for letter in splittable:
            x, at = next((x, letters.index(letter)) for x, letters in arrays if letter in letters)
            taken = sum(layout.values(), ())
            axes = tuple(axis for axis in _found_axes(x, at, mesh) if axis not in taken)
            layout[letter] = () if x.shape[at] % meshes.count(mesh, axes) else axes

        def shardings(side: Sequence[str]) -> tuple[Any, ...]:
            specs = (jax.P(*(layout.get(letter) or None for letter in word)) for word in side)
            return tuple(jax.NamedSharding(mesh, spec) for spec in specs)

        def on_device(*blocks: jax.Array) -> tuple[jax.Array, ...]:
            # The mesh of a `jax.set_mesh` around the call must not reach one device's code.
            with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
                return tuple(local(layout, *blocks))

        return mesh, on_device, shardings(outputs), shardings(inputs)

    function = custom_partitioning(lambda *xs: tuple(local(dict.fromkeys(splittable, ()), *xs)))
    rule = " -> ".join(", ".join(map(" ".join, side)) for side in (inputs, outputs))
    function.def_partition(partition, decode_shardings=False, sharding_rule=rule)
    return function(*(x for x, _ in operands))


def _start(axes: Axes, length: int) -> jax.Array | int:
    """Where this device's block of `length` starts, in a dimension that `axes` split."""
    return lax.axis_index(axes).astype(int) * length if axes else 0


def _own(ids: jax.Array, axes: Axes, height: int) -> jax.Array:
    """`ids` as rows of this device's block, or -1 for those that lie elsewhere."""
    rows = ids.astype(int) - _start(axes, height)
    return jnp.where((rows >= 0) & (rows < height), rows, -1).astype(index_dtype(height))


def _block(layout: Layout, data: Any, indices: Any, indptr: Any, width: int) -> CSR:
    """This device's run of the entries, on `width` columns of its own. Others become -1."""
    capacity = len(indices)
    indptr = jnp.clip(indptr - _start(layout["e"], capacity), 0, capacity)
    columns = _own(indices, layout["n"], width) if layout["n"] else indices
    return CSR(data, columns, indptr.astype(index_dtype(capacity)), (len(indptr) - 1, width))


def _summed(x: jax.Array, axes: Axes) -> jax.Array:
    if not axes:
        return x
    total: jax.Array = lax.psum(x.astype(sum_dtype(x.dtype)), axes)
    return total.astype(x.dtype)


def matmul(whole: Callable[..., jax.Array], a: CSR, b: jax.Array, *, transpose: bool) -> Any:
    """The rule of a product. Its traffic is the entries, and one row for each row of `a`."""

    def local(layout: Layout, data: Any, indices: Any, indptr: Any, b: Any) -> list[jax.Array]:
        width = a.shape[1] // (lax.axis_size(layout["n"]) if layout["n"] else 1)
        block = _block(layout, data, indices, indptr, width)
        if layout["n"]:
            block, _ = select.keep_entries(block, block.indices >= 0, block.capacity)
        product = whole(block, b, transpose=transpose)
        return [_summed(product, layout["e"] + (() if transpose else layout["n"]))]

    read, written = ("mw", "nw") if transpose else ("nw", "mw")
    operands = (a.data, "e"), (a.indices, "e"), (a.indptr, "p"), (b, read)
    return _partitioned(local, operands, [written], "nwe")[0]


def sampled_matmul(
    whole: Callable[..., jax.Array], pattern: CSR, left: jax.Array, right: jax.Array
) -> Any:
    """The rule of a sampled product, in which `right` is the table."""

    def local(layout: Layout, indices: Any, indptr: Any, left: Any, right: Any) -> list[jax.Array]:
        block = _block(layout, jnp.zeros(indices.shape, left.dtype), indices, indptr, len(right))
        values = whole(replace(block, indices=jnp.maximum(block.indices, 0)), left, right)
        return [_summed(jnp.where(block.indices >= 0, values, 0), layout["n"] + layout["w"])]

    operands = (pattern.indices, "e"), (pattern.indptr, "p"), (left, "mw"), (right, "nw")
    return _partitioned(local, operands, ["e"], "nwe")[0]


def update(
    whole: Callable[..., Any],
    tables: tuple[jax.Array, ...],
    hyper: jax.Array,
    grad: RowSparse | RowTerms,
    *,
    rule: Any,
) -> Any:
    """The rule of a lazy update. Every device gets all of `grad`, a matrix, and sends nothing."""
    if isinstance(grad, RowSparse):
        grad = RowTerms(grad.data, grad.live_indices(-1), None, None, grad.shape)
    parts, structure = jax.tree.flatten(grad)

    def local(layout: Layout, hyper: Any, *blocks: Any) -> Any:
        own, terms = blocks[: len(tables)], jax.tree.unflatten(structure, blocks[len(tables) :])
        ids = _own(terms.ids, layout["n"], len(own[0]))
        shape = len(own[0]), terms.values.shape[1]
        return whole(own, hyper, replace(terms, ids=ids, shape=shape), rule=rule)

    # A rule that takes the mean of a row needs all of it, as do rows that are not vectors.
    by_columns = tables[0].ndim == 2 and not rule.row_mean
    weight = "nw" if by_columns else "n" + string.ascii_uppercase[: tables[0].ndim - 1]
    letters = [weight, *["no" if rule.row_mean else weight] * rule.states]
    named = zip(tables, letters, strict=True)
    operands = [(hyper, "h"), *named, *zip(parts, ("mw", "a", "b", "c"), strict=False)]
    return _partitioned(local, operands, letters, "nw" if by_columns else "n")


def row_by_row(whole: Callable[..., jax.Array], x: jax.Array, **options: Any) -> Any:
    """The rule of a function from each row of a matrix to a row. It needs no traffic."""
    return _partitioned(lambda _, x: [whole(x, **options)], [(x, "nw")], ["nk"], "n")[0]
