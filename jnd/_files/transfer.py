"""Moving arrays between a file's host buffers and the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jnd._core import wrap
from jnd._dtypes import DType, as_dtype
from jnd._files.fields import Vector
from jnd._host import concrete
from jnd._memory import require_room
from jnd_sparse.formats import CSR, index_dtype, round_capacity

if TYPE_CHECKING:
    from jnd._ndarray import NDArray

ALIGNMENT = 64  # XLA takes over host memory without a copy if it is aligned like this.


def aligned(shape: Sequence[int], dtype: DType) -> Vector:
    """Zeros that `adopted` need not copy."""
    require_room(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


def adopted(values: Vector) -> jax.Array:
    """Host memory that nobody else holds, as a JAX array."""
    as_dtype(values.dtype)
    return jax.device_put(values)  # type: ignore[no-any-return]


def all_adopted(arrays: list[Vector]) -> list[jax.Array]:
    """As `adopted`, in one call, which is quicker for many."""
    for dtype in {values.dtype for values in arrays}:
        as_dtype(dtype)
    return jax.device_put(arrays)  # type: ignore[no-any-return]


def _joined(pieces: Sequence[Vector], capacity: int, dtype: DType) -> jax.Array:
    whole = aligned((capacity,), dtype)
    np.concatenate(pieces, out=whole[: sum(map(len, pieces))], casting="unsafe")
    return adopted(whole)


def csr_from_pieces(
    values: Sequence[Vector],
    columns: Sequence[Vector],
    lengths: Vector,
    width: int,
    least_capacity: int = 0,
) -> NDArray:
    """A matrix from runs of entries that are already sorted, unique and in range."""
    capacity = max(round_capacity(sum(map(len, values))), least_capacity)
    indptr = np.cumsum(np.append(0, lengths), dtype=index_dtype(capacity))
    data = _joined(values, capacity, values[0].dtype)
    indices = _joined(columns, capacity, index_dtype(width))
    return wrap(CSR(data, indices, adopted(indptr), (len(lengths), width)))


def on_host(value: Any) -> Vector:
    """A read-only view of a JAX array that is bound for a file."""
    return concrete(value, "the value of an array", "Write files outside the function.")


def host_parts(array: Any) -> tuple[Vector, ...]:
    """The data and indices of a sparse array without their padding, and its `indptr` if any."""
    parts = array._parts
    extent = on_host(parts.indptr if array.stype == "csr" else parts.count)
    held = [on_host(part)[: extent.flat[-1]] for part in (parts.data, parts.indices)]
    return (*held, extent) if array.stype == "csr" else tuple(held)
