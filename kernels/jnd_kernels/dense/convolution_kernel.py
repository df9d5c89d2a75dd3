"""A kernel that multiplies by a matrix of patches without building it.

Element (i, j) of that matrix is `x[rows[i] + columns[j]]`. With a row for each position of a window
and a column for each of its elements, the product is a convolution. With the two swapped, it is
the gradient of the weight. The right factor is read in place too, so a weight is never reordered:
its element (j, f) is `b[starts[j] + f * step]`.
"""

from typing import Any

import numpy as np

from jnd_kernels.dense.epilogues_kernel import checked, finish
from jnd_kernels.dense.partial_sums import add_up, shares_of
from jnd_kernels.dense.tiles import DEPTH, TILE_ROWS, WIDTH, aligned, multiply, pack
from jnd_kernels.native.lowlevel import jit, loop
from jnd_kernels.native.memory import AHEAD, LINE
from jnd_kernels.native.threads import MIN_PART_WORK, parallel, part_count, share, thread_count
from jnd_kernels.native.vectors import Code, staged

# A panel is packed once for so many tiles at most, whose results stay in the second-level cache.
_BLOCK_TILES = 96
_MIN_BLOCK_TILES = _COPIED_TILES = 8
_TASKS_PER_THREAD = 4
# A share of the columns must be this long to pay for a result of its own.
_MIN_SPLIT_DEPTH = 4 * DEPTH


@staged
def _copy_tiles(code: Code, x: Any, start: Any, count: Any, columns: Any, tiles: Any) -> None:
    """Copy `count` tiles of adjacent rows, so that each is contiguous."""
    for j in code.range(0, columns.size):
        for line in range(0, _COPIED_TILES * TILE_ROWS + LINE, LINE):
            x.prefetch(start + line + columns.peek(j + AHEAD))
        for i in code.range(0, count):
            row = x.load(start + i * TILE_ROWS + columns[j], TILE_ROWS)
            tiles.store((i * DEPTH + j) * TILE_ROWS, row)


@loop
def _adjacent_tiles(rows: Any) -> int:
    """How many of the first tiles have rows that follow each other in memory."""
    count = 0
    while count < min(rows.size, _COPIED_TILES * TILE_ROWS) and rows[count] == rows[0] + count:
        count += 1
    return count // TILE_ROWS


