"""The kernel that groups terms by the row they add to.

Each thread owns a range of ids. It packs its entries into words, the id above the position, and
radix-sorts them. The sort is stable, so the result does not depend on how the ranges fall.
"""

from typing import Any

import numpy as np
from numpy import uint64 as unsigned  # Numba tests a signed index for wraparound.

from jnd_sparse.cpu.lowlevel import jit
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
def _group_part(part: int, terms: Any, bounds: Any, spans: Any, scratch: Any, out: Any) -> None:
    ids, sources, weights = terms
    rows, starts, sorted_sources, sorted_weights = out
    low, span = bounds[part], bounds[part + 1] - bounds[part]
    offset = size = 0
    for entry in range(ids.size):
        offset += unsigned(np.int64(ids[entry])) < unsigned(low)
        size += unsigned(ids[entry] - low) < unsigned(span)

    shift = bit_length(ids.size)
    words = scratch[0, offset : offset + size]
    entry = taken = 0
    while taken < size:
        key = ids[unsigned(entry)] - low
        words[unsigned(taken)] = key << shift | entry
        taken += unsigned(key) < unsigned(span)
        entry += 1
    words = radix_sort(words, scratch[1, offset : offset + size], shift, bit_length(span - 1))

    previous, count = -1, offset
    for i in range(size):
        key, position = words[i] >> shift, unsigned(words[i] & (1 << shift) - 1)
        rows[unsigned(count)], starts[unsigned(count)] = low + key, offset + i
        count += key != previous
        previous = key
        sorted_sources[unsigned(offset + i)] = sources[position] if sources.size else position
        sorted_weights[unsigned(offset + i)] = weights[position] if weights.size else 1
    spans[part, 0], spans[part, 1], spans[part, 2] = offset, count, offset + size


@jit
def group(
    pool: int,
    ids: Any,
    indptr: Any,
    weights: Any,
    limit: int,
    out: Any,
    count: Any,
    scratch: Any,
    sources: Any,
) -> None:
    """An empty `indptr` or `weights` stands for none. `rows` and `starts` have room for all ids."""
    rows, starts = out[0], out[1]
    if indptr.size:
        entries = 0
        for row in range(indptr.size - 1):
            stop = max(entry_at(indptr, row + 1, ids.size), entries)
            sources[entries:stop].fill(row)
            entries = stop
        ids = ids[:entries]
    parts = min(part_count(pool, 4 * ids.size), thread_count(pool))
    words = scratch.view(np.int64)
    bounds = id_boundaries(ids, limit, parts)
    spans = np.empty((parts, 3), np.int64)
    parallel(pool, _group_part, parts, ((ids, sources, weights), bounds, spans, words, out))

    total = spans[0, 1]
    for part in range(1, parts):
        for i in range(spans[part, 0], spans[part, 1]):
            rows[unsigned(total)], starts[unsigned(total)] = rows[unsigned(i)], starts[unsigned(i)]
            total += 1
    starts[total:].fill(spans[parts - 1, 2])
    count[()] = total
