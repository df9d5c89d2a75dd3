"""Convolution, its transpose, and the patch matrices behind both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import jax
import jax.numpy as jnp
from jax import lax

from jnd._core import ArrayLike, Shape, wrap
from jnd._dtypes import widened
from jnd._errors import ArgumentError, ShapeError
from jnd._memory import require_room
from jnd._operator import operator
from jnd._ops.nn.inputs import along, common_floats, optional_input, require_positive
from jnd._ops.nn.windows import (
    Layout,
    Sizes,
    Slide,
    Window,
    channel_axis,
    checked_window,
    fitted,
    per_axis,
)
from jnd._shapes import require_rank, require_shape

if TYPE_CHECKING:
    from jnd._ndarray import NDArray

Tuning = Literal["fastest", "limited_workspace", "off"] | None


def _operands(
    data: ArrayLike, weight: ArrayLike, layout: Layout
) -> tuple[jax.Array, jax.Array, int]:
    """Data and weight with their channels on axis 1, and the axis where they were."""
    x, w = common_floats(data, weight)
    axis = channel_axis(x, layout)
    require_rank(w, "weight", x.ndim)
    return jnp.moveaxis(x, axis, 1), jnp.moveaxis(w, axis, 1), axis


def _require_weight(
    w: jax.Array, axis: int, window: Window, channels: int, filters: int, groups: int, *, back: bool
) -> None:
    require_positive(num_filter=filters, num_group=groups)
    if channels % groups or filters % groups:
        raise ShapeError(
            f"num_group is {groups}, but must divide both the {channels} channels of data and "
            f"num_filter={filters}."
        )
    whole, split = (channels, filters) if back else (filters, channels)
    shape = [whole, *(slide.kernel for slide in window)]
    shape.insert(axis, split // groups)
    reason = f"for this kernel, {channels} channels, num_filter={filters} and num_group={groups}"
    require_shape(jnp.moveaxis(w, 1, axis), "weight", shape, reason)


def _finish(y: jax.Array, bias: ArrayLike | None, no_bias: bool, axis: int) -> NDArray:
    y = jnp.moveaxis(y, 1, axis)
    b = optional_input(bias, "bias", not no_bias, "no_bias=False")
    return wrap(y if b is None else y + along(b, "bias", y, axis))


def _correlate(
    x: jax.Array, w: jax.Array, window: Window, groups: int, spread: Sizes | None = None
) -> jax.Array:
    return lax.conv_general_dilated(
        widened(x),
        widened(w),
        window_strides=[slide.stride for slide in window],
        padding=[(slide.before, slide.after) for slide in window],
        lhs_dilation=spread,
        rhs_dilation=[slide.dilate for slide in window],
        feature_group_count=groups,
    ).astype(x.dtype)


@operator
def Convolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Shape = (),
    stride: Shape | None = (),
    dilate: Shape | None = (),
    pad: Shape | None = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: Tuning = None,
    cudnn_off: bool = False,
    layout: Layout = None,
) -> NDArray:
    """Cross-correlate `data` with `weight` over one to three spatial axes, and add `bias`.

    `weight` is (num_filter, channels / num_group, *kernel), with its second axis last in a
    channels-last layout. An axis gives `(size + 2 * pad - dilate * (kernel - 1) - 1) // stride + 1`
    results.
    """
    x, w, axis = _operands(data, weight, layout)
    window = checked_window(x.ndim - 2, kernel, stride, dilate, pad)
    filters = len(w) if num_filter is None else num_filter
    _require_weight(w, axis, window, x.shape[1], filters, num_group, back=False)
    y = _correlate(x, w, fitted(window, x.shape, x.dtype), num_group)
    return _finish(y, bias, no_bias, axis)


@operator
def Convolution_v1(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Shape = (),
    stride: Shape | None = (),
    dilate: Shape | None = (),
    pad: Shape | None = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: Tuning = None,
    cudnn_off: bool = False,
    layout: Layout = None,
) -> NDArray:
    """`Convolution`, under the name that it has in old models."""
    settings = kernel, stride, dilate, pad, num_filter, num_group
    return Convolution(data, weight, bias, *settings, no_bias=no_bias, layout=layout)


def _cropped(slide: Slide, size: int, extra: int, target: int | None) -> Slide:
    """The convolution that leads from the wanted output back to `size` positions."""
    full = (size - 1) * slide.stride + slide.span
    if target is None:
        if extra >= slide.stride:
            raise ArgumentError(f"adj has {extra}, but must be less than stride {slide.stride}.")
        before, after = slide.before, slide.after - extra
    elif target > full:
        raise ShapeError(f"target_shape has {target}, but this kernel and stride reach {full}.")
    else:
        before, after = (full - target + 1) // 2, (full - target) // 2
    if size < 1 or full - before - after < 1:
        raise ShapeError(
            f"an axis of size {size} gives no output with this kernel, stride and pad."
        )
    return Slide(slide.kernel, slide.stride, slide.dilate, before, after)


@operator
def Deconvolution(
    data: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    kernel: Shape = (),
    stride: Shape | None = (),
    dilate: Shape | None = (),
    pad: Shape | None = (),
    adj: Shape | None = (),
    target_shape: Shape | None = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: Tuning = None,
    cudnn_off: bool = False,
    layout: Layout = None,
) -> NDArray:
    """The transpose of `Convolution`. `weight` is (channels, num_filter / num_group, *kernel).

    An axis gives `(size - 1) * stride + dilate * (kernel - 1) + 1 - 2 * pad + adj` results.
    `target_shape` chooses `pad` and `adj` to give those sizes.
    """
    x, w, axis = _operands(data, weight, layout)
    rank, channels = x.ndim - 2, x.shape[1]
    window = checked_window(rank, kernel, stride, dilate, pad)
    filters = w.shape[1] * num_group if num_filter is None else num_filter
    _require_weight(w, axis, window, channels, filters, num_group, back=True)
    extras, targets = per_axis(adj, "adj", rank, 0), per_axis(target_shape, "target_shape", rank, 0)
    window = list(
        map(_cropped, window, x.shape[2:], extras, targets if any(targets) else [None] * rank)
    )
    full = [n * s.stride + s.span for s, n in zip(window, x.shape[2:], strict=True)]
    require_room((max(len(x), 1), max(channels, filters), *full), x.dtype)
    w = w.reshape(num_group, channels // num_group, *w.shape[1:]).swapaxes(1, 2)
    w = jnp.flip(w.reshape(filters, *w.shape[2:]), range(2, x.ndim))
    back = [
        Slide(s.kernel, 1, s.dilate, s.span - 1 - s.before, s.span - 1 - s.after) for s in window
    ]
    y = _correlate(x, w, back, num_group, tuple(slide.stride for slide in window))
    return _finish(y, bias, no_bias, axis)
