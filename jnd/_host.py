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


def concrete(value: Any, what: str, advice: str) -> np.ndarray[Any, Any]:
    """A read-only view of a JAX array. If it is traced, say that `what` is not known."""
    if (held := known(value)) is None:
        raise ArgumentError(f"{what} is not known under jit or vmap. {advice}")
    try:
        return np.asarray(held)
    except (ValueError, RuntimeError) as error:
        reraise_explained(error, held)
