"""Python's operators where they mean what they mean in NumPy, and not what MXNet's do."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jnd._base.core import ArrayLike, Axes, Operand, unwrap, wrap
from jnd._base.errors import ArgumentError, DTypeError, ShapeError
from jnd._base.shapes import at_least_1d, broadcast_shape
from jnd._checks.dtypes import common_dtype, converted, floating, is_float, is_weak, promote
from jnd._checks.values import require
from jnd._dispatch.operator import internal_operator
from jnd._ops.arithmetic import Formula, calculated, compare, nonzero_divisor, operands, raised
from jnd._ops.reductions import reduce
from jnd_kernels.dense.linear import times

if TYPE_CHECKING:
    from jnd._array.ndarray import NDArray


def _bitwise(formula: Formula, lhs: Operand, rhs: Operand) -> NDArray:
    dtype = common_dtype(lhs, rhs)
    if is_float(dtype):
        raise DTypeError(f"it needs bool or integers, not {dtype}. Compare first, as in x != 0.")
    x, y = converted(lhs, dtype, "lhs"), converted(rhs, dtype, "rhs")
    broadcast_shape(lhs=x.shape, rhs=y.shape)
    return wrap(formula(x, y))


def _shifted(formula: Formula, lhs: Operand, rhs: Operand) -> NDArray:
    x, y = operands(lhs, rhs)
    if is_float(x.dtype):
        raise DTypeError(f'it needs integers, not {x.dtype}. Convert them with astype("int64").')
    if y.dtype.kind == "i":
        y = require(y >= 0, y, ArgumentError, "y$at is $value, but a shift cannot be negative.")
    return wrap(formula(x, y))


@internal_operator("x / y")
def true_divide(lhs: Operand, rhs: Operand) -> NDArray:
    """The quotient, as floats."""
    return calculated(jnp.divide, *(x if is_weak(x) else floating(x) for x in (lhs, rhs)))


@internal_operator("x // y")
def floor_divide(lhs: Operand, rhs: Operand) -> NDArray:
    """The quotient, rounded down."""
    x, y = operands(lhs, rhs)
    return wrap(jnp.where(y == 0, x / y, x // y) if is_float(x.dtype) else x // nonzero_divisor(y))


@internal_operator("x % y")
def remainder(lhs: Operand, rhs: Operand) -> NDArray:
    """The remainder, with the sign of `rhs`."""
    x, y = operands(lhs, rhs)
    return wrap(x % nonzero_divisor(y))


@internal_operator("x ** y")
def power(lhs: Operand, rhs: Operand) -> NDArray:
    """The power. Integers have no negative ones."""
    _, y = operands(lhs, rhs)
    if y.dtype.kind == "i":
        message = "y$at is $value, but integers have no negative powers. Convert them to floats."
        rhs = require(y >= 0, y, ArgumentError, message)
    return wrap(raised(lhs, rhs))


@internal_operator("~x")
def invert(data: ArrayLike) -> NDArray:
    """Every bit flipped."""
    return _bitwise(lambda x, _: ~x, data, data)


@internal_operator("x == y")
def equal(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs == rhs`."""
    return wrap(compare(jnp.equal, lhs, rhs))


@internal_operator("x != y")
def not_equal(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs != rhs`."""
    return wrap(compare(jnp.not_equal, lhs, rhs))


@internal_operator("x > y")
def greater(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs > rhs`."""
    return wrap(compare(jnp.greater, lhs, rhs))


@internal_operator("x >= y")
def greater_equal(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs >= rhs`."""
    return wrap(compare(jnp.greater_equal, lhs, rhs))


@internal_operator("x < y")
def less(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs < rhs`."""
    return wrap(compare(jnp.less, lhs, rhs))


@internal_operator("x <= y")
def less_equal(lhs: Operand, rhs: Operand) -> NDArray:
    """A mask of where `lhs <= rhs`."""
    return wrap(compare(jnp.less_equal, lhs, rhs))


@internal_operator("x & y")
def bitwise_and(lhs: Operand, rhs: Operand) -> NDArray:
    """Bitwise and, which combines masks."""
    return _bitwise(jnp.bitwise_and, lhs, rhs)


@internal_operator("x | y")
def bitwise_or(lhs: Operand, rhs: Operand) -> NDArray:
    """Bitwise or, which combines masks."""
    return _bitwise(jnp.bitwise_or, lhs, rhs)


@internal_operator("x ^ y")
def bitwise_xor(lhs: Operand, rhs: Operand) -> NDArray:
    """Bitwise xor, which combines masks."""
    return _bitwise(jnp.bitwise_xor, lhs, rhs)


@internal_operator("x << y")
def left_shift(lhs: Operand, rhs: Operand) -> NDArray:
    """The bits moved up. Those that leave the type are lost."""
    return _shifted(jnp.left_shift, lhs, rhs)


@internal_operator("x >> y")
def right_shift(lhs: Operand, rhs: Operand) -> NDArray:
    """The bits moved down. A signed integer keeps its sign."""
    return _shifted(jnp.right_shift, lhs, rhs)


@internal_operator("all")
def all(data: ArrayLike, axis: Axes = None, keepdims: bool = False) -> NDArray:
    """A mask of where every element along `axis` is nonzero."""
    return reduce(jnp.all, unwrap(data), axis, keepdims)


@internal_operator("any")
def any(data: ArrayLike, axis: Axes = None, keepdims: bool = False) -> NDArray:
    """A mask of where some element along `axis` is nonzero."""
    return reduce(jnp.any, unwrap(data), axis, keepdims)


@internal_operator("x @ y")
def matmul(lhs: ArrayLike, rhs: ArrayLike) -> NDArray:
    """The matrix product, with leading axes broadcast."""
    x, y = promote(lhs, rhs)
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[-min(y.ndim, 2)]:
        raise ShapeError(f"the columns of lhs {x.shape} do not match the rows of rhs {y.shape}.")
    broadcast_shape(lhs=x.shape[:-2], rhs=y.shape[:-2])
    return wrap(at_least_1d(times(x, y) if y.ndim == 2 and y.dtype == np.float32 else x @ y))
