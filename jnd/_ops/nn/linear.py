"""The fully connected layer, and the products of multi-head attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jnd._base.core import ArrayLike, wrap
from jnd._base.docstrings import inherits_args
from jnd._base.errors import ShapeError
from jnd._base.shapes import require_at_least, require_min_rank, require_rank, require_shape
from jnd._checks.dtypes import floating, widened
from jnd._dispatch.operator import operator
from jnd._ops.nn.inputs import along, as_rows, common_floats, optional_input
from jnd_kernels.dense.linear import times

if TYPE_CHECKING:
    from jnd._array.ndarray import NDArray


def product(subscripts: str, x: jax.Array, y: jax.Array) -> jax.Array:
    """An `einsum` whose sums and result have at least float32's precision."""
    return jnp.einsum(subscripts, x, y, preferred_element_type=widened(x).dtype)


@operator
def FullyConnected(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> NDArray:
    """Compute `data @ weight.T + bias`.

    Args:
        data: The input, `(batch, ...)`. It may be a CSR array, which is not made dense.
        weight: The matrix, `(num_hidden, features)`. It may be row-sparse.
        bias: One value for each output, `(num_hidden,)`. It is needed unless `no_bias` is True.
        num_hidden: The number of outputs. By default it is read from `weight`.
        no_bias: Whether there is no `bias`.
        flatten: Whether all axes of `data` but the first are its features. If False, only the last
            axis is.

    Returns:
        A dense array `(batch, num_hidden)`, or without `flatten`, `(*data.shape[:-1], num_hidden)`.

    Examples:
        >>> x, weight = jnd.array([[1, 2]]), jnd.array([[1, 1], [1, -1]])
        >>> jnd.FullyConnected(x, weight, jnd.array([10, 20])).tolist()
        [[13.0, 19.0]]
    """
    x, w = common_floats(data, weight)
    require_min_rank(x, "data", 1)
    require_rank(w, "weight", 2)
    rows = as_rows(x) if flatten else x
    units = w.shape[0] if num_hidden is None else num_hidden
    reason = f"for num_hidden={units} and data {x.shape} with flatten={flatten}"
    require_shape(w, "weight", (units, rows.shape[-1]), reason)
    y = times(rows, w, transpose=True)
    if (b := optional_input(bias, "bias", not no_bias, "no_bias=False")) is not None:
        # A row-sparse bias is a column.
        y += along(b[:, 0] if b.shape == (units, 1) else b, "bias", y, y.ndim - 1)
    return wrap(y.astype(x.dtype))


def _over_sqrt_width(x: jax.Array) -> jax.Array:
    return x / math.sqrt(x.shape[-1])


@operator(namespace="contrib")
def div_sqrt_dim(data: ArrayLike) -> NDArray:
    """Divide `data` by the square root of the size of its last axis, as attention does.

    Args:
        data: An array with at least one axis.

    Returns:
        An array of the shape of `data`.
    """
    x = floating(data)
    require_min_rank(x, "data", 1)
    return wrap(_over_sqrt_width(x))


def _projections(x: jax.Array, name: str, heads: int, parts: int) -> tuple[jax.Array, ...]:
    """The `parts` interleaved in `x`, each of shape (length, batch, heads, width)."""
    require_rank(x, name, 3)
    require_at_least(1, heads=heads)
    length, batch, size = x.shape
    if size % (heads * parts) or not size:
        raise ShapeError(
            f"{name} has shape {x.shape}, but its last axis must be a positive multiple of "
            f"{heads * parts}: {parts} for each of {heads} heads."
        )
    return jnp.unstack(x.reshape(length, batch, heads, parts, size // (heads * parts)), axis=3)


def _scores(queries: jax.Array, keys: jax.Array) -> NDArray:
    length, batch, heads, _ = queries.shape
    scores = product("qbhd,kbhd->bhqk", _over_sqrt_width(queries), keys)
    return wrap(scores.reshape(batch * heads, length, len(keys)).astype(queries.dtype))


def _attended(values: jax.Array, attention: jax.Array, queries: int) -> NDArray:
    length, batch, heads, width = values.shape
    shape = (batch * heads, queries, length)
    require_shape(attention, "attention", shape, "(batch * heads, queries, keys)")
    mixed = product("bhqk,kbhd->qbhd", attention.reshape(batch, heads, queries, length), values)
    return wrap(mixed.reshape(queries, batch, heads * width).astype(values.dtype))


@operator(namespace="contrib")
def interleaved_matmul_selfatt_qk(queries_keys_values: ArrayLike, heads: int) -> NDArray:
    """Compute the scores of multi-head self-attention, `query . key / sqrt(width)`.

    Args:
        queries_keys_values: The projections, `(length, batch, heads * 3 * width)`. The last axis
            holds the query, key and value of the first head, then those of the next.
        heads: The number of attention heads.

    Returns:
        The scores before softmax, `(batch * heads, length, length)`, with a row for each query.
    """
    queries, keys, _ = _projections(floating(queries_keys_values), "queries_keys_values", heads, 3)
    return _scores(queries, keys)


@inherits_args(interleaved_matmul_selfatt_qk)
@operator(namespace="contrib")
def interleaved_matmul_selfatt_valatt(
    queries_keys_values: ArrayLike, attention: ArrayLike, heads: int
) -> NDArray:
    """Compute the output of multi-head self-attention: the weighted sums of the values.

    Args:
        attention: The weights, `(batch * heads, length, length)`, with a row for each query.

    Returns:
        An array `(length, batch, heads * width)`.
    """
    x, weights = common_floats(queries_keys_values, attention)
    return _attended(_projections(x, "queries_keys_values", heads, 3)[2], weights, len(x))


@operator(namespace="contrib")
def interleaved_matmul_encdec_qk(queries: ArrayLike, keys_values: ArrayLike, heads: int) -> NDArray:
    """Compute the scores of multi-head cross-attention, `query . key / sqrt(width)`.

    Args:
        queries: The decoder's projections, `(query_length, batch, heads * width)`.
        keys_values: The encoder's projections, `(key_length, batch, heads * 2 * width)`. The last
            axis holds the key and value of the first head, then those of the next.
        heads: The number of attention heads.

    Returns:
        The scores before softmax, `(batch * heads, query_length, key_length)`.
    """
    x, memory = common_floats(queries, keys_values)
    (split,) = _projections(x, "queries", heads, 1)
    keys, _ = _projections(memory, "keys_values", heads, 2)
    shape = (len(memory), x.shape[1], 2 * x.shape[2])
    require_shape(memory, "keys_values", shape, f"to match queries {x.shape}")
    return _scores(split, keys)


@inherits_args(interleaved_matmul_encdec_qk)
@operator(namespace="contrib")
def interleaved_matmul_encdec_valatt(
    keys_values: ArrayLike, attention: ArrayLike, heads: int
) -> NDArray:
    """Compute the output of multi-head cross-attention: the weighted sums of the values.

    Args:
        attention: The weights, `(batch * heads, query_length, key_length)`.

    Returns:
        An array `(query_length, batch, heads * width)`.
    """
    memory, weights = common_floats(keys_values, attention)
    require_rank(weights, "attention", 3)
    return _attended(_projections(memory, "keys_values", heads, 2)[1], weights, weights.shape[1])
