"""Large products with a matrix, on the kernel of a 1 x 1 convolution.

On a CPU, XLA's own product slows by a quarter once the summed axis is long, and it first copies a
factor that it needs transposed.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jnd_kernels.dense.convolution import Layer, convolve, deconvolve, weight_gradient
from jnd_kernels.dense.windows import Slide
from jnd_kernels.dtypes import sum_dtype
from jnd_kernels.meshes import mesh_of

# Below these, XLA is as fast, and needs no kernel to be compiled.
MIN_NATIVE_WORK, _MIN_SIDE = 1 << 28, 128


def _layer(x: jax.Array, other: jax.Array, weight: tuple[int, ...]) -> Layer | None:
    """The convolution with that weight over the rows of `x`, if it pays."""
    sides = math.prod(x.shape[:-1]), *weight
    is_large = min(sides) >= _MIN_SIDE and math.prod(sides) >= MIN_NATIVE_WORK
    if not (is_large and x.dtype == other.dtype == np.float32) or mesh_of(x, other):
        return None
    return Layer((Slide(1),), (*_stacked(x).shape[:-1], weight[1]), (*weight, 1))


def _stacked(x: jax.Array) -> jax.Array:
    return x.reshape(-1, *x.shape[-2:])


def times(x: jax.Array, w: jax.Array, *, transpose: bool = False) -> jax.Array:
    """`x @ w` or `x @ w.T`, for a matrix `w`. Sums and result have at least float32's precision."""
    if layer := _layer(x, w, w.shape):
        y = (convolve if transpose else deconvolve)(_stacked(x), w[..., np.newaxis], layer)
        return y.reshape(*x.shape[:-1], -1)
    return jnp.tensordot(x, w, (-1, int(transpose)), preferred_element_type=sum_dtype(x.dtype))


def outer_sum(y: jax.Array, x: jax.Array) -> jax.Array:
    """The sum of the outer products of the rows of `y` and `x`: a weight's gradient."""
    if layer := _layer(x, y, (y.shape[-1], x.shape[-1])):
        return weight_gradient(_stacked(x), _stacked(y), layer=layer)[..., 0]
    return jnp.tensordot(y, x, [tuple(range(x.ndim - 1))] * 2)
