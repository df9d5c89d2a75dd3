"""Cropping, enlarging and resizing feature maps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd._base.core import ArrayLike, Shape, unwrap, wrap
from jnd._base.errors import ArgumentError, BoundsError, ShapeError
from jnd._base.memory import require_room
from jnd._base.shapes import require_arrays, require_at_least
from jnd._checks.dtypes import floating, promote, widened
from jnd._dispatch.operator import operator
from jnd._ops.arithmetic import add_n
from jnd._ops.nn.convolution import Deconvolution
from jnd._ops.nn.inputs import optional_input
from jnd._ops.nn.window_arguments import per_axis
from jnd._ops.vision import resampling
from jnd._ops.vision.inputs import MAPS, finite_numbers, laid_out, plane_size, real

if TYPE_CHECKING:
    from jnd._array.ndarray import NDArray

ResizeMode = Literal[
    "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
]


def cut_out(x: jax.Array, axis: int, start: tuple[int, ...], size: tuple[int, ...]) -> jax.Array:
    """A rectangle of `x`, whose height is at `axis` and whose width follows it."""
    for i, lines in enumerate(("rows", "columns")):
        stop, held = start[i] + size[i], x.shape[axis + i]
        if start[i] < 0 or stop > held:
            raise BoundsError(f"the crop needs {lines} {start[i]}:{stop}, but data has {held}.")
        x = lax.slice_in_dim(x, start[i], stop, axis=axis + i)
    return x


@operator
def Crop(
    *data: ArrayLike,
    offset: Shape = (0, 0),
    h_w: Shape = (0, 0),
    center_crop: bool = False,
    num_args: int | None = None,
) -> NDArray:
    """Cut feature maps to a given height and width, or to those of other maps.

    Args:
        *data: The maps to cut, `(batch, channels, height, width)`. A second array of four axes may
            follow, whose height and width the result gets.
        offset: The first row and column, `(y, x)`.
        h_w: The new height and width, if there is no second array.
        center_crop: Whether to cut out the middle, and ignore `offset`.
        num_args: If given, it must be the number of arrays.

    Returns:
        An array `(batch, channels, new_height, new_width)`.
    """
    require_arrays(data, num_args)
    if len(data) > 2:
        raise ArgumentError(f"there are {len(data)} arrays, but it takes 1 or 2.")
    x, *like = (laid_out(unwrap(array), f"data[{i}]", *MAPS) for i, array in enumerate(data))
    size = like[0].shape[2:] if like else plane_size(h_w, "h_w")
    start = per_axis(offset, "offset", 2, 0)
    if center_crop:
        start = tuple(max(old - new, 0) // 2 for old, new in zip(x.shape[2:], size, strict=True))
    return wrap(cut_out(x, 2, start, size))


def _repeated(x: jax.Array, name: str, batch: int, height: int, width: int) -> jax.Array:
    _, channels, rows, columns = laid_out(x, name, batch, *MAPS[1:]).shape
    times = height // rows if rows else width // max(columns, 1)
    if (rows * times, columns * times) != (height, width):
        raise ShapeError(
            f"{name} has shape {x.shape}, which no whole scale brings to {height} x {width}."
        )
    require_room((max(batch, 1), max(channels, 1), max(height, 1), max(width, 1)), x.dtype)
    return jnp.repeat(jnp.repeat(x, times, axis=3), times, axis=2)


@operator
def UpSampling(
    *data: ArrayLike,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    workspace: int = 512,
    num_args: int | None = None,
) -> NDArray:
    """Enlarge the height and width of feature maps by a whole factor.

    Args:
        *data: The maps, `(batch, channels, height, width)`. For "nearest", further maps may follow,
            which are enlarged to the same size. For "bilinear", a weight must follow,
            `(channels, 1, k, k)` with `k = 2 * scale - scale % 2`.
        scale: The factor for the first array.
        num_filter: For "bilinear", the number of channels. 0 reads it from the maps.
        sample_type: "nearest" repeats pixels. "bilinear" is a `Deconvolution` of each channel with
            the weight, which interpolates if the weight is a bilinear filter.
        multi_input_mode: How several maps are combined: "concat" joins their channels, and "sum"
            adds them.
        workspace: Ignored.
        num_args: If given for "nearest", it must be the number of arrays.

    Returns:
        An array `(batch, channels, height * scale, width * scale)`, with the channels of all the
        maps for "concat".

    Examples:
        >>> jnd.UpSampling(jnd.array([[[[1, 2]]]]), scale=2, sample_type="nearest").tolist()
        [[[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]]
    """
    require_arrays(data, num_args if sample_type == "nearest" else None)
    require_at_least(1, scale=scale)
    batch, channels, height, width = laid_out(unwrap(data[0]), "data[0]", *MAPS).shape
    if sample_type == "bilinear":
        if len(data) != 2:
            raise ArgumentError(f'"bilinear" takes data and a weight, not {len(data)} arrays.')
        kernel, stride, pad = ((n, n) for n in (2 * scale - scale % 2, scale, scale // 2))
        filters = num_filter or channels
        return Deconvolution(
            data[0], data[1], None, kernel, stride, pad=pad, num_filter=filters, num_group=filters
        )
    arrays = promote(*data)
    # The gradient adds up the copies of each pixel, which needs float32.
    parts = [
        _repeated(widened(x), f"data[{i}]", batch, height * scale, width * scale)
        for i, x in enumerate(arrays)
    ]
    y = unwrap(add_n(*parts)) if multi_input_mode == "sum" else jnp.concatenate(parts, axis=1)
    return wrap(y.astype(arrays[0].dtype))


def _new_size(old: int, mode: ResizeMode, size: int, scale: float | None, name: str) -> int:
    if mode.startswith("to_"):
        wrong_parity = old % 2 != ("odd" in mode)
        return old + wrong_parity * (1 if mode.endswith("up") else -1)
    if scale is None:
        if mode == "odd_scale":
            raise ArgumentError(f'scale_{name} is missing, but mode="odd_scale" needs it.')
        require_at_least(1, **{name: size})
        return size
    finite_numbers(scale, f"scale_{name}", above=0)
    odd = old % 2 if mode == "odd_scale" else 0
    # MXNet multiplies in float32, which decides the size when the product is nearly whole.
    return int(np.float32(min((old - odd) * float(np.float32(min(scale, 2.0**62))), 2.0**62))) + odd


@operator(namespace="contrib")
def BilinearResize2D(
    data: ArrayLike,
    like: ArrayLike | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: ResizeMode = "size",
    align_corners: bool = True,
) -> NDArray:
    """Resize feature maps by bilinear interpolation.

    Args:
        data: The maps, `(batch, channels, height, width)`.
        like: For `mode="like"`, an array of four axes whose height and width the result gets.
        height: The new height, for `mode="size"`.
        width: The new width, for `mode="size"`.
        scale_height: A factor for the height, which replaces `height`. The product is rounded down.
        scale_width: The same for the width.
        mode: How each new size is chosen. "size" and "like" are as above. "odd_scale" needs the
            scales, and makes an even size `n * scale` and an odd one `(n - 1) * scale + 1`.
            "to_even_down", "to_even_up", "to_odd_down" and "to_odd_up" move a size by one if it has
            the other parity.
        align_corners: Whether the centres of the old and new corner pixels coincide. If False,
            their outer edges do.

    Returns:
        An array `(batch, channels, new_height, new_width)`.

    Examples:
        >>> jnd.contrib.BilinearResize2D(jnd.array([[[[0, 4]]]]), height=1, width=5).tolist()
        [[[[0.0, 1.0, 2.0, 3.0, 4.0]]]]
    """
    x = real(data, "data", *MAPS)
    if (model := optional_input(like, "like", mode == "like", 'mode="like"')) is not None:
        size = laid_out(model, "like", *MAPS).shape[2:]
    else:
        size = (
            _new_size(x.shape[2], mode, height, scale_height, "height"),
            _new_size(x.shape[3], mode, width, scale_width, "width"),
        )

    def kernel(old: int, new: int) -> resampling.Sources:
        # In MXNet, a single new pixel takes the first old one under either alignment.
        if align_corners or new == 1:
            return resampling.linear_at(np.linspace(0, old - 1, new))
        return resampling.linear(old, new)

    resampling.require_pixels(x.shape, 2)
    y = resampling.resampled(jnp.moveaxis(x, 1, -1), 1, size, kernel)
    return wrap(jnp.moveaxis(y, -1, 1).astype(floating(data).dtype))
