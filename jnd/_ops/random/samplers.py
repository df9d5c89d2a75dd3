"""The samplers of `jnd.random`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jnd._context import Context
from jnd._core import Key, Operand, Shape, wrap
from jnd._dtypes import DTypeLike
from jnd._operator import operator
from jnd._ops.random.distributions import normal_draws, uniform_draws

if TYPE_CHECKING:
    from jnd._ndarray import NDArray


@operator(namespace="random")
def uniform(
    low: Operand = 0,
    high: Operand = 1,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    *,
    key: Key = None,
) -> NDArray:
    """Draw evenly from `low` up to `high`."""
    return wrap(uniform_draws(key, shape, dtype, low=low, high=high))


@operator(namespace="random")
def normal(
    loc: Operand = 0,
    scale: Operand = 1,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    *,
    key: Key = None,
) -> NDArray:
    """Draw from a normal distribution with mean `loc` and standard deviation `scale`."""
    return wrap(normal_draws(key, shape, dtype, loc=loc, scale=scale))
