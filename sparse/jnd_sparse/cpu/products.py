"""Kernels for products of a CSR matrix and a dense one. No operand is empty."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jnd_sparse.cpu.lowlevel import jit
from jnd_sparse.cpu.splitting import entry_at, id_boundaries, row_boundary
from jnd_sparse.cpu.threads import parallel, part_count, share, thread_count
from jnd_sparse.cpu.vectors import Array, Code, Strip, Value, Variable, staged

# Starting a row costs about as much as this many entries.
ROW_COST = 4
PRIVATE_BYTES = 1 << 22


def _rows(code: Code, indptr: Array, capacity: Value, first: Value, last: Value) -> Iterator[Any]:
    """Loop over rows, with the start and stop of their entries, which stay inside the storage."""
    start = Variable(code.minimum(indptr[first], capacity))
    for row in code.range(first, last):
        stop = code.maximum(code.minimum(indptr[row + 1], capacity), start.value)
        yield row, start.value, stop
        start.value = stop


def _lookahead(strip: Strip) -> int:
    """How many entries ahead to prefetch, so that a few dozen cache lines are under way."""
    return max(48 // len(strip.starts), 8)


@staged
def multiply_rows(
    code: Code, matrix: list[Array], b: Array, first: Value, last: Value, out: Array
) -> None:
    """Write rows `first` to `last` of `matrix @ b` to the top of `out`."""
    data, indices, indptr = matrix
    height, width = b.shape
    for strip in code.strips(b):
        for row, start, stop in _rows(code, indptr, data.size, first, last):
            totals = [Variable(b.zeros(strip.lanes)) for _ in strip.starts]
            for entry in code.range(start, stop):
                strip.prefetch(b, indices.peek(entry + _lookahead(strip)) * width)
                vectors = strip.load(b, code.minimum(indices[entry], height - 1) * width)
                weight = data[entry]
                for total, vector in zip(totals, vectors, strict=True):
                    total.value += weight * vector
            strip.store(out, (row - first) * width, [total.value for total in totals])


@staged
def _scatter_rows(
    code: Code, matrix: list[Array], b: Array, rows: list[Value], owned: list[Value], out: Array
) -> None:
    """Add the share of `matrix.T @ b` that comes from a range of `rows` and `owned` columns."""
    data, indices, indptr = matrix
    width, (low, high) = b.shape[1], owned
    for strip in code.strips(b):
        for row, start, stop in _rows(code, indptr, data.size, *rows):
            vectors = strip.load(b, row * width)
            for entry in code.range(start, stop):
                ahead = indices.peek(entry + _lookahead(strip))
                strip.prefetch(out, code.where(ahead - low < high - low, ahead, low) * width)
                column, weight = indices[entry], data[entry]
                with code.when(column - low < high - low):
                    pairs = zip(strip.load(out, column * width), vectors, strict=True)
                    strip.store(out, column * width, [old + weight * new for old, new in pairs])


@staged
def _sample_rows(
    code: Code, pattern: list[Array], left: Array, right: Array, rows: list[Value], out: Array
) -> None:
    indices, indptr = pattern
    height, width = right.shape
    for lanes in code.lane_counts(right, width):
        for row, start, stop in _rows(code, indptr, out.size, *rows):
            for entry in code.range(start, stop):
                ahead = indices.peek(entry + 16) * width
                column = code.minimum(indices[entry], height - 1)

                def term(
                    at: Value,
                    row: Value = row,
                    column: Value = column,
                    ahead: Value = ahead,
                    lanes: int = lanes,
                ) -> Value:
                    right.prefetch(ahead + at)
                    return left.load(row * width + at, lanes) * right.load(
                        column * width + at, lanes
                    )

                out[entry] = code.row_sum(width, lanes, term)


@jit
def work(indptr: Any, rows: int, capacity: int, width: int) -> Any:
    """About how many simple steps a pass over the first `rows` rows takes."""
    return (entry_at(indptr, rows, capacity) + ROW_COST * rows) * (1 + width // 16)


@jit
def _row_range(indptr: Any, part: int, parts: int) -> tuple[int, int]:
    rows = indptr.size - 1
    first = row_boundary(indptr, rows, ROW_COST, part, parts)
    return first, row_boundary(indptr, rows, ROW_COST, part + 1, parts)


@jit
def _matmul_part(part: int, parts: int, matrix: Any, b: Any, out: Any) -> None:
    first, last = _row_range(matrix[2], part, parts)
    multiply_rows(matrix, b, first, last, out[first:last])


@jit
def matmul(pool: int, matrix: Any, b: Any, out: Any) -> None:
    parts = part_count(pool, work(matrix[2], len(out), matrix[0].size, b.shape[1]))
    parallel(pool, _matmul_part, parts, (parts, matrix, b, out))


@jit
def _transposed_part(part: int, matrix: Any, b: Any, bounds: Any, copies: Any, out: Any) -> None:
    copy, block = divmod(part, bounds.size - 1)
    target = copies[copy - 1] if copy else out
    low, high = bounds[block], bounds[block + 1]
    target[low:high].fill(0)
    _scatter_rows(matrix, b, _row_range(matrix[2], copy, len(copies) + 1), (low, high), target)


@jit
def _add_copies(part: int, parts: int, copies: Any, out: Any) -> None:
    start, stop = share(out.size, part, parts)
    total = out.ravel()[start:stop]
    for copy in range(len(copies)):
        addend = copies[copy].ravel()[start:stop]
        for i in range(total.size):
            total[i] += addend[i]


@jit
def transposed_matmul(pool: int, matrix: Any, b: Any, out: Any) -> None:
    """Threads add into copies of a small result, or else own a block of its rows each."""
    data, indices, indptr = matrix
    height, width = out.shape
    entries = entry_at(indptr, len(b), data.size)
    steps = work(indptr, len(b), data.size, width) + out.size // 16
    parts = min(part_count(pool, steps), thread_count(pool))
    private = out.size * out.itemsize <= PRIVATE_BYTES and parts * out.size <= 4 * steps
    copies = np.empty((parts - 1 if private else 0, height, width), out.dtype)
    bounds = id_boundaries(indices[:entries], height, 1 if private else parts)
    parallel(pool, _transposed_part, parts, (matrix, b, bounds, copies, out))
    if len(copies):
        parts = part_count(pool, copies.size // 8)
        parallel(pool, _add_copies, parts, (parts, copies, out))


@jit
def _sampled_part(part: int, parts: int, pattern: Any, left: Any, right: Any, out: Any) -> None:
    _sample_rows(pattern, left, right, _row_range(pattern[1], part, parts), out)


@jit
def sampled_matmul(pool: int, pattern: Any, left: Any, right: Any, out: Any) -> None:
    indptr = pattern[1]
    out[entry_at(indptr, len(left), out.size) :].fill(0)
    parts = part_count(pool, 2 * work(indptr, len(left), out.size, left.shape[1]))
    parallel(pool, _sampled_part, parts, (parts, pattern, left, right, out))
