"""The geometry of a window that slides over the spatial axes of (batch, channel, ...) data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from jnd._core import Shape
from jnd._errors import ArgumentError, ShapeError
from jnd._memory import require_room
from jnd._shapes import as_tuple, require_rank

Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"] | None
Sizes = tuple[int, ...]


def channel_axis(x: jax.Array, layout: Layout) -> int:
    """Where `layout` puts the channels of `x`, which has one to three spatial axes."""
    if layout is None:
        require_rank(x, "data", 3, 4, 5)
        return 1
    require_rank(x, f"data in layout {layout}", len(layout))
    return layout.index("C")


def per_axis(values: Shape | None, name: str, rank: int, least: int) -> Sizes:
    """One size for each spatial axis. Left out, each is the `least` that is allowed."""
    sizes = () if values is None else as_tuple(values)
    if len(sizes) not in (0, rank):
        raise ShapeError(f"{name} is {sizes}, but needs one size for each of {rank} spatial axes.")
    if any(size < least for size in sizes):
        raise ArgumentError(f"{name} is {sizes}, but each size must be at least {least}.")
    return sizes or (least,) * rank


@dataclasses.dataclass(frozen=True)
class Slide:
    """How a window moves along one axis, which is padded `before` and `after`."""

    kernel: int
    stride: int
    dilate: int
    before: int
    after: int

    @property
    def span(self) -> int:
        """The distance that the window covers."""
        return (self.kernel - 1) * self.dilate + 1

    def padded(self, size: int) -> int:
        return self.before + size + self.after

    def count(self, size: int) -> int:
        """The number of places where the window fits."""
        return (self.padded(size) - self.span) // self.stride + 1


Window = Sequence[Slide]


def checked_window(
    rank: int, kernel: Shape, stride: Shape | None, dilate: Shape | None, pad: Shape | None
) -> Window:
    """The window that an operator's parameters describe."""
    if not as_tuple(kernel):
        raise ArgumentError(f"kernel is missing. Give one size for each of {rank} spatial axes.")
    axes = zip(
        per_axis(kernel, "kernel", rank, 1),
        per_axis(stride, "stride", rank, 1),
        per_axis(dilate, "dilate", rank, 1),
        per_axis(pad, "pad", rank, 0),
        strict=True,
    )
    return [Slide(k, s, d if k > 1 else 1, p, p) for k, s, d, p in axes]


def fitted(window: Window, shape: Sizes, dtype: object) -> Window:
    """`window`, which must fit in padded data of `shape`, with no stride longer than that."""
    padded = tuple(slide.padded(size) for slide, size in zip(window, shape[2:], strict=True))
    spans = tuple(slide.span for slide in window)
    if any(span > size for span, size in zip(spans, padded, strict=True)):
        raise ShapeError(
            f"the kernel spans {spans}, but the padded data only {padded}. "
            "Use a smaller kernel or more pad."
        )
    require_room((max(shape[0], 1), max(shape[1], 1), *padded), dtype)
    return [
        dataclasses.replace(slide, stride=min(slide.stride, size))
        for slide, size in zip(window, padded, strict=True)
    ]


def counts(window: Window, shape: Sizes) -> Sizes:
    """The spatial sizes of the result, for data of `shape`."""
    return tuple(slide.count(size) for slide, size in zip(window, shape[2:], strict=True))


def padded(x: jax.Array, window: Window, fill: float = 0) -> jax.Array:
    """`x` with the window's padding."""
    widths = [(0, 0), (0, 0), *((slide.before, slide.after) for slide in window)]
    return jnp.pad(x, widths, constant_values=fill)
