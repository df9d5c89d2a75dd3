"""Native forms of a 3 x 3 convolution with stride 1, which need 4/9 of the multiplications.

Rounding errors are about as large as in the direct sum, relative to the largest terms of a window.
The twins are with the layer that calls them.
"""

from __future__ import annotations

import math

import jax
import numpy as np

from jnd_kernels.dense import epilogues
from jnd_kernels.dense.channelwise import inputs_read
from jnd_kernels.dense.windows import Sizes, Slide, Window, counts
from jnd_kernels.native import dispatch

_KERNELS = "jnd_kernels.dense.winograd_kernel"
# With fewer channels or outputs, the transforms cost more than they save.
MIN_CHANNELS, MIN_POSITIONS = 32, 128


def suits(window: Window, data: Sizes, weight: Sizes, dtype: np.dtype[np.generic]) -> bool:
    """Whether the kernels can do a layer, and pay."""
    sizes = counts(window, data)
    return (
        [(slide.kernel, slide.stride, slide.dilate) for slide in window] == [(3, 1, 1)] * 2
        and dtype == np.float32
        and weight[1] == data[-1]
        and min(weight[:2]) >= MIN_CHANNELS
        and min(*sizes, *data[1:-1]) > 1
        and data[0] * math.prod(sizes) >= MIN_POSITIONS
    )


def _tables(margins: list[int], data: Sizes, result: Sizes) -> tuple[jax.Array, jax.Array]:
    """The inputs and the outputs of each patch, for data with `margins` of zeros before it."""
    evens = [size + size % 2 for size in result[1:-1]]
    reading = [
        Slide(4, 2, before=margin, after=even + 2 - margin - size)
        for margin, even, size in zip(margins, evens, data[1:-1], strict=True)
    ]
    writing = [Slide(2, 2, after=size % 2) for size in result[1:-1]]
    return inputs_read(reading, data), inputs_read(writing, result)


def correlate(
    x: jax.Array,
    w: jax.Array,
    window: Window,
    shape: Sizes,
    *,
    backward: bool = False,
    epilogue: epilogues.Epilogue | None = None,
) -> jax.Array:
    """The convolution, or `backward` its transpose, whose result has `shape`."""
    margins = [2 - slide.before if backward else slide.before for slide in window]
    finishing = epilogues.operands(epilogue, shape, x.dtype)
    operands = x, w, *_tables(margins, x.shape, shape), int(backward), finishing
    result = jax.ShapeDtypeStruct(shape, x.dtype)
    found: jax.Array = dispatch.call(f"{_KERNELS}:correlate", [result], *operands)[0]
    return found


def weight_gradient(x: jax.Array, y: jax.Array, window: Window) -> jax.Array:
    """The gradient for the cotangent `y`, as (tap, channel, filter)."""
    tables = _tables([slide.before for slide in window], x.shape, y.shape)
    result = jax.ShapeDtypeStruct((9, x.shape[-1], y.shape[-1]), x.dtype)
    found: jax.Array = dispatch.call(f"{_KERNELS}:weight_gradient", [result], x, y, *tables)[0]
    return found
