"""Reading an array's values on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from jnd import _jax
from jnd._errors import ArgumentError
from jnd._failures import reraise_explained


def known(value: Any) -> Any:
    """`value` if it is concrete, as it is even under an eager `grad`, else None."""
    return value.to_concrete_value() if isinstance(value, _jax.Tracer) else value


def is_readable(x: Any) -> bool:
    """Whether this process holds every element of a JAX array."""
    return bool(x.sharding.is_fully_addressable or x.sharding.is_fully_replicated)


def concrete(value: Any, what: str, advice: str) -> np.ndarray[Any, Any]:
    """A read-only view of a JAX array. If it is traced, say that `what` is not known."""
    if (held := known(value)) is None:
        raise ArgumentError(f"{what} is not known under jit or vmap. {advice}")
    try:
        return np.asarray(held)
    except (ValueError, RuntimeError) as error:
        if not is_readable(held):
            raise ArgumentError(
                f"{what} lies partly in other processes. Have every process call "
                "jnd.sharding.replicate on it first, or write it with jnd.sharding.save."
            ) from None
        reraise_explained(error, held)
