"""Huge pages for the temporaries of a program on a CPU.

XLA gets them from `malloc` as one block, in every call. glibc maps a block of over 32 MiB afresh
each time, and the faults on its small pages can outlast the arithmetic.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from jnd_kernels.native import dispatch

MIN_BYTES = 32 << 20


def _nothing(results: list[jax.Array]) -> jax.Array:
    return jnp.zeros((), np.uint8)


@dispatch.replaces(_nothing, when=lambda _: sys.platform == "linux", any_type=True)
def use_huge_pages(results: list[jax.Array]) -> jax.Array:
    """Ask for huge pages, as a program on one device starts. It must return this byte too."""
    byte, kernels = jax.ShapeDtypeStruct((), np.uint8), "jnd_kernels.dense.workspace_kernel"
    (temporary,) = dispatch.call(f"{kernels}:advise", [byte], MIN_BYTES)
    # XLA would put a temporary in the memory of a result, unless both are in use at once.
    done: jax.Array = dispatch.call(f"{kernels}:finish", [byte], after=[temporary, *results])[0]
    return done
