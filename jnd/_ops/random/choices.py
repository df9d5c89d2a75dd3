"""Samplers that choose among whole numbers: integers, classes and orders."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jnd._checks import require
from jnd._context import Context
from jnd._core import ArrayLike, Key, Operand, Shape, unwrap, wrap
from jnd._dtypes import DType, DTypeLike, as_dtype, fits_integer, floating, is_float, widened
from jnd._errors import ArgumentError, DTypeError, ShapeError
from jnd._indices import checked_index
from jnd._memory import require_room
from jnd._operator import operator
from jnd._ops.random.parameters import (
    NON_NEGATIVE,
    Values,
    as_values,
    layout,
    namespace,
    not_empty,
    widest,
)
from jnd._ops.random.source import Source, by_rejection
from jnd._shapes import require_min_rank
from jnd_sparse.formats import index_dtype

if TYPE_CHECKING:
    from jnd._ndarray import NDArray

# Longer axes are shuffled without sorting, which is slow.
_LONGEST_SORTED = 1024
_MIXING_ROUNDS = 12


def _inclusive_end(bound: Operand, name: str, past: int, dtype: DType) -> Values:
    """`bound - past`, which must be a value of `dtype`."""
    x = as_values(bound)
    xp, wide = namespace(x), widest(np.int64)
    x = x.astype(widest(np.float64)) if is_float(x.dtype) else x
    # The end of the whole int64 range does not fit it, and arrives as a float.
    at_end = (x == 2.0**63) & (past == 1 and x.dtype.kind == "f")
    whole = fits_integer(x, wide)
    integer = xp.where(whole, x, 0).astype(wide)
    end = xp.where(at_end, np.iinfo(wide).max, integer - past)
    ok = (at_end | whole & (end <= integer)) & fits_integer(end, dtype)
    message = f"{name}$at is $value, but the draws must be whole numbers that fit {dtype}."
    advice = ' For more room, pass dtype="int64".' if dtype != wide else ""
    return require(ok, end, DTypeError, message + advice, shown=x)


@operator(namespace="random")
def randint(
    low: Operand,
    high: Operand,
    shape: Shape | None = None,
    dtype: DTypeLike | None = None,
    ctx: Context | None = None,
    *,
    key: Key = None,
) -> NDArray:
    """Draw integers evenly from `low` to `high - 1`, as int32 unless `dtype` is given."""
    dtype = as_dtype(dtype, np.int32)
    if dtype.kind not in "iu" or dtype == np.uint64:
        raise DTypeError(f"dtype must be int64 or a smaller integer type, not {dtype}.")
    with np.errstate(over="ignore"):
        first, last = _inclusive_end(low, "low", 0, dtype), _inclusive_end(high, "high", 1, dtype)
    shape, aligned = layout(shape, low=first, high=last)
    first = not_empty(first <= last, first)
    source, word = Source(key, shape), widest(np.uint64)
    start, stop = (jnp.asarray(x[aligned]).astype(word) for x in (first, last))
    # The count wraps to 0 for the whole range, which leaves the words as they are.
    count = stop - start + 1
    divisor = jnp.maximum(count, 1)
    # Without this many of the lowest words, the rest fall evenly on the range.
    surplus = -count % divisor
    draw = functools.partial(source.bits, word)
    bits = by_rejection(draw(), draw, lambda bits: bits < surplus)
    return wrap((start + jnp.where(count == 0, bits, bits % divisor)).astype(dtype))


def _class_dtype(dtype: DTypeLike | None, classes: int) -> DType:
    dtype = as_dtype(dtype, np.int32)
    if is_float(dtype):
        largest = 2 ** (jnp.finfo(dtype).nmant + 1)
    else:
        largest = 1 if dtype.kind == "b" else np.iinfo(dtype).max
    if classes - 1 > largest:
        raise DTypeError(
            f"dtype {dtype} counts only to {largest}, but data has {classes} classes. "
            f'Pass dtype="{index_dtype(classes)}".'
        )
    return dtype


def _sum_tree(weights: jax.Array) -> list[jax.Array]:
    """Rows of weights, padded to a power of two, then with their halves added until one is left."""
    classes = weights.shape[1]
    levels = [jnp.pad(weights, [(0, 0), (0, 2 ** (classes - 1).bit_length() - classes)])]
    while levels[-1].shape[1] > 1:
        levels.append(jnp.add(*jnp.split(levels[-1], 2, axis=1)))
    return levels


def _descend(levels: list[jax.Array], targets: jax.Array) -> jax.Array:
    """The classes at which the running weight passes `targets`."""
    node = jnp.zeros(targets.shape, index_dtype(levels[0].shape[1]))
    for level in reversed(levels[:-1]):
        halves = jnp.split(level, 2, axis=1)
        left, right = (jnp.take_along_axis(half, node, axis=1, mode="clip") for half in halves)
        # Whatever the rounding, a branch with no weight is never taken.
        go_right = (targets >= left) & (right > 0)
        node = jnp.where(go_right, node + halves[0].shape[1], node)
        targets = jnp.where(go_right, targets - left, targets)
    return node


def _log_probabilities(weights: jax.Array, total: jax.Array, classes: jax.Array) -> jax.Array:
    # For probabilities, MXNet's gradient is that of log(p) alone.
    total = jnp.where(jnp.abs(total - 1) < 1e-3, lax.stop_gradient(total), total)
    return jnp.log(jnp.take_along_axis(weights, classes, axis=1) / total)


@operator(namespace="random")
def multinomial(
    data: ArrayLike,
    shape: Shape | None = None,
    get_prob: bool = False,
    dtype: DTypeLike | None = "int32",
    *,
    key: Key = None,
) -> NDArray | list[NDArray]:
    """Draw `shape` classes from each row of probabilities on the last axis of `data`.

    Rows that do not sum to 1 are scaled to do so. With `get_prob`, the log probability of each
    draw comes too, and carries a gradient to `data`.

    >>> jnd.random.multinomial(jnd.array([[0, 1], [1, 0]])).asnumpy()
    array([1, 0], dtype=int32)
    """
    given = floating(data)
    require_min_rank(given, "data", 1)
    if not (classes := given.shape[-1]):
        raise ShapeError(f"data {given.shape} has no classes on its last axis to draw from.")
    dtype, wide = _class_dtype(dtype, classes), widest(np.float64)
    weights = NON_NEGATIVE.checked(given, "data", widened(given).dtype)
    batch, rows = given.shape[:-1], math.prod(given.shape[:-1])
    levels = _sum_tree(weights.reshape(rows, classes).astype(wide))
    total = levels[-1].reshape(batch)
    message = "data$at sums to $value, but needs a finite sum above 0 to give probabilities."
    total = require((total > 0) & (total < jnp.inf), total, ArgumentError, message, safe=1)
    shape, _ = layout(shape, data=total)
    require_room((3, *shape), wide)
    source, total = Source(key, (rows, math.prod(shape[len(batch) :])), wide), total.reshape(rows, 1)
    drawn = _descend(levels, source.unit() * total)
    result = wrap(drawn.reshape(shape).astype(dtype))
    if not get_prob:
        return result
    logs = _log_probabilities(levels[0], total, drawn)
    return [result, wrap(logs.reshape(shape).astype(given.dtype))]


def _permutation(key: Key, size: int) -> jax.Array:
    dtype = index_dtype(2 * size)
    if size <= _LONGEST_SORTED:
        return jnp.argsort(Source(key, (size,)).bits(widest(np.uint64)))
    # Lay the positions out in a square, and rotate each row by a random amount, then each column,
    # over and over: a Feistel network whose round functions are drawn in full.
    side = math.isqrt(size) + 1
    bits = Source(key, (_MIXING_ROUNDS, side)).bits(np.dtype(np.uint32))

    def rotate(places: tuple[jax.Array, jax.Array], amounts: jax.Array) -> tuple[Values, None]:
        line, place = places
        moved = place + jnp.take(amounts, line, mode="clip")
        return (jnp.where(moved < side, moved, moved - side), line), None

    row, column = jnp.indices((side, side), dtype)
    (row, column), _ = lax.scan(rotate, (row, column), (bits % side).astype(dtype))
    order = (row * side + column).ravel()
    # A position that lands in the spare corner of the square moves on until it is out again.
    return lax.while_loop(
        lambda at: (at >= size).any(), lambda at: jnp.where(at >= size, order[at], at), order[:size]
    )


@operator
def shuffle(data: ArrayLike, *, key: Key = None) -> NDArray:
    """Put the first axis in a random order."""
    x = unwrap(data)
    require_min_rank(x, "data", 1)
    return wrap(x[_permutation(key, len(x))] if x.size else x)


@operator(namespace="contrib")
def rand_zipfian(
    true_classes: ArrayLike,
    num_sampled: int,
    range_max: int,
    ctx: Context | None = None,
    *,
    key: Key = None,
) -> tuple[NDArray, NDArray, NDArray]:
    """Draw candidate classes below `range_max`, with replacement, favouring the first.

    Class `c` has probability `log((c + 2) / (c + 1)) / log(range_max + 1)`. The results are the
    draws, and how often `true_classes` and the drawn classes are expected among them.
    """
    if num_sampled < 0:
        raise ArgumentError(f"num_sampled is {num_sampled}, but must be 0 or more.")
    if range_max < 1:
        raise ArgumentError(f"range_max is {range_max}, but must be at least 1.")
    true = checked_index(true_classes, range_max, "true_classes", "the range", negative=False)
    wide, log_range = widest(np.float64), math.log1p(range_max)
    draws = jnp.expm1(Source(key, (num_sampled,), wide).unit() * log_range)
    sampled = jnp.minimum(draws.astype(widest(np.int64)), range_max - 1)

    def expected_count(classes: jax.Array) -> NDArray:
        return wrap(jnp.log1p(1 / (classes.astype(wide) + 1)) * (num_sampled / log_range))

    return wrap(sampled), expected_count(true), expected_count(sampled)
