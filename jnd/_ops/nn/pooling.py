"""Pooling over sliding, global and adaptive windows."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd._core import ArrayLike, Shape, wrap
from jnd._dtypes import floating, is_float, number, widened
from jnd._errors import ArgumentError, ShapeError
from jnd._operator import operator
from jnd._ops.nn.windows import (
    Layout,
    Slide,
    Window,
    channel_axis,
    checked_window,
    fitted,
    padded,
)
from jnd._shapes import require_rank

if TYPE_CHECKING:
    from jnd._ndarray import NDArray

Convention = Literal["full", "same", "valid"]


def _window(
    x: jax.Array, kernel: Shape, stride: Shape | None, pad: Shape | None, convention: Convention
) -> Window:
    """The window, with the padding at the end that `convention` adds."""
    window = checked_window(x.ndim - 2, kernel, stride, None, pad)
    if convention == "same" and (len(window) > 1 or window[0].before):
        raise ArgumentError('pooling_convention="same" needs one spatial axis and no pad.')
    fitted(window, x.shape, x.dtype)

    def extended(slide: Slide, size: int) -> Slide:
        room = slide.padded(size) - slide.kernel
        last_start = (size - 1) // slide.stride * slide.stride
        extra = {"valid": 0, "full": -room % slide.stride, "same": max(last_start - room, 0)}
        return dataclasses.replace(slide, after=slide.after + extra[convention])

    return fitted(list(map(extended, window, x.shape[2:])), x.shape, x.dtype)


def _whole(x: jax.Array) -> Window:
    if 0 in x.shape[2:]:
        raise ShapeError(f"data has spatial sizes {x.shape[2:]}, so there is nothing to pool.")
    return [Slide(size, 1, 1, 0, 0) for size in x.shape[2:]]


def _reduce(x: jax.Array, window: Window, start: Any, combine: Callable[..., Any]) -> jax.Array:
    return lax.reduce_window(  # type: ignore[no-any-return]
        x,
        np.array(start, x.dtype),
        combine,
        (1, 1, *(slide.kernel for slide in window)),
        (1, 1, *(slide.stride for slide in window)),
        ((0, 0), (0, 0), *((slide.before, slide.after) for slide in window)),
    )


def _sums(x: jax.Array, window: Window) -> jax.Array:
    return _reduce(x, window, 0, lax.add)


def _maxima(x: jax.Array, window: Window) -> jax.Array:
    return _reduce(x, window, -np.inf if is_float(x.dtype) else jnp.iinfo(x.dtype).min, lax.max)


def _covered(x: jax.Array, window: Window, with_pad: bool) -> jax.Array:
    """How many elements each window holds. What a convention adds to the pad never counts."""
    total = jnp.ones((), x.dtype)
    for slide, size in zip(window, x.shape[2:], strict=True):
        margin = slide.before if with_pad else 0
        starts = jnp.arange(slide.count(size)) * slide.stride - slide.before
        first, last = jnp.clip(jnp.stack([starts, starts + slide.kernel]), -margin, size + margin)
        total = total[..., None] * (last - first).astype(x.dtype)
    return total


def _norms(x: jax.Array, window: Window, p: int | None) -> jax.Array:
    if p not in (1, 2, 3):
        raise ArgumentError(f'p_value is {p}, but pool_type="lp" needs 1, 2 or 3.')
    total = _sums(x**p, window)
    if p == 1:
        return total
    # The root has no slope at 0.
    root = jnp.sqrt if p == 2 else jnp.cbrt
    return jnp.where(total == 0, 0, root(jnp.where(total == 0, 1, total)))


@operator
def Pooling(
    data: ArrayLike,
    kernel: Shape = (),
    pool_type: Literal["avg", "lp", "max", "sum"] = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: Convention = "valid",
    stride: Shape | None = (),
    pad: Shape | None = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: Layout = None,
) -> NDArray:
    """The maximum, mean, sum or `sum(x**p_value) ** (1 / p_value)` of each window.

    An axis gives `(size + 2 * pad - kernel) / stride + 1` results, rounded down for "valid" and
    up for "full"; "same" gives `size / stride`, rounded up. `global_pool` takes each channel whole.
    """
    given = number(data) if pool_type == "max" else floating(data)
    axis = channel_axis(given, layout)
    x = widened(jnp.moveaxis(given, axis, 1))
    window = _whole(x) if global_pool else _window(x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        y = _maxima(x, window)
    elif pool_type == "lp":
        y = _norms(x, window, p_value)
    elif pool_type == "sum":
        y = _sums(x, window)
    else:
        y = _sums(x, window) / jnp.maximum(_covered(x, window, count_include_pad is not False), 1)
    return wrap(jnp.moveaxis(y, 1, axis).astype(given.dtype))


@operator
def Pooling_v1(
    data: ArrayLike,
    kernel: Shape = (),
    pool_type: Literal["avg", "max", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["full", "valid"] = "valid",
    stride: Shape | None = (),
    pad: Shape | None = (),
) -> NDArray:
    """The `Pooling` of old models: the pad holds zeros, and a mean counts the whole kernel."""
    given = floating(data)
    require_rank(given, "data", 4, 5)
    x = widened(given)
    window = _whole(x) if global_pool else _window(x, kernel, stride, pad, pooling_convention)
    if pool_type == "max":
        x = padded(x, [dataclasses.replace(s, after=s.before) for s in window])
        y = _maxima(x, [dataclasses.replace(s, before=0, after=s.after - s.before) for s in window])
    else:
        y = _sums(x, window) / (math.prod(s.kernel for s in window) if pool_type == "avg" else 1)
    return wrap(y.astype(given.dtype))