@loop
def _block(
    patches: Any, right: Any, out: Any, stride: int, width: int, scratch: Any, then: Any
) -> None:
    """Some rows and `width` columns of the product. The rows of `out` are `stride` apart.

    `then` is the epilogue, and the row and column of the result at which `out` starts.
    """
    (x, rows, columns), (panel, edge, tiles, tile_rows, tile_columns) = patches, scratch
    (b, starts, step), rounds = right, -(-columns.size // DEPTH)
    for k in range(rounds):
        first, last = share(columns.size, k, rounds)
        some = columns[first:last]
        pack(b, starts[first:last], step, width, panel)
        copied = used = 0
        for top in range(0, rows.size, TILE_ROWS):
            factor = x, rows[top : top + TILE_ROWS], some
            if used == copied and width > 32:
                # Each column lies in a cache line of its own, and these would evict each other.
                copied, used = _adjacent_tiles(rows[top:]), 0
                if copied:
                    _copy_tiles(x, rows[top], copied, some, tiles)
            if used < copied:
                factor = tiles[used * DEPTH * TILE_ROWS :], tile_rows, tile_columns[: some.size]
                used += 1
            multiply(factor, panel, out[top * stride :], stride, width, k, edge)
            if k == rounds - 1:
                finish(then[0], then[1] + top, min(rows.size - top, TILE_ROWS), then[2], width)


@jit
def _product_part(
    part: int, parts: int, shares: Any, patches: Any, right: Any, then: Any, outs: Any
) -> None:
    (x, rows, columns), (blocks, groups, panels, channels, stride) = patches, shares
    b, starts, step, group_step = right
    filters, tiles = stride // groups, -(-rows.size // TILE_ROWS)
    steps = np.empty(DEPTH + TILE_ROWS, rows.dtype)
    for i in range(steps.size):
        steps[i] = i if i < TILE_ROWS else (i - TILE_ROWS) * TILE_ROWS
    panel, edge = aligned(DEPTH * WIDTH, x), aligned(TILE_ROWS * WIDTH, x)
    scratch = (
        panel,
        edge,
        aligned(_COPIED_TILES * TILE_ROWS * DEPTH, x),
        steps[:TILE_ROWS],
        steps[TILE_ROWS:],
    )
    for task in range(*share(len(outs) * blocks * groups * panels, part, parts)):
        split, block = divmod(task // panels // groups, blocks)
        group, left = task // panels % groups, task % panels * WIDTH
        top, bottom = share(tiles, block, blocks)
        first, last = share(columns.size, split, len(outs))
        own = x[group * channels :], rows[top * TILE_ROWS : bottom * TILE_ROWS], columns[first:last]
        factor = b[group * group_step + left * step :], starts[first:last], step
        target = outs[split][top * TILE_ROWS * stride + group * filters + left :]
        place = then, top * TILE_ROWS, group * filters + left
        _block(own, factor, target, stride, min(filters - left, WIDTH), scratch, place)


@loop
def _largest(offsets: Any) -> Any:
    """The largest offset. A negative one counts as huge."""
    largest: Any = 0
    for i in range(offsets.size):
        largest = max(largest, np.int64(np.uint32(offsets[i])))
    return largest


@jit
def _plan(pool: int, rows: int, columns: int, panels: int, work: int) -> tuple[int, int]:
    """Into how many shares to cut the rows and the columns, so that all threads have work."""
    tiles, threads = -(-rows // TILE_ROWS), thread_count(pool)
    blocks = -(-tiles // _BLOCK_TILES)
    wanted = -(-min(part_count(pool, work), _TASKS_PER_THREAD * threads) // panels)
    splits = max(min(-(-wanted // blocks), columns // _MIN_SPLIT_DEPTH), 1)
    blocks = max(blocks, min(-(-wanted // splits), tiles // _MIN_BLOCK_TILES))
    if blocks * splits * panels % threads and wanted > 1:
        blocks = min(-(-blocks // threads) * threads, tiles)
    return blocks, splits


@jit
def product(
    pool: int, x: Any, rows: Any, columns: Any, right: Any, groups: int, then: Any, out: Any
) -> None:
    """The patches times the matrix `right = (b, starts, step, group_step)`.

    Each group has its own share of the last axes of `x` and `out`, and starts `group_step` further
    into `b`. The other axes of `out` run through the rows of the patches.
    """
    b, starts, step, group_step = right
    channels, stride = x.shape[-1] // groups, out.shape[-1]
    last_x = _largest(rows) + _largest(columns) + channels * (groups - 1)
    last_b = _largest(starts) + step * (stride // groups - 1) + group_step * (groups - 1)
    fits = starts.size == columns.size > 0 and out.size == rows.size * stride
    if not fits or min(step, group_step, groups - 1) < 0 or last_x >= x.size or last_b >= b.size:
        raise IndexError
    panels, work = -(-(stride // groups) // WIDTH), out.size * columns.size // 32
    depth = 0 if then[0].size else columns.size  # An epilogue needs whole sums.
    blocks, splits = _plan(pool, rows.size, depth, groups * panels, work)
    outs = shares_of(out, splits)
    # Parts of one task or two would leave a thread idle at the end.
    parts = min(max(work // MIN_PART_WORK, 1), splits * blocks * groups * panels)
    shares, patches = (blocks, groups, panels, channels, stride), (x.ravel(), rows, columns)
    factor = b.ravel(), starts, step, group_step
    parallel(pool, _product_part, parts, (parts, shares, patches, factor, checked(then, out), outs))
    add_up(outs, out)
