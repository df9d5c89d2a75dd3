"""Rewriting sums and dot products of looked-up rows as CSR products.

XLA would write out every row that is looked up, and then a gradient for each of them. Instead,
`w[ids].sum(axis=1)` becomes a product of a CSR matrix and the table, and
`(w[ids] * x[:, None]).sum(axis=2)` a sampled product. On the way to the sum, rows may be scaled and
masked, each as a whole, and added to other rows of the same table.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnd._base import jaxprs, unstable
from jnd._base.jaxprs import Jaxpr
from jnd._base.unstable import JaxprEqn
from jnd._checks.lifting import must_run
from jnd_kernels.dtypes import index_dtype
from jnd_kernels.precision import full_precision
from jnd_sparse import lookups, products, rows
from jnd_sparse.formats import CSR

# A product adds its terms one by one, so longer sums are more exact in XLA's tree.
_LONGEST_SUM = 1024
# XLA fuses the dot products of narrower rows with their lookup.
_NARROWEST_DOT = 8
_ELEMENTWISE = frozenset(
    {"convert_element_type", "select_n", "add", "sub", "mul", "div", "max", "min"}
    | {"and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge"}
)


def with_bags_as_products(jaxpr: Jaxpr) -> Jaxpr:
    """An equivalent jaxpr."""
    return _rewritten(jaxpr) or jaxpr


@jaxprs.cached
def _rewritten(jaxpr: Jaxpr) -> Jaxpr | None:
    if not any(map(_is_lookup, jaxpr.eqns)):
        return None
    flat = _retraced(jaxpr, _opening)
    rewriter = _Rewriter(flat)
    rewritten = _retraced(flat, rewriter.equation)
    return _retraced(rewritten, unstable.bind) if rewriter.has_products else None


def _is_lookup(eqn: JaxprEqn) -> bool:
    """On a mesh, a lookup stays one, so that its traffic is the same on every kind of axis."""
    return eqn.primitive is lookups.take_rows_p and jaxprs.result_type(eqn).sharding.mesh.empty


def _retraced(jaxpr: Jaxpr, rule: jaxprs.Rule) -> Jaxpr:
    """`jaxpr` as `rule` runs it, without the equations that nothing comes of."""
    live = _live_equations(jaxpr)
    types = [x.aval for x in jaxpr.invars]
    return jaxprs.trace(lambda args: jaxprs.evaluate(jaxpr, args, rule, live), types)[0]


def _live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    return jaxprs.live_equations(jaxpr, keep=must_run)


def _opening(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
    """Open the calls that only select, as `jnp.where` does."""
    is_call = eqn.primitive.name in jaxprs.CALLS
    if is_call and all(
        x.primitive.name in (*_ELEMENTWISE, "broadcast_in_dim") for x in jaxprs.inner(eqn).eqns
    ):
        return jaxprs.evaluate(jaxprs.inner(eqn), inputs)
    return unstable.bind(eqn, inputs)


@dataclass(frozen=True)
class _Bags:
    """`((table[ids] * weights).sum(axis=0) * factor).transpose(order)`, not computed.

    The first axis of `ids` and `weights` runs over lookups that were added up. An id of -1 gives a
    row of zeros. Unlike the weights, `factor` varies within a row.
    """

    table: jax.Array
    ids: jax.Array
    weights: jax.Array
    factor: jax.Array | None = None
    order: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape before any transposition."""
        return *self.ids.shape[1:], *self.table.shape[1:]

    @property
    def row_axes(self) -> range:
        """The axes within a row."""
        return range(self.ids.ndim - 1, len(self.shape))

    def by_row(self, x: Any) -> jax.Array:
        """One element for each row of `x`, which broadcasts to `shape`."""
        array = jnp.asarray(x)
        return array[(..., *[0] * len(self.row_axes))] if array.ndim else array

    def times(self, x: jax.Array, *, is_by_row: bool) -> _Bags | None:
        """The product with `x`."""
        if is_by_row:
            return replace(self, weights=self.weights * self.by_row(x))
        return replace(self, factor=x) if self.factor is None else None

    def sum(self, axes: Sequence[int]) -> jax.Array | None:
        """The sum over `axes` as a product, if that is the better way to it."""
        if self.factor is None:
            return self._pooled(axes)
        return self._dots(self.factor, axes) if set(self.row_axes) <= set(axes) else None

    def _matrix(self, inner: Sequence[int]) -> tuple[CSR, list[int]]:
        """A matrix whose rows run over the `inner` axes, and its order of the axes of `ids`."""
        own = [0, *(axis + 1 for axis in inner)]
        order = [axis for axis in range(self.ids.ndim) if axis not in own] + own
        length = math.prod(self.ids.shape[axis] for axis in own)
        count = self.ids.size // length
        indptr = jnp.arange(count + 1, dtype=index_dtype(self.ids.size)) * length
        data, ids = (x.transpose(order).ravel() for x in (self.weights, self.ids))
        return CSR(data, ids, indptr, (count, len(self.table))), order

    def _pooled(self, axes: Sequence[int]) -> jax.Array | None:
        inner = [axis for axis in axes if axis not in self.row_axes]
        matrix, _ = self._matrix(inner)
        if not 1 < matrix.capacity // matrix.shape[0] <= _LONGEST_SUM:
            return None
        shape = [1 if axis in inner else size for axis, size in enumerate(self.shape)]
        return products.matmul(matrix, rows.as_matrix(self.table)).reshape(shape).sum(tuple(axes))

    def _dots(self, factor: jax.Array, axes: Sequence[int]) -> jax.Array | None:
        count, row = self.row_axes.start, self.table.shape[1:]
        matrix, order = self._matrix([axis for axis in range(count) if factor.shape[axis] == 1])
        length, width = matrix.capacity // matrix.shape[0], math.prod(row)
        if width < _NARROWEST_DOT or max(length, width) > _LONGEST_SUM:
            return None
        left = jnp.broadcast_to(factor, (*factor.shape[:count], *row)).reshape(-1, width)
        dots = products.sampled_matmul(matrix, left, rows.as_matrix(self.table))
        dots = jnp.where(matrix.indices >= 0, dots * matrix.data, 0)
        dots = dots.reshape([self.ids.shape[axis] for axis in order]).transpose(np.argsort(order))
        return dots.sum((0, *(axis + 1 for axis in axes if axis < count)))


