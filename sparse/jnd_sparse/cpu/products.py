"""Kernels for products of a CSR matrix and a dense one. No operand is empty.

An entry whose column is out of range counts for nothing.
"""

from typing import Any

import numpy as np

from jnd_kernels.native.floats import as_floats
from jnd_kernels.native.lowlevel import Function, jit, loop, u
from jnd_kernels.native.pages import use_huge_pages
from jnd_kernels.native.threads import parallel, part_count, share, thread_count
from jnd_kernels.native.vectors import Array, Code, Strip, Value, Variable, staged
from jnd_sparse.cpu.blocks import BLOCK, block_of, each_row, pick_owned, prefetch_row, room
from jnd_sparse.cpu.splitting import (
    entry_at,
    id_boundaries,
    product_parts,
    row_holding,
    row_range,
    work,
)

_LANES = 8  # entries in a vector, for a product with one column


@staged
def _multiply_wide(
    code: Code, matrix: list[Array], b: Array, rows: list[Value], out: Array
) -> None:
    data, indices, indptr = matrix
    height, width = b.shape
    for strip in code.strips(out):
        count = len(strip.starts)
        for row, start, stop in each_row(code, indptr, rows, [code.word(0), data.size]):
            # Each addition waits for the one before, so a short strip alternates between two sums.
            totals = [Variable(out.zeros(strip.lanes)) for _ in range(count * (1 + (count < 3)))]
            for entry in code.range(start, stop):
                prefetch_row(code, strip, b, indices, entry)
                column, weight = indices[entry], data[entry]
                with code.when(column < height):
                    sums = [total.value for total in totals]
                    for vector in strip.load(as_floats(b), column * width):
                        sums.append(sums.pop(0) + weight * vector)
                    for total, value in zip(totals, sums, strict=True):
                        total.value = value
            sums = [total.value for total in totals]
            vectors = [sum(sums[i + count :: count], sums[i]) for i in range(count)]
            strip.store(out, (row - rows[0]) * width, vectors)


def _vector_product(*, trusts_columns: bool) -> Function:
    """The product with one column, for which a vector holds adjacent entries.

    A row's last vector reaches into the next rows. Both forms add up in the same order.
    """

    @staged
    def multiply(code: Code, matrix: list[Array], b: Array, block: list[Any], out: Array) -> None:
        data, indices, indptr = matrix
        b = as_floats(b)
        for row, start, stop in each_row(code, indptr, *block):
            total = Variable(out.zeros(_LANES))
            for first in code.range(start, stop, _LANES):
                indices.prefetch(first + BLOCK)  # The next block's columns are checked first.
                entries = [first + i for i in range(_LANES)]
                # Single loads are as fast as a gather instruction, and on some CPUs far faster.
                if trusts_columns:
                    terms = data.load(first, _LANES) * code.vector([b[indices[e]] for e in entries])
                else:
                    pairs = ((data.peek(e), indices.peek(e)) for e in entries)
                    terms = code.vector(
                        [code.where(j < b.size, w * b.peek(j), 0) for w, j in pairs]
                    )
                total.value += code.where(code.first_lanes(stop - first, _LANES), terms, 0)
            out[row - block[0][0]] = code.lane_sum(total.value)

    return multiply


_multiply_valid = _vector_product(trusts_columns=True)
_multiply_checked = _vector_product(trusts_columns=False)


@loop
def _are_below(ids: Any, limit: int) -> bool:
    low = high = ids[0]
    for i in range(ids.size):
        low, high = min(low, ids[i]), max(high, ids[i])
    return bool(low >= 0 and high < limit)


@loop
def multiply_rows(matrix: Any, b: Any, first: int, last: int, out: Any) -> None:
    """Write rows `first` to `last` of `matrix @ b` to the top of `out`."""
    if b.shape[1] > 1:
        _multiply_wide(matrix, b, (first, last), out)
        return
    _, indices, indptr = matrix
    row = first
    while row < last:
        start = entry_at(indptr, row, indices.size)
        end = row_holding(indptr, start + BLOCK, row, last) + 1
        stop = max(entry_at(indptr, end, indices.size), start)
        block, rest = ((row, end), (start, stop)), out[row - first :]
        if stop + _LANES <= indices.size and _are_below(indices[start : stop + _LANES], b.size):
            _multiply_valid(matrix, b, block, rest)
        else:
            _multiply_checked(matrix, b, block, rest)
        row = end


def _add_row(strip: Strip, out: Array, at: Value, weight: Value, vectors: list[Value]) -> None:
    pairs = zip(strip.load(out, at), vectors, strict=True)
    strip.store(out, at, [old + weight * new for old, new in pairs])


@staged
def _scatter_rows(code: Code, matrix: list[Array], b: Array, rows: list[Value], out: Array) -> None:
    """Add the share of `matrix.T @ b` that comes from a range of `rows`."""
    data, indices, indptr = matrix
    height, width = out.shape
    for strip in code.strips(b):
        step = 1 if strip.lanes == 1 else width
        for row, start, stop in each_row(code, indptr, rows, [code.word(0), data.size]):
            vectors = strip.load(b, row * step)
            for entry in code.range(start, stop):
                prefetch_row(code, strip, out, indices, entry)
                column = indices[entry]
                with code.when(column < height):
                    _add_row(strip, out, column * step, data[entry], vectors)


