"""CSR x CSR, one row of the result at a time.

A worker sums a row in a dense vector, and marks its columns in a tree of bits. Reading the tree
gives the columns in order, in time that follows their number.
"""

from typing import Any

import numpy as np

from jnd_kernels.native.bits import lowest_bit
from jnd_kernels.native.lowlevel import fetch_add, jit, loop, on_stack, u
from jnd_kernels.native.memory import move
from jnd_kernels.native.pages import use_huge_pages
from jnd_kernels.native.threads import parallel, part_count, thread_count
from jnd_sparse.cpu.spans import clear_padding, lay_out, look_ahead, picked_span, span

_ROWS_AT_ONCE = 32
_TOP_WORDS = 32  # The top level of the tree is scanned whole.


@loop
def _terms(entry: int, a: Any, b: Any) -> Any:
    """The span of the entries of `b` that an entry of `a` multiplies."""
    look_ahead(a[1], entry, *b)
    return picked_span(b[2], np.int64(a[1][u(entry)]), b[0].size)


@loop
def _next_rows(queue: int, height: int) -> tuple[int, int]:
    first = fetch_add(queue, _ROWS_AT_ONCE)
    return first, min(first + _ROWS_AT_ONCE, height)


@loop
def _count_part(worker: int, queue: int, a: Any, b: Any, lengths: Any, all_marks: Any) -> None:
    marks, width = all_marks[worker], all_marks.shape[1]
    marks[:] = 0
    first, last = _next_rows(queue, lengths.size)
    while first < last:
        for row in range(first, last):
            start, stop = span(a[2], row, a[0].size)
            count = 0
            for entry in range(start, stop):
                for term in range(*_terms(entry, a, b)):
                    column = u(b[1][u(term)])
                    if column < u(width):
                        count += marks[column] != stop
                        marks[column] = stop
            lengths[row] = count
        first, last = _next_rows(queue, lengths.size)


@loop
def _descend(level: Any, words: Any, count: int, children: Any) -> int:
    """List and clear the bits in the first `count` of these `words` of a level. Count them."""
    found = 0
    for i in range(count):
        index = np.int64(words[i])
        word, level[u(index)] = level[u(index)], 0
        while word:
            children[u(found)] = 64 * index + lowest_bit(word)
            word &= word - 1
            found += 1
    return found


@loop
def _multiply_part(
    worker: int, queue: int, a: Any, b: Any, out: Any, top: int, scratch: Any
) -> None:
    data, indices, indptr = out
    tree, sums = scratch[0][worker], scratch[1][worker]
    columns, spare = scratch[2][worker, 0], scratch[2][worker, 1]
    depth, width = len(tree), sums.size
    tree[:] = sums[:] = 0
    first, last = _next_rows(queue, indptr.size - 1)
    while first < last:
        for row in range(first, last):
            at, stop = span(indptr, row, data.size)
            if at == stop:
                continue
            for entry in range(*span(a[2], row, a[0].size)):
                weight = a[0][u(entry)]
                for term in range(*_terms(entry, a, b)):
                    bit = np.int64(b[1][u(term)])
                    if 0 <= bit < width:
                        sums[u(bit)] += weight * b[0][u(term)]
                        for level in range(depth):
                            tree[level, u(bit >> 6)] |= 1 << (bit & 63)
                            bit >>= 6
            for word in range(top):
                columns[word] = word
            count = top
            for level in range(depth - 1, -1, -1):
                count = _descend(tree[level], columns, count, spare)
                columns, spare = spare, columns
            move(indices, at, columns, 0, min(count, stop - at))
            for i in range(count):
                if at + i < stop:
                    data[u(at + i)] = sums[u(columns[i])]
                sums[u(columns[i])] = 0
        first, last = _next_rows(queue, indptr.size - 1)


@jit
def product(pool: int, a: Any, b: Any, width: int, out: Any, needed: Any, lengths: Any) -> None:
    terms = int(max(a[2][-1], 0) * (1 + max(b[2][-1], 0) / b[2].size))  # a guess
    workers = min(min(part_count(pool, terms), thread_count(pool)), 1 + terms // (width + 1))
    marks = np.empty((workers, width), a[2].dtype)
    use_huge_pages(marks)
    parallel(pool, _count_part, workers, (on_stack(0), a, b, lengths, marks))
    lay_out(lengths, out, needed)
    if out[0].size:
        depth, top = 1, (width + 63) >> 6
        while top > _TOP_WORDS:
            depth, top = depth + 1, (top + 63) >> 6
        trees = np.empty((workers, depth, (width + 63) >> 6), np.int64)
        sums = np.empty((workers, width), out[0].dtype)
        use_huge_pages(sums)
        scratch = trees, sums, np.empty((workers, 2, width), out[1].dtype)
        parallel(pool, _multiply_part, workers, (on_stack(0), a, b, out, top, scratch))
    clear_padding(out[2], out[0])