class _Rewriter:
    """Runs each equation, and notes beside its result the `_Bags` that this equals, if any.

    A sum that is taken from those notes leaves the lookups that led to it unused.
    """

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.has_products = False
        self._jaxpr = jaxpr
        self._bags: dict[Any, _Bags] = {}
        operands = [atom for eqn in _live_equations(jaxpr) for atom in eqn.invars]
        self._uses = collections.Counter(jaxprs.variables([*operands, *jaxpr.outvars]))

    def equation(self, eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
        """The results of `eqn`."""
        with full_precision():
            found = self._followed(eqn, inputs)
        if isinstance(found, jax.Array):
            self.has_products = True
            return [found]
        # Rows that have another use are written out anyway.
        if found and self._uses[eqn.outvars[0]] == 1:
            self._bags[eqn.outvars[0]] = found
        return unstable.bind(eqn, inputs)

    def _held(self, atom: Any) -> _Bags | None:
        return None if isinstance(atom, unstable.Literal) else self._bags.get(atom)

    def _followed(self, eqn: JaxprEqn, inputs: list[Any]) -> _Bags | jax.Array | None:
        if _is_lookup(eqn):
            return _looked_up(*inputs)
        if not (rule := _RULES.get(eqn.primitive.name)):
            return None
        held = [(i, bags) for i, atom in enumerate(eqn.invars) if (bags := self._held(atom))]
        # A product of two lookups is linear in only one, and the larger saves more.
        for operand, bags in sorted(held, key=lambda pair: -pair[1].ids.size):
            takes_order = rule is _Rewriter._contracted or not bags.order
            if takes_order and jaxprs.result_type(eqn).dtype == bags.table.dtype:
                found: _Bags | jax.Array | None = rule(self, eqn, operand, bags, inputs)
                if found is not None:
                    return found
        return None

    def _is_by_row(self, atom: Any, bags: _Bags) -> bool:
        return _is_constant_along(self._jaxpr, atom, set(bags.row_axes))

    # The rules. `bags` is the operand at position `operand`. Each gives None if it cannot go on.

    def _negated(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        return replace(bags, weights=-bags.weights)

    def _multiplied(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        other = 1 - operand
        if jaxprs.result_type(eqn).shape != bags.shape:
            return None
        return bags.times(inputs[other], is_by_row=self._is_by_row(eqn.invars[other], bags))

    def _divided(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        keeps_shape = jaxprs.result_type(eqn).shape == bags.shape
        if operand == 0 and keeps_shape and self._is_by_row(eqn.invars[1], bags):
            return replace(bags, weights=bags.weights / bags.by_row(inputs[1]))
        return None

    def _masked(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        is_mask = len(inputs) == 3 and _is_zero(self._jaxpr, eqn.invars[3 - operand])
        if is_mask and self._is_by_row(eqn.invars[0], bags):
            return replace(bags, ids=jnp.where(bags.by_row(inputs[0]) == operand - 1, bags.ids, -1))
        return None

    def _added(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        left, right = map(self._held, eqn.invars)
        if not (left and right and left.table is right.table and left.shape == right.shape):
            return None
        if any(x.factor is not None or x.order for x in (left, right)):
            return None
        weights = -right.weights if eqn.primitive.name == "sub" else right.weights
        ids = jnp.concatenate([left.ids, right.ids])
        return _Bags(left.table, ids, jnp.concatenate([left.weights, weights]))

    def _reshaped(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        shape = jaxprs.result_type(eqn).shape
        count = max(len(shape) - len(bags.row_axes), 0)
        keeps_rows = shape[count:] == bags.table.shape[1:] and not jaxprs.reorders(eqn)
        if not keeps_rows or math.prod(shape) != inputs[0].size or bags.factor is not None:
            return None
        ids, weights = (x.reshape(len(x), *shape[:count]) for x in (bags.ids, bags.weights))
        return _Bags(bags.table, ids, weights)

    def _transposed(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        return replace(bags, order=tuple(eqn.params["permutation"]))

    def _summed(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        return bags.sum(eqn.params["axes"])

    def _contracted(self, eqn: JaxprEqn, operand: int, bags: _Bags, inputs: list[Any]) -> Any:
        """If the other operand has no axes of its own, a `dot_general` is a product and a sum."""
        order, other = bags.order or range(len(bags.shape)), jnp.asarray(inputs[1 - operand])
        summed, batch = ([order[i] for i in x[operand]] for x in eqn.params["dimension_numbers"])
        theirs = [i for x in eqn.params["dimension_numbers"] for i in x[1 - operand]]
        shape = [size if axis in summed + batch else 1 for axis, size in enumerate(bags.shape)]
        if other.size != math.prod(shape) or other.dtype != bags.table.dtype:
            return None
        sources = [theirs[i] for i in np.argsort(summed + batch)]
        other = jnp.moveaxis(other, sources, range(len(sources))).reshape(shape)
        product = bags.times(other, is_by_row=all(shape[axis] == 1 for axis in bags.row_axes))
        if not product or (total := product.sum(summed)) is None:
            return None
        kept = batch + [axis for axis in order if axis not in summed + batch]
        return total.transpose(np.argsort(np.argsort(kept))).reshape(jaxprs.result_type(eqn).shape)


_RULES: dict[str, Callable[..., Any]] = {
    "neg": _Rewriter._negated,
    "mul": _Rewriter._multiplied,
    "div": _Rewriter._divided,
    "select_n": _Rewriter._masked,
    **dict.fromkeys(("add", "sub"), _Rewriter._added),
    **dict.fromkeys(("reshape", "squeeze", "broadcast_in_dim"), _Rewriter._reshaped),
    "transpose": _Rewriter._transposed,
    "reduce_sum": _Rewriter._summed,
    "dot_general": _Rewriter._contracted,
}


def _looked_up(table: jax.Array, ids: jax.Array) -> _Bags | None:
    if not jnp.issubdtype(table.dtype, jnp.floating):
        return None
    ids = lookups.clipped(ids, len(table))[None]
    return _Bags(table, ids, jnp.ones(ids.shape, table.dtype))


def _is_constant_along(jaxpr: Jaxpr, atom: Any, axes: set[int]) -> bool:
    axes = {axis for axis in axes if axis < atom.aval.ndim and atom.aval.shape[axis] > 1}
    if not axes:
        return True
    if isinstance(atom, unstable.Literal) or (eqn := jaxprs.makers(jaxpr).get(atom)) is None:
        return False
    if eqn.primitive.name == "broadcast_in_dim":
        axes = {i for i, axis in enumerate(eqn.params["broadcast_dimensions"]) if axis in axes}
    elif eqn.primitive.name not in _ELEMENTWISE:
        return False
    return all(_is_constant_along(jaxpr, operand, axes) for operand in eqn.invars)


def _is_zero(jaxpr: Jaxpr, atom: Any) -> bool:
    if isinstance(atom, unstable.Literal):
        return not np.any(atom.val)
    eqn = jaxprs.makers(jaxpr).get(atom)
    is_copy = eqn and eqn.primitive.name in ("broadcast_in_dim", "convert_element_type")
    return bool(is_copy) and _is_zero(jaxpr, eqn.invars[0])  # type: ignore[union-attr]
