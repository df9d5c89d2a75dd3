"""How arrays show themselves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jnd import _jax
from jnd._context import place_name

if TYPE_CHECKING:
    from jnd._ndarray import NDArray


def text(array: NDArray) -> str:
    """MXNet's form: the values of a dense array, then a line such as `<NDArray 2x3 @cpu(0)>`."""
    name, leaves = type(array).__name__, jax.tree.leaves(array)
    if not leaves or not all(isinstance(leaf, jax.Array) for leaf in leaves):
        return f"{name}({array._value!r})"  # Tree utilities put anything in an array's place.
    size = "x".join(map(str, array.shape))
    if any(isinstance(leaf, _jax.Tracer) for leaf in leaves):
        return f"<{name} {size} {array.dtype} traced>"
    if any(leaf.is_deleted() for leaf in leaves):
        return f"<{name} {size} donated>"
    footer = f"<{name} {size} @{place(leaves[0])}>"
    if array.stype != "default" or not leaves[0].is_fully_addressable:
        return f"\n{footer}"
    return f"\n{values_text(array._value)}\n{footer}"


def place(x: jax.Array) -> str:
    """The device that holds `x`, or how many do."""
    return place_name(frozenset(x.sharding.device_set))


def values_text(x: jax.Array) -> str:
    """The values as NumPy prints them. Of a large array, only those shown are copied."""
    options: Any = np.get_printoptions()
    if x.size <= options["threshold"]:
        return str(np.asarray(x))
    edge = options["edgeitems"]
    # One spare element in the middle of a long axis becomes the dots.
    shown = [np.r_[: edge + 1, n - edge : n] if n > 2 * edge else np.arange(n) for n in x.shape]
    return np.array2string(np.asarray(x[np.ix_(*shown)]), threshold=0)
