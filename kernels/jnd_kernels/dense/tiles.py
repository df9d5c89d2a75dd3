"""The inner loops of a matrix product, for kernels: a few rows at a time, times a packed panel.

A panel holds up to `DEPTH` rows of the right factor, as strips of columns that are each contiguous.
It stays in the second-level cache, while a tile of the left factor stays in the first.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import INT, jit
from jnd_kernels.native.vectors import CACHE_LINE, Code, Value, Variable, staged

TILE_ROWS = 6  # With up to 4 vectors each, their sums fill the registers.
DEPTH, WIDTH = 256, 128


@jit
def aligned(size: int, like: Any) -> Any:
    """Memory for `size` elements, whose vectors never straddle two cache lines."""
    storage = np.empty(size + CACHE_LINE, like.dtype)
    skipped = -np.int64(storage.ctypes.data) % CACHE_LINE // like.itemsize
    return storage[skipped : skipped + size]


@jit
def steps(count: int, step: int) -> Any:
    """The first `count` multiples of `step`."""
    offsets = np.empty(count, np.int64)
    for i in range(count):
        offsets[i] = i * step
    return offsets


def _strips(code: Code, like: Any, width: Value) -> Iterator[tuple[Value, range]]:
    """Loop over strips that cover `width` columns: where each starts, and its vectors in it."""
    lanes, done = code.full_lanes(like), code.word(0)
    for vectors in (4, 2, 1) if lanes * like.itemsize == CACHE_LINE else (2, 1):
        step = vectors * lanes
        stop = (width + (lanes - 1)) // step * step
        for left in code.range(done, stop, step):
            yield left, range(0, step, lanes)
        done = stop


@staged
def pack(code: Code, b: Any, starts: Any, step: Any, width: Any, panel: Any) -> None:
    """Fill a panel with `b[starts[j] + c * step]`, for each `c` below `width`."""

    depth: Value = starts.size

    def place(left: Value, vectors: range, j: Value) -> Value:
        return j * vectors.stop + left * depth

    for is_dense in code.either(step.equals(1) & (width & (code.full_lanes(b) - 1)).equals(0)):
        # Either way, `b` is read along its rows.
        if is_dense:
            for j in code.range(0, starts.size):
                for left, vectors in _strips(code, b, width):
                    for at in vectors:
                        row = b.load(starts[j] + left + at, vectors.step)
                        panel[place(left, vectors, j) + at] = row
            continue
        for left, vectors in _strips(code, b, width):
            for c in code.range(0, vectors.stop, vectors.step):
                # The last column fills up the last vector.
                columns = code.minimum(code.counting(vectors.step) + (left + c), width - 1) * step
                for j in code.range(0, starts.size):
                    panel[place(left, vectors, j) + c] = _gathered(b, starts[j], columns)


def _gathered(b: Any, start: Value, offsets: Value) -> Value:
    """`b` at `start + offsets`, with `offsets` kept in scalar registers over a loop."""
    builder, vector = b.code.builder, b.zeros(offsets.lanes).ir
    for lane in map(INT, range(offsets.lanes)):
        offset = Value(b.code, builder.extract_element(offsets.ir, lane))
        vector = builder.insert_element(vector, b[start + offset].ir, lane)
    return Value(b.code, vector)


@staged
def multiply(
    code: Code, factor: Any, panel: Any, out: Any, stride: Any, width: Any, adds: Any, edge: Any
) -> None:
    """Store a tile times `panel` in the rows of `out`, or if `adds` is not 0, add it to them.

    The tile is `x[rows[i] + columns[j]]`, for `factor = (x, rows, columns)`, with 1 to `TILE_ROWS`
    rows. `edge` is scratch memory for `TILE_ROWS * WIDTH` elements.
    """
    x, rows, columns = factor
    starts = [rows.peek(code.word(i)) for i in range(TILE_ROWS)]
    for left, vectors in _strips(code, x, width):
        lanes, count = vectors.step, code.minimum(width - left, vectors.stop)
        for i in range(TILE_ROWS):
            out.prefetch(i * stride + left)
        tile = [[Variable(x.zeros(lanes)) for _ in vectors] for _ in starts]
        for j in code.range(0, columns.size):
            place = left * columns.size + j * vectors.stop
            rights = [panel.load(place + at, lanes) for at in vectors]
            for start, totals in zip(starts, tile, strict=True):
                element = x[start + columns[j]]
                for total, right in zip(totals, rights, strict=True):
                    total.value += element * right
        for is_whole in code.either(count.equals(vectors.stop)):
            for i, totals in enumerate(tile):
                sums = [(at, total.value) for at, total in zip(vectors, totals, strict=True)]
                if is_whole:
                    with code.when(rows.size > i):
                        _write(code, out, adds, [(i * stride + left + at, v) for at, v in sums])
                else:
                    for at, v in sums:
                        edge[code.word(i * WIDTH + at)] = v
            for row in () if is_whole else code.range(0, rows.size):
                for c in code.range(0, count):
                    _write(code, out, adds, [(row * stride + left + c, edge[row * WIDTH + c])])


def _write(code: Code, out: Any, adds: Value, values: list[tuple[Value, Value]]) -> None:
    for is_first in code.either(adds.equals(0)):
        for place, value in values:
            out[place] = value if is_first else out.load(place, value.lanes) + value
