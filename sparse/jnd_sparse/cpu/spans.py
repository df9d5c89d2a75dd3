"""Walking and filling compressed rows inside their buffers, whatever `indptr` holds."""

import mmap
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from jnd_sparse.cpu.lowlevel import INT, OPTIONS, POINTER, WORD, Function, intrinsic, jit
from jnd_sparse.cpu.splitting import row_boundary
from jnd_sparse.cpu.threads import part_count

# Numba tests a signed index for being negative at each use, which shows in the tightest loops.
u = np.uint64

AHEAD = 16  # steps between asking for a cache line and using it
LINE = 16  # 32-bit elements in a cache line

_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", 0)
_HUGE_BYTES = 4 << 20
_PAGE_BYTES = mmap.PAGESIZE
_madvise = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


def loop(function: Function) -> Function:
    """`jit` for code that allocates nothing, which spares it Numba's reference counting."""
    return cast(Function, numba.njit(_nrt=False, **OPTIONS)(function))


def inlined(function: Function) -> Function:
    """`loop` for a step so short that passing its arrays would cost more than it does."""
    return cast(Function, numba.njit(_nrt=False, forceinline=True, **OPTIONS)(function))


@loop
def use_huge_pages(array: Any) -> None:
    """Prepare fresh memory for being filled. Faults on small pages can cost more than the work."""
    if _MADV_HUGEPAGE and array.nbytes >= _HUGE_BYTES:
        skipped = -np.int64(array.ctypes.data) % _PAGE_BYTES
        _madvise(np.int64(array.ctypes.data) + skipped, array.nbytes - skipped, _MADV_HUGEPAGE)


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]`. An index out of bounds does no harm."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [POINTER, INT, INT, INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_element(context, builder, array, *args), POINTER)
        builder.call(hint, [address, INT(0), INT(3), INT(1)])

    return types.void(array, types.int64), write


@intrinsic
def move_unchecked(typing: Any, target: Any, at: Any, source: Any, start: Any, count: Any) -> Any:
    """`move` for a caller that has checked the bounds."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = (_element(context, builder, target, *args[i : i + 2]) for i in (0, 2))
        size = context.get_abi_sizeof(context.get_data_type(target.dtype))
        cgutils.raw_memmove(builder, *ends, args[4], WORD(size))

    return types.void(target, types.int64, target, types.int64, types.int64), write


@loop
def move(target: Any, at: int, source: Any, start: int, count: int) -> None:
    """Copy as many of `count` elements as lie inside both vectors, which may overlap."""
    count = min(count, min(target.size - at, source.size - start))
    if count > 0 and at >= 0 and start >= 0:
        move_unchecked(target, at, source, start, count)


@loop
def clamp(value: Any, low: int, high: int) -> Any:
    """The number from `low` to `high` that is nearest to `value`."""
    return min(max(np.int64(value), low), high)


@loop
def span(indptr: Any, row: int, capacity: int) -> tuple[int, int]:
    """Where the entries of `row` start and stop."""
    start = clamp(indptr[u(row)], 0, capacity)
    return start, clamp(indptr[u(row + 1)], start, capacity)


@jit
def row_parts(pool: int, indptr: Any) -> int:
    """How many parts to cut a pass over all rows and entries into."""
    return part_count(pool, indptr.size + indptr[-1])  # type: ignore[no-any-return]


@loop
def row_share(indptr: Any, part: int, parts: int) -> tuple[int, int]:
    """The first and stop row of one of `parts` shares, even in rows plus entries."""
    rows = indptr.size - 1
    return row_boundary(indptr, rows, 1, part, parts), row_boundary(
        indptr, rows, 1, part + 1, parts
    )


@loop
def lay_out(lengths: Any, out: Any, needed: Any) -> None:
    """Set up the matrix `out` for rows of these lengths, as far as they fit, and count them all."""
    data, _, indptr = out
    indptr[0] = total = 0
    for row in range(lengths.size):
        total += lengths[row]
        indptr[row + 1] = min(total, data.size)
    needed[()] = min(total, np.iinfo(needed.dtype).max)


@loop
def picked_span(indptr: Any, row: int, capacity: int) -> tuple[int, int]:
    """`span` of a row that may not exist."""
    return span(indptr, row, capacity) if 0 <= row < indptr.size - 1 else (0, 0)


@loop
def look_ahead(rows: Any, i: int, data: Any, indices: Any, indptr: Any) -> None:
    """Start loading the rows of a matrix that `rows` names soon after position `i`."""
    if i + AHEAD < rows.size:
        prefetch(indptr, rows[u(i + AHEAD)])
        start = indptr[u(clamp(rows[u(i + AHEAD // 2)], 0, indptr.size - 1))]
        for line in (0, LINE):
            prefetch(data, start + line)
            prefetch(indices, start + line)


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest bit that is set in a nonzero word."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), write


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    """How many bits of a word are set."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.int64), write
