"""A result that several tasks of a kernel each compute a share of."""

from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import jit, u


@jit
def shares_of(out: Any, count: int) -> Any:
    """A flat row for each of `count` shares. A lone one is `out` itself."""
    return np.empty((count, out.size), out.dtype) if count > 1 else out.reshape((1, out.size))


@jit
def add_up(shares: Any, out: Any) -> None:
    """Store the sum of the rows from `shares_of` in `out`."""
    totals = out.ravel()
    for row in range(len(shares) if len(shares) > 1 else 0):
        for i in range(totals.size):
            totals[u(i)] = shares[row, u(i)] + (totals[u(i)] if row else 0)