@staged
def _scatter_terms(code: Code, terms: list[Array], b: Array, out: Array) -> None:
    ids, sources, weights = terms
    width = b.shape[1]
    for strip in code.strips(b):
        for i in code.range(0, ids.size):
            prefetch_row(code, strip, out, ids, i)
            _add_row(strip, out, ids[i] * width, weights[i], strip.load(b, sources[i] * width))


@jit
def _matmul_part(part: int, parts: int, matrix: Any, b: Any, out: Any) -> None:
    first, last = row_range(matrix[2], part, parts)
    multiply_rows(matrix, b, first, last, out[first:last])


@jit
def matmul(pool: int, matrix: Any, b: Any, out: Any) -> None:
    parts = product_parts(pool, matrix[2], matrix[0].size, b.shape[1])
    parallel(pool, _matmul_part, parts, (parts, matrix, b, out))


@jit
def _transposed_part(part: int, matrix: Any, b: Any, bounds: Any, copies: Any, out: Any) -> None:
    data, indices, indptr = matrix
    copy, owner = divmod(part, bounds.size - 1)
    target = copies[copy - 1] if copy else out
    low, high = bounds[owner], bounds[owner + 1]
    target[low:high].fill(0)
    if bounds.size == 2:
        _scatter_rows(matrix, b, row_range(indptr, copy, len(copies) + 1), target)
        return
    terms = room(BLOCK, indices), room(BLOCK, indptr), room(BLOCK, data)
    stop = entry_at(indptr, len(b), data.size)
    for start in range(0, stop, BLOCK):
        block = block_of(indptr, 0, len(b), start, min(start + BLOCK, stop))
        count = pick_owned(matrix, block, (low, high), terms)
        _scatter_terms((terms[0][:count], terms[1], terms[2]), b, target)


@jit
def _copies_part(part: int, parts: int, copies: Any, out: Any) -> None:
    start, stop = share(out.size, part, parts)
    total = out.ravel()[start:stop]
    for copy in range(len(copies)):
        addend = copies[copy].ravel()[start:stop]
        for i in range(total.size):
            total[i] += addend[i]


@jit
def add_copies(pool: int, copies: Any, out: Any) -> None:
    """Add to `out` the partial sums that threads have made in `copies` of it."""
    if len(copies):
        parts = part_count(pool, copies.size // 8)
        parallel(pool, _copies_part, parts, (parts, copies, out))


@jit
def transposed_matmul(pool: int, matrix: Any, b: Any, out: Any) -> None:
    """Threads add into copies of a small result, or else own a block of its rows each.

    The dtype of `indptr` must hold the number of rows too.
    """
    data, indices, indptr = matrix
    height, width = out.shape
    entries = entry_at(indptr, len(b), data.size)
    steps = work(indptr, len(b), data.size, width) + out.size // 16
    parts = min(part_count(pool, steps), thread_count(pool))
    private = (parts - 1) * out.nbytes <= 8 * work(indptr, len(b), data.size, 0)
    copies = np.empty((parts - 1 if private else 0, height, width), out.dtype)
    use_huge_pages(copies)
    bounds = id_boundaries(indices[:entries], height, 1 if private else parts)
    parallel(pool, _transposed_part, parts, (matrix, b, bounds, copies, out))
    add_copies(pool, copies, out)


@loop
def _mark_part(part: int, indices: Any, marks: Any) -> None:
    parts, width = marks.shape
    for entry in range(*share(indices.size, part, parts)):
        marks[u(part), min(u(np.int64(indices[u(entry)])), u(width - 1))] = 1


@jit
def transposed_rows(pool: int, matrix: Any, b: Any, out: Any, ids: Any, count: Any) -> None:
    """`transposed_matmul`, with the rows that no entry adds to squeezed out."""
    transposed_matmul(pool, matrix, b, out)
    indices = matrix[1][: entry_at(matrix[2], len(b), matrix[1].size)]
    parts = min(part_count(pool, indices.size // 4), thread_count(pool))
    marks = np.zeros((parts, len(out) + 1), np.uint8)
    parallel(pool, _mark_part, parts, (indices, marks))
    for part in range(1, parts):
        for row in range(len(out)):
            marks[0, row] |= marks[part, row]
    used = in_place = 0
    for row in range(len(out)):
        ids[u(used)] = row
        used += marks[0, row]
        in_place += used > row
    _copy_rows(out, ids[in_place:used], out[in_place:])
    count[()] = used


@staged
def _copy_rows(code: Code, table: Array, ids: Array, out: Array) -> None:
    """Set `out[i] = table[ids[i]]`, in the order of `i`."""
    height, width = table.shape
    for strip in code.strips(table):
        for i in code.range(0, ids.size):
            prefetch_row(code, strip, table, ids, i)
            strip.store(out, i * width, strip.load(table, code.minimum(ids[i], height - 1) * width))


@jit
def _lookup_part(part: int, parts: int, table: Any, ids: Any, out: Any) -> None:
    first, last = share(ids.size, part, parts)
    _copy_rows(table, ids[first:last], out[first:last])


@jit
def lookup(pool: int, table: Any, ids: Any, out: Any) -> None:
    parts = part_count(pool, out.size // 4)
    parallel(pool, _lookup_part, parts, (parts, table, ids, out))
