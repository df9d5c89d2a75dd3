"""Having glibc keep a bounded amount of freed memory, for the next call of a compiled program.

XLA gets each result and each program's temporaries from `malloc`, on threads of its own, and JAX
offers no other source. glibc unmaps such a thread's heap as soon as it is empty, so a loop may
fault in its results anew in every call, which takes ten times as long as filling them.

By default each arena keeps one heap to spare. `JND_KEEP_MEMORY=0` leaves glibc alone. With 1, it
keeps larger blocks too, but all threads share one arena, which slows those that mostly allocate.
"""

import ctypes
import functools
import mmap
import os
import platform

from jnd._base import cgroups

# The parameters of `mallopt`, and glibc's own values for two of them.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -2, -3, -4, -8
_LARGEST_DEFAULT_THRESHOLD, _DEFAULT_MMAP_MAX = 32 << 20, 65536

_MOST_KEPT = 1 << 30


def _is_left_alone() -> bool:
    """Settings that the user gave to glibc come first."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ)
    is_tuned |= "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")
    setting = os.environ.get("JND_KEEP_MEMORY")
    return platform.libc_ver()[0] != "glibc" or setting == "0" or (is_tuned and setting != "1")


@functools.cache
def _configure() -> tuple[ctypes.CDLL, int] | None:
    """Set the allocator up. With one arena, the result is the C library and the bytes it keeps."""
    if _is_left_alone():
        return None
    libc = ctypes.CDLL(None)
    # Any setting stops glibc from raising these two by itself, so they start where it would end.
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_DEFAULT_THRESHOLD)
    libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_DEFAULT_THRESHOLD)
    # An empty heap stays, unless the one before it has this much room.
    libc.mallopt(_TOP_PAD, _LARGEST_DEFAULT_THRESHOLD)
    if os.environ.get("JND_KEEP_MEMORY") != "1":
        return None
    memory = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *(x.total for x in cgroups.limits())]
    kept = min(_MOST_KEPT, min(memory) // 8)
    libc.malloc.restype = ctypes.c_void_p
    # The heap grows and shrinks with this much to spare. A large block takes that space if it
    # fits. If not, it is still mapped and unmapped, so large blocks never make the heap grow.
    libc.mallopt(_TOP_PAD, kept)
    # Only the main arena holds blocks over 64 MiB. XLA's threads use it if they start later.
    libc.mallopt(_ARENA_MAX, 1)
    return libc, kept


def keep_working_memory() -> None:
    """Give the heap its spare space, or renew it, since arrays that live on may have taken it."""
    if configured := _configure():
        libc, kept = configured
        libc.mallopt(_MMAP_MAX, 0)
        block = libc.malloc(ctypes.c_size_t(kept))
        libc.mallopt(_MMAP_MAX, _DEFAULT_MMAP_MAX)
        if block:  # The first steps still touch fresh memory, since small blocks shift their place.
            start = ctypes.c_void_p(block + -block % mmap.PAGESIZE)
            libc.madvise(start, ctypes.c_size_t(kept - mmap.PAGESIZE), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
