"""The kernel that finds the mapping in which a temporary lies, and asks Linux for huge pages."""

import os
from typing import Any

import numpy as np
from numba import types

from jnd_kernels.native.lowlevel import c_string, jit, on_stack, peek
from jnd_kernels.native.memory import advise_huge_pages

# From <linux/fs.h>, since Linux 6.11: the request, and the start of its `struct procmap_query`.
_PROCMAP_QUERY = 0xC0686611
_SIZE, _FLAGS, _ADDRESS, _START, _END, _QUERY_BYTES = range(0, 48, 8)
_READ = os.O_RDONLY | os.O_CLOEXEC

_maps = c_string("/proc/self/maps")
_open = types.ExternalFunction("open", types.int32(types.int64, types.int32))
_ioctl = types.ExternalFunction("ioctl", types.int32(types.int32, types.int64, types.int64))
_close = types.ExternalFunction("close", types.int32(types.int32))


@jit
def advise(pool: int, min_bytes: int, temporary: Any) -> None:
    """If the system cannot answer the query, the mapping seems empty and nothing changes."""
    query = on_stack((_QUERY_BYTES, 0, np.int64(temporary.ctypes.data), 0, 0))
    file = _open(_maps(), _READ)
    if file >= 0:
        _ioctl(file, _PROCMAP_QUERY, query)
        _close(file)
    start, end = peek(query + _START), peek(query + _END)
    if end - start >= min_bytes:
        advise_huge_pages(start, end - start)
