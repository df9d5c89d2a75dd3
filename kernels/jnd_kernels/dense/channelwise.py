"""Native forms of the windows that treat each channel apart: depthwise filters and max pooling.

The kernels follow a table of positions that all samples share. So they serve any rank, stride and
dilation, and need no padded copy of the data. Their twins are with the layers that call them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jnd_kernels.dense.windows import Sizes, Slide, Window, counts, kernel_size
from jnd_kernels.meshes import mesh_of
from jnd_kernels.native import dispatch

MIN_NATIVE_SIZE = 1 << 15


def _table(window: Window, rows: Sizes, sizes: Sizes, find: Callable[..., jax.Array]) -> jax.Array:
    """For a grid of `rows` and each kernel element, a flat place in a grid of `sizes`, or -1.

    Along each axis, `find(slide, row, reach)` gives the place, or a negative number for none.
    """
    grids = jnp.indices((*rows, *(slide.kernel for slide in window)), np.int32, sparse=True)
    flat, exists = jnp.zeros((), np.int32), jnp.ones((), bool)
    for slide, size, row, element in zip(window, sizes, grids, grids[len(rows) :], strict=False):
        place = find(slide, row, element * slide.dilate - slide.before)
        flat, exists = flat * size + place, exists & (place >= 0) & (place < size)
    return jnp.where(exists, flat, -1).reshape(math.prod(rows), kernel_size(window))


def inputs_read(window: Window, shape: Sizes) -> jax.Array:
    """For each output of a sample and each kernel element, the input that is read, or -1."""

    def find(slide: Slide, output: jax.Array, reach: jax.Array) -> jax.Array:
        return output * slide.stride + reach

    return _table(window, counts(window, shape), shape[1:-1], find)


def outputs_reached(window: Window, shape: Sizes) -> jax.Array:
    """For each input of a sample and each kernel element, the output that reads it, or -1."""

    def find(slide: Slide, place: jax.Array, reach: jax.Array) -> jax.Array:
        output, rest = divmod(place - reach, slide.stride)
        return jnp.where(rest == 0, output, -1)

    return _table(window, shape[1:-1], counts(window, shape), find)


def suits_kernels(window: Window, shape: Sizes, *arrays: jax.Array) -> bool:
    """Whether the kernels pay, and can address data of `shape`."""
    extent = math.prod(s.padded(n) + s.span for s, n in zip(window, shape[1:], strict=False))
    return (
        math.prod(shape) >= MIN_NATIVE_SIZE
        and kernel_size(window) <= shape[0] * shape[-1]  # A table is no larger than the data.
        and extent < 2**31
        and dispatch.are_filled_floats(*arrays)
        and not mesh_of(arrays)
    )


def run(kernel: str, shape: Sizes, table: jax.Array, *arrays: Any) -> jax.Array:
    """The result, of `shape`, of a function in `channelwise_kernel`."""
    name = f"jnd_kernels.dense.channelwise_kernel:{kernel}"
    result = jax.ShapeDtypeStruct(shape, arrays[0].dtype)
    found: jax.Array = dispatch.call(name, [result], table, *arrays)[0]
    return found
