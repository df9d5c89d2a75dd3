"""The kernel for the two sums that batch normalization takes, forward and backward."""

import math
from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import jit
from jnd_kernels.native.threads import parallel, part_count, share
from jnd_kernels.native.vectors import CACHE_LINE, Code, Value, staged

# Rows are joined to at least this length, and to a whole number of the widest vectors.
_ROW_LENGTH, _LANES = 256, CACHE_LINE // 8
# So many rows are added before their sums go back to memory.
_ROWS = 4


@staged
def _add_rows(code: Code, u: Any, u0: Any, v: Any, v0: Any, plain: Any, weighted: Any) -> None:
    """Add a block of `_ROWS` rows, or what there is of one."""
    length = u0.size

    def add(column: Value, starts: list[Value], lanes: int) -> None:
        first, second, u_origin, v_origin = (
            x.load(column, lanes) for x in (plain, weighted, u0, v0)
        )
        for start in starts:
            term = code.to_float64(u.load(start, lanes)) - u_origin
            first += term
            second += term * (code.to_float64(v.load(start, lanes)) - v_origin)
        plain[column], weighted[column] = first, second

    for is_whole in code.either(u.size.equals(_ROWS * length)):
        if is_whole:
            for column in code.range(0, length, code.full_lanes(u0)):
                add(column, [column + row * length for row in range(_ROWS)], code.full_lanes(u0))
            continue
        for start in code.range(0, u.size, length):
            for column in code.range(0, code.minimum(u.size - start, length)):
                add(column, [start + column], 1)


@jit
def _sum_part(part: int, parts: int, u: Any, v: Any, origins: Any, sums: Any) -> None:
    size = _ROWS * origins.shape[1]
    u0, v0, plain, weighted = origins[0], origins[1], sums[part, 0], sums[part, 1]
    for block in range(*share(-(-u.size // size), part, parts)):
        start, stop = block * size, (block + 1) * size
        _add_rows(u[start:stop], u0, v[start:stop], v0, plain, weighted)


@jit
def channel_sums(pool: int, u: Any, u0: Any, v: Any, v0: Any, plain: Any, weighted: Any) -> None:
    """For each of the last axis's channels, the sums of `u - u0` and `(u - u0) * (v - v0)`."""
    channels = u.shape[-1]
    if u.size != v.size or not u0.size == v0.size == plain.size == weighted.size == channels > 0:
        raise IndexError
    unit = channels * _LANES // math.gcd(channels, _LANES)
    length = -(-_ROW_LENGTH // unit) * unit
    origins = np.empty((2, length))
    for c in range(length):
        origins[0, c], origins[1, c] = u0.flat[c % channels], v0.flat[c % channels]
    parts = part_count(pool, u.size // 4)
    sums = np.zeros((parts, 2, length))
    parallel(pool, _sum_part, parts, (parts, u.ravel(), v.ravel(), origins, sums))
    for c in range(channels):
        first = second = 0.0
        for part in range(parts):
            for at in range(c, length, channels):
                first, second = first + sums[part, 0, at], second + sums[part, 1, at]
        plain.flat[c], weighted.flat[c] = first, second
