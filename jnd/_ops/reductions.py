"""Operators that reduce axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jnd._core import ArrayLike, Axes, wrap
from jnd._dtypes import number, widened
from jnd._operator import operator
from jnd._shapes import at_least_1d, checked_axes

if TYPE_CHECKING:
    from jnd._ndarray import NDArray


def reduced_axes(ndim: int, axis: Axes, exclude: bool) -> tuple[int, ...]:
    """The axes to reduce. None and () mean all, whatever `exclude` says."""
    if axis is None or axis == ():
        return tuple(range(ndim))
    named = checked_axes(axis, ndim)
    return tuple(i for i in range(ndim) if (i in named) != exclude)


def _reduce(
    formula: Callable[..., jax.Array], data: ArrayLike, axis: Axes, keepdims: bool, exclude: bool
) -> NDArray:
    x = number(data)
    result = formula(widened(x), axis=reduced_axes(x.ndim, axis, exclude), keepdims=keepdims)
    return wrap(at_least_1d(result.astype(x.dtype)))


@operator
def sum(
    data: ArrayLike, axis: Axes = None, keepdims: bool = False, exclude: bool = False
) -> NDArray:
    """Add up the elements along `axis`, or with `exclude` along every other axis."""
    return _reduce(jnp.sum, data, axis, keepdims, exclude)


@operator
def mean(
    data: ArrayLike, axis: Axes = None, keepdims: bool = False, exclude: bool = False
) -> NDArray:
    """The average along `axis`, or with `exclude` along every other axis."""
    return _reduce(jnp.mean, data, axis, keepdims, exclude)


sum_axis = sum
