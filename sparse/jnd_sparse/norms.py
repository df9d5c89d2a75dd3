"""The squared norm of a gradient, in float64, so that an exploding one does not overflow."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnd_kernels import meshes, partitioning
from jnd_kernels.dtypes import sum_dtype
from jnd_kernels.native import dispatch
from jnd_sparse import products, rows, shards
from jnd_sparse.entries import buffer
from jnd_sparse.formats import CSR, RowSparse, RowTerms


def sum_of_squares(x: jax.Array | RowSparse | RowTerms) -> jax.Array:
    """The sum of the squares of all elements. The terms of a row are added up first."""
    if isinstance(x, RowTerms):
        values = rows.as_matrix(x.values).astype(sum_dtype(x.values.dtype))
        matrix = replace(x, values=values, shape=(x.shape[0], values.shape[1]))
        is_filled = values.size and x.ids.size and x.shape[0]
        return (_split_terms_squares if is_filled else _terms_squares)(matrix)
    values = x.live_data() if isinstance(x, RowSparse) else x
    return jnp.square(values.astype(np.float64)).sum()


def _terms_squares(x: RowTerms) -> jax.Array:
    if rows.suits_bitmap(x):
        return sum_of_squares(rows.sum_terms(x))
    # An update groups the same terms, and XLA does that only once.
    groups = rows.group(x, x.values.dtype)
    return _product_squares(groups.matrix, groups.count, x.values)


_split_terms_squares = partitioning.splitting(_terms_squares, shards.sum_of_squares)


def _portable_product_squares(matrix: CSR, count: jax.Array, values: jax.Array) -> jax.Array:
    return sum_of_squares(products.matmul(matrix, values))


def _suits_kernel(matrix: CSR, count: jax.Array, values: jax.Array) -> bool:
    is_filled = math.prod(matrix.shape) and dispatch.are_filled_floats(matrix.data, values)
    return bool(is_filled and not meshes.mesh_of(matrix, values))


@dispatch.replaces(_portable_product_squares, when=_suits_kernel)
def _product_squares(matrix: CSR, count: jax.Array, values: jax.Array) -> Any:
    """`sum_of_squares(matrix @ values)`, for a matrix whose rows from `count` on are empty."""
    operands = (matrix.data, matrix.indices, matrix.indptr), count, values
    return dispatch.call("jnd_sparse.cpu.norms:product_squares", [buffer(np.float64)], *operands)[0]
