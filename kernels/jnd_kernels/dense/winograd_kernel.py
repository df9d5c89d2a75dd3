"""Kernels for 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3), with 16 products in place of 36.

A patch of 4 x 4 inputs gives 2 x 2 outputs. Row `i` of `reads` and of `writes` lists their
positions in a sample, and one outside it is skipped. Patches and filters are each transformed into
*terms*. Equal terms meet in a matrix product, and a last transform gives the result. As in the
literature, `u` holds the terms of the filters, `v` those of the data and `m` their products. `z`
holds those of a cotangent.

The transforms subtract, so they would turn an infinity into NaN. A task whose result is not finite
therefore runs again, with transforms that only copy.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jnd_kernels.dense.epilogues_kernel import checked, finish
from jnd_kernels.dense.partial_sums import add_up, shares_of
from jnd_kernels.dense.tiles import DEPTH, TILE_ROWS, WIDTH, aligned, multiply, pack, steps
from jnd_kernels.native.lowlevel import Function, jit, loop
from jnd_kernels.native.memory import LINE
from jnd_kernels.native.threads import parallel, share, thread_count
from jnd_kernels.native.vectors import Code, Value, Variable, staged

_TAPS = 9
# The patches whose terms are made at once. More would not stay in the second-level cache.
_BLOCK = 8 * TILE_ROWS
_GRADIENT_BLOCK, _GRADIENT_CHANNELS = 64, 16 * TILE_ROWS


class _Algorithm(NamedTuple):
    """Along one axis, `y = output.T @ ((data @ x) * (filter @ w))`."""

    data: Any
    filter: Any
    output: Any


_WINOGRAD = _Algorithm(
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    [[1, 0], [1, 1], [1, -1], [0, -1]],
)
_OUTPUT, _TAP = np.transpose(list(itertools.product(range(2), range(3))))
_DIRECT = _Algorithm(np.eye(4)[_OUTPUT + _TAP], np.eye(3)[_TAP], np.eye(2)[_OUTPUT])
_FEW_TERMS, _ALL_TERMS = len(_WINOGRAD.data) ** 2, len(_DIRECT.data) ** 2


def _rows(operand: Any, count: int, width: Value) -> list[tuple[Value, Value]]:
    """Where each row of `(array, positions, stride)` starts, and whether it lies in the array."""
    array, positions, stride = operand
    starts = [positions[array.code.word(i)] * stride for i in range(count)]
    return [(start, start + width <= array.size) for start in starts]


def _combine(code: Code, matrix: Any, source: Any, target: Any, width: Value, probe: Any) -> None:
    x, lanes = source[0], probe.value.lanes
    inputs = [
        (code.where(exists, start, 0), code.first_lanes(code.where(exists, width, 0), lanes))
        for start, exists in _rows(source, matrix.shape[1], width)
    ]
    outputs = _rows(target, len(matrix), width)
    for first in code.range(0, width, lanes):
        column = code.minimum(first, width - lanes)
        values = [code.where(mask, x.load(start + column, lanes), 0) for start, mask in inputs]
        for factors, (start, exists) in zip(matrix.tolist(), outputs, strict=True):
            terms = (
                value * factor for value, factor in zip(values, factors, strict=True) if factor
            )
            total = functools.reduce(Value.__add__, terms)
            with code.when(exists):
                target[0][start + column] = total
                probe.value += total - total


def _transform(matrix_of: Callable[[_Algorithm], Any]) -> Function:
    """Code that applies a matrix along both axes, to `width` columns. It gives 1 if all are finite.

    `terms` chooses the algorithm.
    """

    def apply(code: Code, terms: Any, source: Any, target: Any, width: Any) -> Value:
        probe = Variable(source[0].zeros(code.full_lanes(source[0])))
        for is_fast in code.either(terms.equals(_FEW_TERMS)):
            matrix = matrix_of(_WINOGRAD if is_fast else _DIRECT)
            _combine(code, np.kron(matrix, matrix), source, target, width, probe)
        return code.where(code.lane_sum(probe.value).equals(0), code.word(1), 0)

    return staged(apply)


_from_data = _transform(lambda algorithm: algorithm.data)
_from_filter = _transform(lambda algorithm: algorithm.filter)
_from_output = _transform(lambda algorithm: algorithm.output)
_to_filter = _transform(lambda algorithm: np.transpose(algorithm.filter))
_to_output = _transform(lambda algorithm: np.transpose(algorithm.output))


@loop
def _spaced(size: int) -> int:
    """A stride for rows of `size`. An odd number of cache lines keeps them from evicting others."""
    return (-(-size // LINE) | 1) * LINE


@loop
def _patch_rows(operand: Any, i: int, channel: int) -> Any:
    """The rows of patch `i` of `(samples, table, channels)`, from `channel` on."""
    samples, table, channels = operand
    return samples[i // len(table), channel:], table[i % len(table)], channels


@loop
def _finish_patch(then: Any, out: Any, i: int, left: int, width: int) -> None:
    samples, table, filters = out
    count = samples.shape[1] // filters
    for position in table[i % len(table)]:
        if 0 <= position < count:
            finish(then, i // len(table) * count + position, 1, left, width)


@jit
def _correlate_task(terms: int, data: Any, weight: Any, out: Any, then: Any, task: Any) -> Any:
    """Some patches, for `width` filters. It tells whether the results are finite."""
    (start, stop, left, width), (w, channel_step, filter_step, first_tap, tap_step) = task, weight
    channels, order = data[2], steps(max(DEPTH, _ALL_TERMS), 1)
    rounds, v_step, m_step = -(-channels // DEPTH), _spaced(channels), _spaced(width)
    panel = _spaced(-(-channels // rounds) * m_step)
    v_stride, m_stride = _spaced(terms * v_step), _spaced(terms * m_step)
    # Until the filters are transformed, their taps lie where `v` and `m` will.
    u_size, v_size = rounds * terms * panel, _BLOCK * v_stride
    memory = aligned(u_size + max(v_size + _BLOCK * m_stride, _TAPS * panel), w)
    u, v, m = memory[:u_size], memory[u_size:], memory[u_size + v_size :]
    edge, rows, is_finite = aligned(TILE_ROWS * WIDTH, w), steps(TILE_ROWS, v_stride), 1
    for r in range(rounds):
        top, bottom = share(channels, r, rounds)
        starts = steps(bottom - top, channel_step)
        for tap in range(_TAPS):
            source = w[left * filter_step + top * channel_step + first_tap + tap * tap_step :]
            pack(source, starts, filter_step, width, v[tap * panel :])
        _from_filter(terms, (v, order, panel), (u[r * terms * panel :], order, panel), panel)
    for first in range(start, stop, _BLOCK):
        count = min(stop - first, _BLOCK)
        for i in range(count):
            target = v[i * v_stride :], order, v_step
            _from_data(terms, _patch_rows(data, first + i, 0), target, channels)
        for k in range(terms):
            for r in range(rounds):
                top, bottom = share(channels, r, rounds)
                columns = order[: bottom - top]
                for i in range(0, count, TILE_ROWS):
                    tile = v[i * v_stride + k * v_step + top :], rows[: count - i], columns
                    sums = m[i * m_stride + k * m_step :]
                    multiply(tile, u[(r * terms + k) * panel :], sums, m_stride, width, r, edge)
        for i in range(count):
            source = m[i * m_stride :], order, m_step
            is_finite &= _to_output(terms, source, _patch_rows(out, first + i, left), width)
            _finish_patch(then, out, first + i, left, width)
    return is_finite


@loop
def _span(total: int, part: int, parts: int) -> tuple[int, int]:
    """The start and size of a share of the channels, in whole cache lines. The last may be less."""
    start, stop = share(-(-total // LINE), part, parts)
    return start * LINE, min(stop * LINE, total) - start * LINE


@jit
def _correlate_part(
    part: int, shares: int, panels: int, data: Any, weight: Any, out: Any, then: Any
) -> None:
    patches = share(len(data[0]) * len(data[1]), part // panels, shares)
    task = patches + _span(out[2], part % panels, panels)
    for terms in (_FEW_TERMS, _ALL_TERMS):
        if _correlate_task(terms, data, weight, out, then, task):
            return


@jit
def _operands(x: Any, reads: Any, y: Any, writes: Any) -> Any:
    fits = reads.shape == (len(writes), 16) and writes.shape[1] == 4 and len(x) == len(y)
    if not (fits and min(x.shape[-1], y.shape[-1]) >= LINE and min(x.size, y.size, reads.size) > 0):
        raise IndexError
    data = x.reshape((len(x), -1)), reads, x.shape[-1]
    return data, (y.reshape((len(y), -1)), writes, y.shape[-1])


@jit
def _share_count(pool: int, tasks: int, patches: int) -> int:
    """Into how many shares to cut the patches, so that all threads have as many tasks."""
    threads = thread_count(pool)
    return max(min(threads // math.gcd(tasks, threads), patches // _BLOCK), 1)


@jit
def correlate(
    pool: int, x: Any, w: Any, reads: Any, writes: Any, backward: int, then: Any, y: Any
) -> None:
    """The convolution of `x`, or `backward`, its transpose. `w` is (filter, channel, 3, 3)."""
    data, out = _operands(x, reads, y, writes)
    channels, filters = data[2], out[2]
    if w.size != channels * filters * _TAPS:
        raise IndexError
    strides = (filters * _TAPS, _TAPS, 8, -1) if backward else (_TAPS, channels * _TAPS, 0, 1)
    panels = -(-filters // WIDTH)
    shares = _share_count(pool, panels, len(x) * len(reads))
    work = shares, panels, data, (w.ravel(), *strides), out, checked(then, y)
    parallel(pool, _correlate_part, shares * panels, work)


@jit
def _gradient_task(terms: int, data: Any, cotangent: Any, out: Any, task: Any) -> Any:
    """Some patches' share of a block of the gradient. It tells whether that is finite."""
    start, stop, top, height, left, width = task
    order, v_step, z_step = steps(_ALL_TERMS, 1), _spaced(height), _spaced(width)
    v_stride, z_stride = _spaced(terms * v_step), _spaced(terms * z_step)
    v_size, z_size = _GRADIENT_BLOCK * v_stride, _GRADIENT_BLOCK * z_stride
    v = aligned(v_size + z_size + height * z_stride, out)
    z, sums = v[v_size:], v[v_size + z_size :]
    panel, edge = aligned(_GRADIENT_BLOCK * WIDTH, out), aligned(TILE_ROWS * WIDTH, out)
    columns, starts = steps(_GRADIENT_BLOCK, v_stride), steps(_GRADIENT_BLOCK, z_stride)
    for first in range(start, stop, _GRADIENT_BLOCK):
        count = min(stop - first, _GRADIENT_BLOCK)
        for i in range(count):
            target = v[i * v_stride :], order, v_step
            _from_data(terms, _patch_rows(data, first + i, top), target, height)
            target = z[i * z_stride :], order, z_step
            _from_output(terms, _patch_rows(cotangent, first + i, left), target, width)
        for k in range(terms):
            pack(z[k * z_step :], starts[:count], 1, width, panel)
            for c in range(0, height, TILE_ROWS):
                tile = v[k * v_step + c :], order[: min(height - c, TILE_ROWS)], columns[:count]
                total = sums[c * z_stride + k * z_step :]
                multiply(tile, panel, total, z_stride, width, first - start, edge)
    is_finite, filters = 1, cotangent[2]
    for c in range(height):
        target = out[(top + c) * filters + left :], order, data[2] * filters
        is_finite &= _to_filter(terms, (sums[c * z_stride :], order, z_step), target, width)
    return is_finite


@jit
def _gradient_part(
    part: int, blocks: int, panels: int, data: Any, cotangent: Any, outs: Any
) -> None:
    split, block = divmod(part // panels, blocks)
    patches = share(len(data[0]) * len(data[1]), split, len(outs))
    task = patches + _span(data[2], block, blocks) + _span(cotangent[2], part % panels, panels)
    for terms in (_FEW_TERMS, _ALL_TERMS):
        if _gradient_task(terms, data, cotangent, outs[split], task):
            return


@jit
def weight_gradient(pool: int, x: Any, y: Any, reads: Any, writes: Any, out: Any) -> None:
    """The gradient for the cotangent `y`, as (tap, channel, filter)."""
    data, cotangent = _operands(x, reads, y, writes)
    if out.size != _TAPS * data[2] * cotangent[2]:
        raise IndexError
    blocks, panels = -(-data[2] // _GRADIENT_CHANNELS), -(-cotangent[2] // WIDTH)
    splits = _share_count(pool, blocks * panels, len(x) * len(reads))
    outs = shares_of(out, splits)
    work = blocks, panels, data, cotangent, outs
    parallel(pool, _gradient_part, splits * blocks * panels, work)
    add_up(outs, out)
