"""Means and variances that do not cancel, and the normalization that is built on them.

XLA stores a copy of the data for each sum. So the sums over all axes but the last, which batch
normalization takes, run on a native kernel. So does layer normalization along the last axis.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_kernels.dense.centering import relative_to
from jnd_kernels.meshes import mesh_of
from jnd_kernels.native import dispatch
from jnd_kernels.precision import full_precision
from jnd_kernels.pullback import with_pullback

type Axes = tuple[int, ...]

MIN_NATIVE_SIZE = 1 << 15
_ROW_KERNELS = "jnd_kernels.dense.row_norms_kernel"
# These need some vectors in a row, and add it up in float32.
_ROW_WIDTHS = range(32, 1 << 15)


class Moments(NamedTuple):
    """A mean in two parts, and the biased variance. The reduced axes have size 1.

    Sums are taken relative to `origin`, an element of the data. So their rounding error follows the
    spread of the data and not its size, and constant data gives exact zeros.
    """

    origin: jax.Array
    offset: jax.Array
    variance: jax.Array

    @property
    def mean(self) -> jax.Array:
        """The mean, rounded to one number."""
        return self.origin + self.offset

    def centered(self, x: jax.Array) -> jax.Array:
        """`x` less the mean."""
        return relative_to(x, self.origin) - self.offset


def _first(x: jax.Array, axes: Axes) -> jax.Array:
    return lax.stop_gradient(x[tuple(slice(1 if i in axes else None) for i in range(x.ndim))])


def portable_moments(x: jax.Array, axes: Axes, devices: tuple[Any, ...] = ()) -> Moments:
    """The moments over `axes`, and inside `shard_map` over the mesh axes `devices` too."""

    def average(values: jax.Array) -> jax.Array:
        local = values.mean(axes, keepdims=True)
        return lax.pmean(local, devices) if devices else local

    origin = average(_first(x, axes))
    shifted = relative_to(x, origin)
    offset = average(shifted)
    return Moments(origin, offset, average(jnp.square(shifted - offset)))


def _is_large(arrays: Any) -> bool:
    x = arrays[0]
    return x.size >= MIN_NATIVE_SIZE and x.dtype == np.float32 and not mesh_of(arrays)


def _suits_kernel(*arrays: Any, axes: Axes) -> bool:
    is_by_channel = bool(axes) and axes == tuple(range(arrays[0].ndim - 1))
    return is_by_channel and _is_large(arrays)


def _channel_sums(u: jax.Array, u0: jax.Array, v: jax.Array, v0: jax.Array) -> Any:
    """For each channel, the sums of `u - u0` and of `(u - u0) * (v - v0)`, in float64."""
    results = [jax.ShapeDtypeStruct(v0.shape, np.float64)] * 2
    return dispatch.call("jnd_kernels.dense.moments_kernel:channel_sums", results, u, u0, v, v0)


def _local_moments(x: jax.Array, *, axes: Axes) -> Moments:
    return portable_moments(x, axes)


@dispatch.replaces(_local_moments, when=_suits_kernel)
def _native_moments(x: jax.Array, *, axes: Axes) -> Moments:
    origin, count = _first(x, axes), x.size // x.shape[-1]
    offset, square = (total / count for total in _channel_sums(x, origin, x, origin))
    # With `origin` in the data, this loses a factor of `count` at most, which float64 can spare.
    variance = jnp.maximum(square - offset**2, 0)
    return Moments(origin, offset.astype(x.dtype), variance.astype(x.dtype))


def _stored[T](statistics: T) -> T:
    """Keep XLA from computing these again for each element of the data that they meet."""
    stored: T = lax.optimization_barrier(statistics)
    return stored


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def moments(x: jax.Array, axes: Axes) -> Moments:
    """The moments of `x` over `axes`."""
    return _stored(_native_moments(x, axes=axes))


@moments.defjvp
@full_precision()
def _moments_jvp(axes: Axes, primals: Any, tangents: Any) -> tuple[Moments, Moments]:
    portable = functools.partial(portable_moments, axes=axes)
    return moments(*primals, axes), jax.jvp(portable, primals, tangents)[1]


def _portable_gradient_sums(dy: jax.Array, x: jax.Array, found: Moments, *, axes: Axes) -> Any:
    return dy.sum(axes, keepdims=True), (dy * found.centered(x)).sum(axes, keepdims=True)


@dispatch.replaces(_portable_gradient_sums, when=_suits_kernel)
def _gradient_sums(dy: jax.Array, x: jax.Array, found: Moments, *, axes: Axes) -> Any:
    plain, weighted = _channel_sums(dy, jnp.zeros_like(found.origin), x, found.origin)
    return plain.astype(x.dtype), (weighted - found.offset * plain).astype(x.dtype)


def inverse_std(variance: jax.Array, eps: float) -> jax.Array:
    """`1 / sqrt(variance + eps)`. The derivative of `rsqrt` underflows for a large variance."""
    return 1 / jnp.sqrt(variance + eps)


def _normalized(
    x: jax.Array, gamma: jax.Array, beta: jax.Array, *, over: Axes, eps: float
) -> jax.Array:
    found = moments(x, over)
    return found.centered(x) * inverse_std(found.variance, eps) * gamma + beta


def _gradients(
    dy: jax.Array, x: jax.Array, gamma: jax.Array, *, axis: int, over: Axes, eps: float
) -> list[jax.Array]:
    found = moments(x, over)
    scale = inverse_std(found.variance, eps)
    # All three gradients start from sums over the normalized axes on which gamma is constant.
    d_beta, d_gamma = _gradient_sums(dy, x, found, axes=tuple(i for i in over if i != axis))
    d_gamma *= scale
    through_mean, through_variance = (
        (sums * gamma).sum(over, keepdims=True) / math.prod(x.shape[i] for i in over)
        for sums in (d_beta, d_gamma)
    )
    shift, slope = _stored((through_mean, scale * through_variance))
    dx = (dy * gamma - shift - found.centered(x) * slope) * scale
    others = tuple(i for i in range(x.ndim) if i != axis)
    return [dx, d_gamma.sum(others, keepdims=True), d_beta.sum(others, keepdims=True)]


def _suits_row_kernels(*arrays: jax.Array, over: Axes, **_: Any) -> bool:
    x, factor = arrays[0], arrays[-1]
    is_by_row = over == (x.ndim - 1,) and factor.size == factor.shape[-1] == x.shape[-1]
    return is_by_row and x.shape[-1] in _ROW_WIDTHS and _is_large(arrays)


@dispatch.replaces(_normalized, when=_suits_row_kernels)
def _normalized_rows(
    x: jax.Array, gamma: jax.Array, beta: jax.Array, *, over: Axes, eps: float
) -> jax.Array:
    operands = x, gamma, beta, jnp.full(1, eps, x.dtype)
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    y: jax.Array = dispatch.call(f"{_ROW_KERNELS}:normalize", [result], *operands)[0]
    return y


@dispatch.replaces(_gradients, when=_suits_row_kernels)
def _row_gradients(
    dy: jax.Array, x: jax.Array, gamma: jax.Array, *, axis: int, over: Axes, eps: float
) -> list[jax.Array]:
    operands = dy, x, gamma, jnp.full(1, eps, x.dtype)
    results = [jax.ShapeDtypeStruct(shape, x.dtype) for shape in (x.shape, (2, *gamma.shape))]
    dx, factors = dispatch.call(f"{_ROW_KERNELS}:gradients", results, *operands)
    return [dx, *factors]


def standardized(
    x: jax.Array, gamma: jax.Array, beta: jax.Array, axis: int, over: Axes, eps: float
) -> jax.Array:
    """`x` normalized `over` some axes, times `gamma` plus `beta`, which lie along `axis`."""

    def pullback(dy: jax.Array, x: jax.Array, gamma: jax.Array, _: jax.Array) -> list[jax.Array]:
        return _row_gradients(dy, x, gamma, axis=axis, over=over, eps=eps)

    forward = functools.partial(_normalized_rows, over=over, eps=eps)
    return with_pullback(forward, pullback, x, gamma, beta)
