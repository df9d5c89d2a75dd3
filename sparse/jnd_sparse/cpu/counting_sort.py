"""Counting sorts, which move each entry to the row that its key names."""

from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import inlined, jit, loop, u
from jnd_kernels.native.memory import AHEAD, prefetch
from jnd_kernels.native.pages import use_huge_pages
from jnd_kernels.native.threads import parallel, part_count, share, thread_count
from jnd_sparse.cpu.spans import clamp, clear_padding


@loop
def _count_part(part: int, keys: Any, cursors: Any) -> None:
    parts, height = cursors.shape
    for row in range(height):
        cursors[u(part), row] = 0
    for entry in range(*share(keys.size, part, parts)):
        if 0 <= keys[u(entry)] < height:
            cursors[u(part), u(keys[u(entry)])] += 1


@jit
def _lay_out(pool: int, keys: Any, indptr: Any) -> Any:
    """Fill `indptr`, and give each part a cursor in each row. So tall results get few parts."""
    height = indptr.size - 1
    parts = min(min(part_count(pool, keys.size), thread_count(pool)), 1 + keys.size // indptr.size)
    cursors = np.empty((parts, height), indptr.dtype)
    use_huge_pages(cursors)
    parallel(pool, _count_part, parts, (keys, cursors))
    indptr[0] = total = 0
    for row in range(height):
        for part in range(parts):
            cursors[part, row], total = total, total + cursors[part, row]
        indptr[row + 1] = total
    return cursors


@inlined
def _place(keys: Any, entry: int, value: Any, column: Any, cursors: Any, out: Any) -> None:
    if entry + 2 * AHEAD < keys.size and cursors.size:
        prefetch(cursors, keys[u(entry + 2 * AHEAD)])
        coming = cursors[u(clamp(keys[u(entry + AHEAD)], 0, cursors.size - 1))]
        prefetch(out[0], coming)
        prefetch(out[1], coming)
    row = keys[u(entry)]
    if 0 <= row < cursors.size:
        at = cursors[u(row)]
        cursors[u(row)] = at + 1
        out[0][u(at)], out[1][u(at)] = value, column


@loop
def _transpose_part(part: int, x: Any, cursors: Any, out: Any) -> None:
    data, indices, indptr = x
    own = cursors[part]
    start, last = share(indices.size, part, len(cursors))
    for row in range(indptr.size - 1):
        stop = clamp(indptr[row + 1], start, last)
        for entry in range(start, stop):
            _place(indices, entry, data[u(entry)], row, own, out)
        start = stop


@jit
def transpose(pool: int, x: Any, out: Any) -> None:
    indices = x[1][: clamp(x[2][-1], 0, x[0].size)]
    cursors = _lay_out(pool, indices, out[2])
    parallel(pool, _transpose_part, len(cursors), ((x[0], indices, x[2]), cursors, out))
    clear_padding(out[2], out[0])


@loop
def _triplets_part(part: int, triplets: Any, cursors: Any, out: Any) -> None:
    data, rows, columns = triplets
    own = cursors[part]
    for entry in range(*share(rows.size, part, len(cursors))):
        _place(rows, entry, data[u(entry)], columns[u(entry)], own, out)


@jit
def group_triplets(pool: int, triplets: Any, out: Any) -> None:
    cursors = _lay_out(pool, triplets[1], out[2])
    parallel(pool, _triplets_part, len(cursors), (triplets, cursors, out))
    clear_padding(out[2], out[0])
