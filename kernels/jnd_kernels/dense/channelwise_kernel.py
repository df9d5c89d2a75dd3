"""Kernels for depthwise filters and max pooling.

A sample is a matrix with a row of channels for each position. Row `i` of `table` lists, for each
element of the window, the position that result `i` reads. One outside the sample is skipped.
"""

import math
from collections.abc import Iterator
from typing import Any

from jnd_kernels.dense.epilogues_kernel import checked, finish
from jnd_kernels.dense.partial_sums import add_up, shares_of
from jnd_kernels.native.lowlevel import jit
from jnd_kernels.native.threads import parallel, part_count, share
from jnd_kernels.native.vectors import Code, Strip, Value, Variable, staged

# So many positions are done together, while their data is in the cache.
_BLOCK = 64
_AHEAD = 8


def _reads(code: Code, table: Any, x: Any, i: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the elements of window `i` that lie in `x`, and the starts of their rows."""
    for k in code.range(0, table.shape[1]):
        position = table[i * table.shape[1] + k]
        with code.when(position < x.shape[0]):
            yield k, position * x.shape[1]


def _prefetch(strip: Strip, table: Any, x: Any, i: Value) -> None:
    """Ask for the last row of a later window. Earlier windows have read most of the others."""
    strip.prefetch(x, table.peek((i + (_AHEAD + 1)) * table.shape[1] - 1) * x.shape[1])


def _filled(strip: Strip, like: Any, value: float) -> list[Variable]:
    return [Variable(like.zeros(strip.lanes) + value) for _ in strip.starts]


def _add_products(totals: list[Variable], lefts: list[Value], rights: list[Value]) -> None:
    for total, left, right in zip(totals, lefts, rights, strict=True):
        total.value += left * right


def _add_to(strip: Strip, array: Any, start: Value, terms: list[Value]) -> None:
    # All are read before any is written, since two vectors may overlap.
    strip.store(array, start, [a + b for a, b in zip(strip.load(array, start), terms, strict=True)])


@jit
def _samples(x: Any, like: Any, positions: int) -> Any:
    """`x` as a matrix for each sample. It raises if the sizes do not match."""
    return x.reshape((like.shape[0], positions, like.shape[-1]))


@jit
def _blocks(part: int, parts: int, batch: int, positions: int) -> Any:
    """One part's share of the blocks of all samples."""
    return range(*share(batch * -(-positions // _BLOCK), part, parts))


@jit
def _locate(block: int, positions: int) -> tuple[int, int]:
    """The sample of a block, and its first position."""
    count = -(-positions // _BLOCK)
    return block // count, block % count * _BLOCK


@staged
def _weigh(code: Code, table: Any, x: Any, weights: Any, out: Any) -> None:
    for strip in code.strips(x):
        for i in code.range(0, table.shape[0]):
            totals = _filled(strip, x, 0)
            _prefetch(strip, table, x, i)
            strip.prefetch(out, (i + _AHEAD) * x.shape[1])
            for k, start in _reads(code, table, x, i):
                _add_products(totals, strip.load(x, start), strip.load(weights, k * x.shape[1]))
            strip.store(out, i * x.shape[1], [total.value for total in totals])


@jit
def _weigh_part(
    part: int, parts: int, table: Any, x: Any, weights: Any, then: Any, out: Any
) -> None:
    for block in _blocks(part, parts, len(x), len(table)):
        n, start = _locate(block, len(table))
        stop = min(start + _BLOCK, len(table))
        _weigh(table[start:stop], x[n], weights, out[n, start:stop])
        finish(then, n * len(table) + start, stop - start, 0, out.shape[2])


@jit
def weighted_sums(pool: int, table: Any, x: Any, weights: Any, then: Any, out: Any) -> None:
    """The sum over each window of the data times `weights`, which has a row for each element."""
    parts = part_count(pool, out.size * table.shape[1] // 16)
    rows = weights.reshape((table.shape[1], x.shape[-1]))
    work = parts, table, _samples(x, x, -1), rows, checked(then, out), _samples(out, x, len(table))
    parallel(pool, _weigh_part, parts, work)


@staged
def _correlate(code: Code, table: Any, x: Any, y: Any, sums: Any) -> None:
    """Add one block's products to `sums`. Added one by one, they would be rounded away."""
    for strip in code.strips(x):
        for k in code.range(0, table.shape[1]):
            totals = _filled(strip, x, 0)
            for i in code.range(0, table.shape[0]):
                position = table[i * table.shape[1] + k]
                with code.when(position < x.shape[0]):
                    data = strip.load(x, position * x.shape[1])
                    _add_products(totals, data, strip.load(y, i * x.shape[1]))
            _add_to(strip, sums, k * x.shape[1], [total.value for total in totals])


@jit
def _correlate_part(part: int, parts: int, table: Any, x: Any, y: Any, sums: Any) -> None:
    for block in _blocks(part, parts, len(x), len(table)):
        n, start = _locate(block, len(table))
        stop = start + _BLOCK
        _correlate(table[start:stop], x[n], y[n, start:stop], sums[part])


@jit
def weight_gradient(pool: int, table: Any, x: Any, y: Any, out: Any) -> None:
    """The gradient of `weighted_sums` for its weights, where `y` is the cotangent."""
    parts = part_count(pool, y.size * table.shape[1] // 16)
    sums = shares_of(out, parts).reshape((parts, table.shape[1], x.shape[-1]))
    sums[...] = 0
    work = parts, table, _samples(x, x, -1), _samples(y, x, len(table)), sums
    parallel(pool, _correlate_part, parts, work)
    add_up(sums.reshape((parts, out.size)), out)


def _search(code: Code, strip: Strip, table: Any, x: Any, i: Value) -> list[list[Value]]:
    """The maxima of window `i`, and which element is the first to hold each. NaN always wins."""
    maxima, winners = _filled(strip, x, -math.inf), _filled(strip, x, 0)
    for k, start in _reads(code, table, x, i):
        for value, best, winner in zip(strip.load(x, start), maxima, winners, strict=True):
            is_nan = Value(code, code.builder.fcmp_unordered("!=", value.ir, value.ir))
            wins = (value > best.value) | is_nan
            best.value = code.where(wins, value, best.value)
            winner.value = code.where(wins, code.to_float(k, x), winner.value)
    return [[found.value for found in some] for some in (maxima, winners)]


@staged
def _pool(code: Code, table: Any, x: Any, out: Any) -> None:
    for strip in code.strips(x):
        for i in code.range(0, table.shape[0]):
            strip.store(out, i * x.shape[1], _search(code, strip, table, x, i)[0])


@jit
def _pool_part(part: int, parts: int, table: Any, x: Any, out: Any) -> None:
    for block in _blocks(part, parts, len(x), len(table)):
        n, start = _locate(block, len(table))
        stop = start + _BLOCK
        _pool(table[start:stop], x[n], out[n, start:stop])


@jit
def maxima(pool: int, table: Any, x: Any, out: Any) -> None:
    """The maximum of each window."""
    parts = part_count(pool, out.size * table.shape[1] // 8)
    work = parts, table, _samples(x, x, -1), _samples(out, x, len(table))
    parallel(pool, _pool_part, parts, work)


@staged
def _route(code: Code, table: Any, x: Any, y: Any, out: Any) -> None:
    for strip in code.strips(x):
        for i in code.range(0, table.shape[0]):
            winners, gradients = _search(code, strip, table, x, i)[1], strip.load(y, i * x.shape[1])
            for k, start in _reads(code, table, x, i):
                won = [winner.equals(code.to_float(k, x)) for winner in winners]
                terms = [code.where(w, g, 0) for w, g in zip(won, gradients, strict=True)]
                _add_to(strip, out, start, terms)


@jit
def _route_sample(n: int, table: Any, x: Any, y: Any, out: Any) -> None:
    cleared = out[n].ravel()
    for i in range(cleared.size):
        cleared[i] = 0
    for start in range(0, len(table), _BLOCK):
        _route(table[start : start + _BLOCK], x[n], y[n, start : start + _BLOCK], out[n])


@jit
def maxima_gradient(pool: int, table: Any, x: Any, y: Any, out: Any) -> None:
    """Send each element of the cotangent `y` to the input that won its window."""
    data = _samples(x, x, -1)
    work = table, data, _samples(y, x, len(table)), _samples(out, x, data.shape[1])
    parallel(pool, _route_sample, len(x), work)
