"""What every library's training step works on. It needs only NumPy, so MXNet can import it.

A step sums the table's rows that each sample names, takes half the squared distance to a target as
the loss, and updates those rows.
"""

from typing import Any

import numpy as np

LR = 1e-4
EPSILON = 1e-2
# FBGEMM adds it outside the square root and MXNet inside, so it must be too small to matter.
ADAGRAD_EPSILON = 1e-20
_PERIOD = 1009


def initial_rows(rows: np.ndarray, width: int) -> np.ndarray:
    """These rows of the table before training."""
    block = np.random.default_rng(2).normal(0, 0.001, (_PERIOD, width)).astype(np.float32)
    return block[rows % _PERIOD]


def named_rows(batch: Any) -> np.ndarray:
    """The rows that a batch reads. It is a matrix of ids, or a CSR matrix of weights."""
    return np.unique(batch if isinstance(batch, np.ndarray) else batch.indices)


def first_change(table: np.ndarray, batches: list[Any]) -> np.ndarray:
    """What the first step did to `table`. All libraries must agree on it."""
    rows = named_rows(batches[0])
    return table[rows] - initial_rows(rows, table.shape[1])
