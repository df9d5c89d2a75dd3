"""Kernels for layer normalization along the last axis, which read each row from memory once."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import jit
from jnd_kernels.native.threads import parallel, part_count, share
from jnd_kernels.native.vectors import Array, Code, Value, staged

_LANES = 32  # Several vectors, so that the additions of a sum need not wait for each other.
# So many rows add to a sum in float32, before that goes to one in float64.
_BLOCK = 64


def _mean(code: Code, like: Any, term: Callable[[Value], Value]) -> Value:
    return code.row_sum(like.size, _LANES, term) / code.to_float(like.size, like)


def _standardized(code: Code, x: Array, eps: Array) -> tuple[Callable[[Value], Value], Value]:
    """The normalized row from a column on, and its scale. Sums start from its first element."""
    origin = x[code.word(0)]
    offset = _mean(code, x, lambda at: x.load(at, _LANES) - origin)

    def centered(at: Value) -> Value:
        return x.load(at, _LANES) - origin - offset

    spread = code.sqrt(_mean(code, x, lambda at: centered(at) * centered(at)) + eps[code.word(0)])
    scale = (x.zeros() + 1) / spread
    return lambda at: centered(at) * scale, scale


def _columns(code: Code, x: Any) -> Iterator[tuple[Value, Value]]:
    """Loop over vectors that cover a row, each with a mask of the lanes that the last one had."""
    for first in code.range(0, x.size, _LANES):
        at = code.minimum(first, x.size - _LANES)
        yield at, code.first_lanes(first - at, _LANES)


@staged
def _normalize_row(code: Code, x: Any, gamma: Any, beta: Any, eps: Any, out: Any) -> None:
    normal, _ = _standardized(code, x, eps)
    for at, _ in _columns(code, x):
        out[at] = normal(at) * gamma.load(at, _LANES) + beta.load(at, _LANES)


@staged
def _pull_row(
    code: Code, dy: Array, x: Array, gamma: Array, eps: Array, dx: Array, sums: Array
) -> None:
    normal, scale = _standardized(code, x, eps)

    def d_normal(at: Value) -> Value:
        return dy.load(at, _LANES) * gamma.load(at, _LANES)

    shift, slope = _mean(code, x, d_normal), _mean(code, x, lambda at: d_normal(at) * normal(at))
    for at, is_repeated in _columns(code, x):
        dx[at] = (d_normal(at) - shift - normal(at) * slope) * scale
        terms = dy.load(at, _LANES) * normal(at), dy.load(at, _LANES)
        for place, term in zip((at, x.size + at), terms, strict=True):
            sums[place] = sums.load(place, _LANES) + code.where(is_repeated, 0, term)


@jit
def _rows(x: Any, like: Any, gamma: Any) -> Any:
    if x.size != like.size or gamma.size < _LANES:
        raise IndexError
    return x.reshape((-1, gamma.size))


@jit
def _normalize_part(part: int, parts: int, x: Any, factors: Any, out: Any) -> None:
    for i in range(*share(len(x), part, parts)):
        _normalize_row(x[i], *factors, out[i])


@jit
def normalize(pool: int, x: Any, gamma: Any, beta: Any, eps: Any, out: Any) -> None:
    """Each row of `x` with mean 0 and variance 1, times `gamma` plus `beta`."""
    parts, factors = part_count(pool, x.size // 4), (gamma, _rows(beta, gamma, gamma), eps)
    parallel(
        pool, _normalize_part, parts, (parts, _rows(x, x, gamma), factors, _rows(out, x, gamma))
    )


@jit
def _pull_part(part: int, dy: Any, x: Any, gamma: Any, eps: Any, dx: Any, totals: Any) -> None:
    start, stop = share(len(x), part, len(totals))
    sums = np.zeros(totals.shape[1], x.dtype)
    for i in range(start, stop):
        _pull_row(dy[i], x[i], gamma, eps, dx[i], sums)
        if (stop - i) % _BLOCK == 1:
            for c in range(sums.size):
                totals[part, c] += sums[c]
                sums[c] = 0


@jit
def gradients(pool: int, dy: Any, x: Any, gamma: Any, eps: Any, dx: Any, factors: Any) -> None:
    """The gradients of `normalize`. `factors` gets those of `gamma` and `beta`."""
    totals = np.zeros((part_count(pool, x.size // 2), 2 * gamma.size))
    rows = _rows(dy, x, gamma), _rows(x, x, gamma), gamma, eps, _rows(dx, x, gamma), totals
    parallel(pool, _pull_part, len(totals), rows)
    both = factors.reshape(totals.shape[1])
    for c in range(both.size):
        total = 0.0
        for part in range(len(totals)):
            total += totals[part, c]
        both[c] = total
