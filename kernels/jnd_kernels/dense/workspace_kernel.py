"""The kernel that asks for huge pages for the block in which its result lies."""

from typing import Any

import numpy as np

from jnd_kernels.native.lowlevel import jit
from jnd_kernels.native.pages import advise_mapping


@jit
def advise(pool: int, temporary: Any) -> None:
    advise_mapping(np.int64(temporary.ctypes.data))
