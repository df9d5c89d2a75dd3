"""What jnd's settings for glibc cost other threads, and how much freed memory they keep."""

import functools
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import psutil

from benchmarks.harness import Figure

THREADS = 4
SETTINGS = {"JND_KEEP_MEMORY=0": "0", "default": "", "JND_KEEP_MEMORY=1": "1"}


@numba.njit(nogil=True)
def _churn(count, size):
    """Replace blocks of up to `size` bytes, of which 64 stay alive, and touch their pages."""
    blocks = [np.empty(1, np.uint8) for _ in range(64)]
    for i in range(count):
        blocks[i * 7 % 64] = np.empty(1 + i * 2654435761 % size, np.uint8)
        blocks[i * 7 % 64][::4096] = 1


def fresh_process():
    """Print the figures, in a process that has only just imported jnd."""
    _churn(1, 1)
    figures, before = {}, psutil.Process().memory_info().rss
    with ThreadPoolExecutor(THREADS) as pool:
        for name, count, size in ("to 8 kB", 10**6, 2**13), ("to 4 MB", 2000, 2**22):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                list(pool.map(_churn, [count] * THREADS, [size] * THREADS))
                times.append(time.perf_counter() - start)
            figures[f"blocks {name} (ms)"] = 1000 * np.median(times)
    print(json.dumps(figures | {"kept (MB)": (psutil.Process().memory_info().rss - before) / 1e6}))


def _measured(setting):
    code = "import jnd; from benchmarks.allocator import fresh_process; fresh_process()"
    environment = os.environ | {"JND_KEEP_MEMORY": setting}
    command = [sys.executable, "-c", code]
    return json.loads(
        subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment)
    )


def cases(options):
    for name, setting in SETTINGS.items():
        yield Figure(
            f"{THREADS} threads that only allocate", name, functools.partial(_measured, setting)
        )
