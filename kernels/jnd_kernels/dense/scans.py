"""Running sums along an axis. Floats are added up in float64 at every size."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd_kernels.meshes import mesh_of
from jnd_kernels.native import dispatch
from jnd_kernels.pullback import with_pullback

# From this size on, XLA's own scan is so slow that a faster one is worth compiling.
MIN_NATIVE_SIZE = 1 << 16


def _scanned(x: jax.Array, axis: int) -> jax.Array:
    by_halves = functools.partial(lax.associative_scan, jnp.add)
    sums: jax.Array = (lax.cumsum if x.size < MIN_NATIVE_SIZE else by_halves)(x, axis=axis)
    return sums


def _portable_running_sums(x: jax.Array, *, axis: int) -> jax.Array:
    wide = x.astype(np.float64) if jnp.issubdtype(x.dtype, jnp.floating) else x
    return _scanned(wide, axis).astype(x.dtype)


def _suits_kernel(x: jax.Array, *, axis: int) -> bool:
    return x.size >= MIN_NATIVE_SIZE and x.dtype in dispatch.FLOATS and not mesh_of(x)


@dispatch.replaces(_portable_running_sums, when=_suits_kernel)
def _native_running_sums(x: jax.Array, *, axis: int) -> jax.Array:
    stack = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    result = jax.ShapeDtypeStruct(stack.shape, x.dtype)
    (sums,) = dispatch.call("jnd_kernels.dense.scans_kernel:running_sums", [result], stack)
    return jnp.reshape(sums, x.shape)


def running_sums(x: jax.Array, axis: int) -> jax.Array:
    """The sum of each element and those before it along `axis`, which must not be negative."""
    forward = functools.partial(_native_running_sums, axis=axis)

    def pullback(cotangent: jax.Array, _: jax.Array) -> list[jax.Array]:
        if x.size < MIN_NATIVE_SIZE:  # For these, JAX 0.11's compiler can abort on the form below.
            return [lax.cumsum(cotangent, axis, reverse=True)]
        return [jnp.flip(forward(jnp.flip(cotangent, axis)), axis)]

    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return with_pullback(forward, pullback, x) if is_float else forward(x)
