"""The forms of the products that a GPU runs.

They are plain XLA, so they also run, and are tested, on a CPU. Work goes in slabs of a fixed size,
so that no buffer grows as entries x width, whatever the compiler does or does not fuse. cuSPARSE is
not used: it would trust a structure that may be corrupt, and it does not skip padding.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jnd_kernels import choice
from jnd_kernels.dtypes import index_dtype, sum_dtype
from jnd_kernels.primitives import Target
from jnd_sparse.entries import for_sums
from jnd_sparse.formats import CSR, entry_rows

PLATFORMS = frozenset({"cuda", "rocm"})
# The most elements in a buffer of terms.
SLAB = 2**24


def preferring[F: Callable[..., Any]](form: F, general: F) -> F:
    """`form` when compiled or exported for a GPU, and else `general`."""
    return choice.either(form, general, _is_gpu)


def _is_gpu(target: Target) -> bool:
    return set(target.platforms) <= PLATFORMS


def in_slabs[T](count: int, width: int, work: Callable[[jax.Array, T], T], state: T) -> T:
    """Fold `work(positions, state)` over `range(count)`. The last positions may lie past it."""
    if not (count and width):
        return state
    turns = -(-count // max(SLAB // width, 1))
    size = -(-count // turns)
    dtype = index_dtype(turns * size)

    def turn(i: Any, state: T) -> T:
        return work(i * size + jnp.arange(size, dtype=dtype), state)

    return (
        turn(0, state)
        if turns == 1
        else lax.fori_loop(dtype.type(0), dtype.type(turns), turn, state)
    )


def at(x: jax.Array, positions: jax.Array) -> jax.Array:
    """`x[positions]`, with any position out of range clipped."""
    return x.at[positions].get(mode="clip", wrap_negative_indices=False)


def _is_within(ids: jax.Array, size: int) -> jax.Array:
    return (ids >= 0) & (ids <= min(size - 1, jnp.iinfo(ids.dtype).max))


def _owners(indptr: jax.Array, capacity: int) -> Callable[[jax.Array], jax.Array]:
    """The row of the entry at each position, which is the number of rows where there is none."""
    rows = entry_rows(indptr, capacity)
    return lambda entries: rows.at[entries].get(mode="fill", fill_value=len(indptr) - 1)


def matmul(a: CSR, b: jax.Array, *, transpose: bool = False) -> jax.Array:
    """`a @ b`, or `a.T @ b`."""
    zeros = jnp.zeros((a.shape[transpose], b.shape[1]), sum_dtype(b.dtype))
    if not (a.capacity and all(a.shape)):
        return zeros.astype(b.dtype)
    owners = _owners(a.indptr, a.capacity)

    def add(entries: jax.Array, out: jax.Array) -> jax.Array:
        rows, columns = owners(entries), at(a.indices, entries)
        sources, targets = (rows, columns) if transpose else (columns, rows)
        terms = for_sums(at(a.data, entries))[:, None] * for_sums(at(b, sources))
        terms = jnp.where(_is_within(sources, len(b))[:, None], terms, 0)
        return out.at[targets].add(
            terms, mode="drop", indices_are_sorted=not transpose, wrap_negative_indices=False
        )

    return in_slabs(a.capacity, b.shape[1], add, zeros).astype(b.dtype)


def sampled_matmul(pattern: CSR, left: jax.Array, right: jax.Array) -> jax.Array:
    """The values of `left @ right.T` at the entries of `pattern`, and zeros for its padding."""
    owners = _owners(pattern.indptr, pattern.capacity)

    def fill(entries: jax.Array, out: jax.Array) -> jax.Array:
        rows, columns = owners(entries), at(pattern.indices, entries)
        sums = (for_sums(at(left, rows)) * for_sums(at(right, columns))).sum(axis=1)
        counts = (rows < len(left)) & _is_within(columns, len(right))
        values = jnp.where(counts, sums, 0).astype(out.dtype)
        return out.at[entries].set(values, mode="drop", unique_indices=True)

    count = pattern.capacity if all(pattern.shape) else 0
    return in_slabs(count, left.shape[1], fill, jnp.zeros(pattern.capacity, left.dtype))
