"""Making XLA finish reading an array before it changes that array in place.

XLA copies an array for an in-place write unless it can tell that all reads come first. On a CPU,
JAX 0.11 tells that from the flow of data alone, and removes optimization barriers too early.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from jnd_kernels import meshes
from jnd_kernels.native import dispatch


def _barrier(first: jax.Array, second: jax.Array) -> Any:
    return lax.optimization_barrier((first, second))


def native(first: jax.Array, second: jax.Array, after: Sequence[jax.Array] = ()) -> Any:
    """The form of `together` for a CPU, which can wait for more arrays."""
    same = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (first, second)]
    kernel, plain = "jnd_kernels.dense.fences_kernel:nothing", [first, second, *same]
    aliases = {0: 0, 1: 1}
    return dispatch.call(kernel, same, first, second, aliases=aliases, plain=plain, after=after)


@dispatch.replaces(_barrier, when=lambda *arrays: not meshes.mesh_of(arrays), any_type=True)
def together(first: jax.Array, second: jax.Array) -> Any:
    """The two arrays themselves, but neither before both have been computed."""
    return native(first, second)
