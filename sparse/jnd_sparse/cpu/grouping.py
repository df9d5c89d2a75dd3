"""The kernel that groups terms by the row they add to.

Each thread owns a range of ids. It packs its entries into words, the id above the position, and
radix-sorts them. The sort is stable, so the result does not depend on how the ranges fall.
"""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned  # Numba tests a signed index for wraparound.

from jnd_sparse.cpu.blocks import pick_owned, room
from jnd_sparse.cpu.lowlevel import jit
from jnd_sparse.cpu.spans import move
from jnd_sparse.cpu.splitting import entry_at, id_boundaries
from jnd_sparse.cpu.threads import parallel, part_count, thread_count

MAX_DIGIT_BITS = 12


@jit
def bit_length(number: int) -> int:
    bits = 0
    while number >> bits > 0:
        bits += 1
    return bits


@jit
def radix_sort(words: Any, spare: Any, shift: int, bits: int) -> Any:
    """Sort by the `bits` bits above `shift`, and return whichever array holds the result."""
    widest = min(max(bit_length(words.size) - 2, 4), MAX_DIGIT_BITS)
    passes = (bits + widest - 1) // widest
    digit_bits = (bits + passes - 1) // max(passes, 1)
    places = np.empty(1 << max(digit_bits, 0), np.int64)
    mask = places.size - 1
    for _ in range(passes):
        places.fill(0)
        for i in range(words.size):
            places[unsigned(words[i] >> shift & mask)] += 1
        total = 0
        for digit in range(places.size):
            places[digit], total = total, total + places[digit]
        for i in range(words.size):
            word = words[i]
            slot = unsigned(word >> shift & mask)
            place = places[slot]
            places[slot] = place + 1
            spare[unsigned(place)] = word
        words, spare, shift = spare, words, shift + digit_bits
    return words


@jit
def _group_part(part: int, matrix: Any, bounds: Any, spans: Any, out: Any) -> None:
    weights, ids, indptr = matrix
    rows, starts, sorted_sources, sorted_weights = out
    low, high = bounds[part], bounds[part + 1]
    offset, size = _count_below(ids, low), _count_below(ids, high)
    owned = (
        room(size - offset, ids),
        room(size - offset, sorted_sources),
        room(size - offset, weights),
    )
    size = pick_owned(matrix, ((0, indptr.size - 1), (0, ids.size)), (low, high), owned)

    shift, words = bit_length(size), np.empty((2, size), np.int64)
    for i in range(size):
        words[0, i] = owned[0][i] - low << shift | i
    order = radix_sort(words[0], words[1], shift, bit_length(high - low - 1))

    previous, count = -1, offset
    for i in range(size):
        key, position = order[i] >> shift, unsigned(order[i] & (1 << shift) - 1)
        rows[unsigned(count)], starts[unsigned(count)] = low + key, offset + i
        count += key != previous
        previous = key
        sorted_sources[unsigned(offset + i)] = owned[1][position]
        sorted_weights[unsigned(offset + i)] = owned[2][position]
    spans[part, 0], spans[part, 1], spans[part, 2] = offset, count, offset + size


@jit
def _count_below(ids: Any, limit: int) -> int:
    count = 0
    for entry in range(ids.size if limit else 0):
        count += unsigned(np.int64(ids[entry])) < unsigned(limit)
    return count


@jit
def group(pool: int, matrix: Any, limit: int, out: Any, count: Any) -> None:
    """`matrix` holds the weights, the ids and any `indptr`. `out` has room for all ids."""
    weights, ids, indptr = matrix
    rows, starts = out[0], out[1]
    if indptr.size:
        ids = ids[: entry_at(indptr, indptr.size - 1, ids.size)]
    parts = min(part_count(pool, 4 * ids.size), thread_count(pool))
    bounds = id_boundaries(ids, limit, parts)
    spans = np.empty((parts, 3), np.int64)
    parallel(pool, _group_part, parts, ((weights, ids, indptr), bounds, spans, out))

    total = spans[0, 1]
    for part in range(1, parts):
        found = spans[part, 1] - spans[part, 0]
        move(rows, total, rows, spans[part, 0], found)
        move(starts, total, starts, spans[part, 0], found)
        total += found
    starts[total:].fill(spans[parts - 1, 2])
    count[()] = total
