"""Asking Linux for huge pages. Faults on the small pages of fresh memory can outlast the work."""

import mmap
import os
from typing import Any

import numpy as np
from numba import types

from jnd_kernels.native.lowlevel import c_string, loop, on_stack, peek

_MADV_HUGEPAGE = getattr(mmap, "MADV_HUGEPAGE", 0)
_PAGE_BYTES = mmap.PAGESIZE
_LARGE_ARRAY_BYTES = 4 << 20
# glibc gives a block of this size a fresh mapping every time.
_LARGE_MAPPING_BYTES = 32 << 20
# From <linux/fs.h>, since Linux 6.11: the request, and the start of its `struct procmap_query`.
_PROCMAP_QUERY = 0xC0686611
_SIZE, _FLAGS, _ADDRESS, _START, _END, _QUERY_BYTES = range(0, 48, 8)
_READ = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)

_maps = c_string("/proc/self/maps")
_open = types.ExternalFunction("open", types.int32(types.int64, types.int32))
_ioctl = types.ExternalFunction("ioctl", types.int32(types.int32, types.int64, types.int64))
_close = types.ExternalFunction("close", types.int32(types.int32))
_mincore = types.ExternalFunction("mincore", types.int32(types.int64, types.int64, types.int64))
_madvise = types.ExternalFunction("madvise", types.int32(types.int64, types.int64, types.int32))


@loop
def advise_mapping(address: int) -> Any:
    """Ask for huge pages for all of a large mapping, and tell whether `address` lies in one.

    If the system cannot answer the query, the mapping seems empty.
    """
    query, file = on_stack((_QUERY_BYTES, 0, address, 0, 0)), _open(_maps(), _READ)
    if file >= 0:
        _ioctl(file, _PROCMAP_QUERY, query)
        _close(file)
    start, size = peek(query + _START), peek(query + _END) - peek(query + _START)
    if size >= _LARGE_MAPPING_BYTES:
        _madvise(start, size, _MADV_HUGEPAGE)
    return size >= _LARGE_MAPPING_BYTES


@loop
def use_huge_pages(array: Any) -> None:
    """Prepare a large array for being filled and, if it is fresh, the temporaries around it."""
    if _MADV_HUGEPAGE and array.nbytes >= _LARGE_ARRAY_BYTES:
        skipped = -np.int64(array.ctypes.data) % _PAGE_BYTES
        start, is_resident = np.int64(array.ctypes.data) + skipped, on_stack(0)
        _mincore(start, 1, is_resident)
        if peek(is_resident) or not advise_mapping(start):
            _madvise(start, array.nbytes - skipped, _MADV_HUGEPAGE)
