"""Elementwise work that a convolution's kernel does on its result, while that is in the cache."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jnd_kernels.dense import extremes


class Epilogue(NamedTuple):
    """`clip((y + offset) * scale + shift + residual, low, high)`.

    `offset`, `scale` and `shift` are numbers, or have one for each channel.
    """

    offset: ArrayLike = -0.0
    scale: ArrayLike = 1.0
    shift: ArrayLike = -0.0
    residual: jax.Array | None = None
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf

    def applied(self, y: jax.Array) -> jax.Array:
        """The portable form."""
        y = (y + self.offset) * self.scale + self.shift
        y = y if self.residual is None else y + self.residual
        return extremes.smaller(extremes.larger(y, self.low), self.high)


def operands(epilogue: Epilogue | None, shape: tuple[int, ...], dtype: Any) -> Any:
    """What `epilogues_kernel.finish` takes, for a result of `shape`. An absent part is empty."""
    absent = jnp.zeros((0,) * len(shape), dtype)
    if epilogue is None:
        return jnp.zeros(0, dtype), absent
    *by_channel, residual, low, high = epilogue
    vectors = [jnp.broadcast_to(jnp.ravel(x), shape[-1]) for x in by_channel]
    return jnp.hstack([*vectors, low, high], dtype), absent if residual is None else residual
