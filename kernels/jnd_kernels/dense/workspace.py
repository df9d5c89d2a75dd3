"""Huge pages for the temporaries of a program on a CPU.

XLA gets them from `malloc` as one block, in every call. glibc maps a block of over 32 MiB afresh
each time. Any kernel with a large result asks for huge pages for it, but a program may have none.
"""

import sys

import jax
import numpy as np

from jnd_kernels.dense import fences
from jnd_kernels.native import dispatch

MIN_BYTES = 32 << 20


def _unchanged(results: list[jax.Array]) -> list[jax.Array]:
    return results


def _is_linux(results: list[jax.Array]) -> bool:
    return sys.platform == "linux" and any(x.size for x in results)


@dispatch.replaces(_unchanged, when=_is_linux, any_type=True)
def with_huge_pages(results: list[jax.Array]) -> list[jax.Array]:
    """The results of a program on one device, which now asks for huge pages as it starts."""
    byte, kernel = jax.ShapeDtypeStruct((), np.uint8), "jnd_kernels.dense.workspace_kernel:advise"
    (temporary,) = dispatch.call(kernel, [byte])
    # XLA would drop the call if nothing waited for it. And it would put the temporary in the
    # memory of a result, unless both are in use at once.
    least = min((x for x in results if x.size), key=lambda x: x.size)
    waited, _ = fences.native(least, temporary, after=[x for x in results if x is not least])
    return [waited if x is least else x for x in results]
