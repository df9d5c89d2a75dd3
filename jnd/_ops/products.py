"""Products of dense arrays."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd._base.core import ArrayLike, StorageType, wrap
from jnd._base.errors import ShapeError
from jnd._base.shapes import at_least_1d, require_arrays, require_min_rank, require_rank
from jnd._checks.dtypes import is_float, promote, widened
from jnd._dispatch.operator import operator
from jnd._ops.storage import stored_as
from jnd_kernels.dense.linear import times
from jnd_kernels.dtypes import sum_dtype

if TYPE_CHECKING:
    from jnd._array.ndarray import NDArray


def _factors(*arrays: ArrayLike) -> list[jax.Array]:
    """Arrays in one type. Products of small integers would wrap at once, so they become int32."""
    factors = promote(*arrays)
    if not is_float(factors[0].dtype) and factors[0].dtype.itemsize < 4:
        return [x.astype(np.int32) for x in factors]
    return factors


def _contract(x: jax.Array, y: jax.Array, axes: tuple[int, int], batch_rank: int = 0) -> jax.Array:
    batch = tuple(range(batch_rank))
    sums = sum_dtype(x.dtype)
    if x.dtype == np.float32 and (x.ndim, y.ndim, axes[0]) == (2, 1, 1):
        # At full precision, XLA would multiply a matrix by a vector on one thread.
        return (x * y).sum(1)
    if not batch_rank and (y.ndim, axes[0]) == (2, x.ndim - 1):
        return times(x, y, transpose=axes[1] == 1).astype(x.dtype)
    dimensions = (((axes[0],), (axes[1],)), (batch, batch))
    return lax.dot_general(x, y, dimensions, preferred_element_type=sums).astype(x.dtype)


def summed_axes(
    lhs: tuple[int, ...],
    rhs: tuple[int, ...],
    transpose_a: bool,
    transpose_b: bool,
    batch_rank: int = 0,
    names: tuple[str, str] = ("lhs", "rhs"),
) -> tuple[int, int]:
    """The axis that a product sums over in each of two shapes. Their sizes must match."""

    def axes(flip_a: bool, flip_b: bool) -> tuple[int, int]:
        return batch_rank if flip_a else len(lhs) - 1, len(rhs) - 1 if flip_b else batch_rank

    def match(flip_a: bool, flip_b: bool) -> bool:
        a, b = axes(flip_a, flip_b)
        return lhs[a] == rhs[b]

    a, b = axes(transpose_a, transpose_b)
    if lhs[a] == rhs[b]:
        return a, b
    hint = ""
    if match(transpose_a, not transpose_b):
        hint = f" Did you mean transpose_b={not transpose_b}?"
    elif match(not transpose_a, transpose_b):
        hint = f" Did you mean transpose_a={not transpose_a}?"
    raise ShapeError(
        f"{names[0]} {lhs} has {lhs[a]} {'rows' if transpose_a else 'columns'} but "
        f"{names[1]} {rhs} has {rhs[b]} {'columns' if transpose_b else 'rows'}.{hint}"
    )


def require_same_batch(**matrices: jax.Array) -> None:
    """The named arrays are stacks of matrices, with the same leading axes."""
    for name, x in matrices.items():
        require_min_rank(x, name, 2)
    if len({x.shape[:-2] for x in matrices.values()}) > 1:
        named = " and ".join(f"{name} {x.shape}" for name, x in matrices.items())
        raise ShapeError(f"{named} must agree on all axes but the two of each matrix.")


def batched_product(
    x: jax.Array, y: jax.Array, transpose_a: bool, transpose_b: bool, names: tuple[str, str]
) -> jax.Array:
    """The products of the matrices on the last two axes of two arrays of one type."""
    require_same_batch(**{names[0]: x, names[1]: y})
    axes = summed_axes(x.shape, y.shape, transpose_a, transpose_b, x.ndim - 2, names)
    return _contract(x, y, axes, x.ndim - 2)


@operator
def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: StorageType | None = None,
) -> NDArray:
    """Sum products over the last axis of `lhs` and the first of `rhs`.

    For matrices that is the matrix product. With a CSR `lhs`, the time follows its stored entries.
    Integers of 8 and 16 bits give int32.

    Args:
        lhs: An array of shape `(..., k)`.
        rhs: An array of shape `(k, ...)`.
        transpose_a: Sum over the first axis of `lhs` instead.
        transpose_b: Sum over the last axis of `rhs` instead.
        forward_stype: The storage type of the result: "default", "csr" or "row_sparse". By default
            it follows from the operands: a transposed CSR `lhs` gives "row_sparse".

    Returns:
        An array with the other axes of `lhs`, then those of `rhs`. Two vectors give shape `(1,)`.

    Example:
        >>> jnd.dot(jnd.array([[1, 2], [3, 4]]), jnd.array([1, 1])).tolist()
        [3.0, 7.0]
    """
    x, y = _factors(lhs, rhs)
    require_min_rank(x, "lhs", 1)
    require_min_rank(y, "rhs", 1)
    product = _contract(x, y, summed_axes(x.shape, y.shape, transpose_a, transpose_b))
    return stored_as(at_least_1d(product), forward_stype or "default")


@operator
def batch_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    transpose_a: bool = False,
    transpose_b: bool = False,
    forward_stype: StorageType | None = None,
) -> NDArray:
    """Multiply the matrices on the last two axes of two arrays.

    Args:
        lhs: An array of shape `(..., m, k)`.
        rhs: An array of shape `(..., k, n)`, with the same leading axes. They do not broadcast.
        transpose_a: Transpose each matrix of `lhs` first.
        transpose_b: Transpose each matrix of `rhs` first.
        forward_stype: The storage type of the result, which by default is dense.

    Returns:
        An array of shape `(..., m, n)`.

    Example:
        >>> jnd.batch_dot(jnd.ones((8, 2, 3)), jnd.ones((8, 5, 3)), transpose_b=True).shape
        (8, 2, 5)
    """
    x, y = _factors(lhs, rhs)
    product = batched_product(x, y, transpose_a, transpose_b, ("lhs", "rhs"))
    return stored_as(product, forward_stype or "default")


@operator
def khatri_rao(*args: ArrayLike, num_args: int | None = None) -> NDArray:
    """The Kronecker product of matrices, column by column.

    Args:
        *args: One or more matrices with the same number of columns.
        num_args: Their number. It may be left out.

    Returns:
        A matrix with those columns, whose number of rows is the product of theirs.
    """
    require_arrays(args, num_args)
    matrices = _factors(*args)
    for i, x in enumerate(matrices):
        require_rank(x, f"args[{i}]", 2)
        if x.shape[1] != matrices[0].shape[1]:
            raise ShapeError(
                f"args[0] {matrices[0].shape} and args[{i}] {x.shape} must have the same "
                "number of columns."
            )

    def pair(x: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.reshape(x[:, None] * y, (len(x) * len(y), x.shape[1]))

    return wrap(functools.reduce(pair, map(widened, matrices)).astype(matrices[0].dtype))
