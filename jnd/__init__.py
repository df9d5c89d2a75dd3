"""MXNet's array API, dense and sparse, as checked immutable arrays on JAX."""

import os as _os
import typing as _typing

import jax as _jax_library

from jnd import contrib as contrib
from jnd import image as image
from jnd import io as io
from jnd import linalg as linalg
from jnd import op as op
from jnd import optim as optim
from jnd import random as random
from jnd import sharding as sharding
from jnd import sparse as sparse
from jnd._checks import unchecked as unchecked
from jnd._context import Context as Context
from jnd._context import cpu as cpu
from jnd._context import current_context as current_context
from jnd._context import gpu as gpu
from jnd._context import num_gpus as num_gpus
from jnd._context import waitall as waitall
from jnd._errors import AllocationError as AllocationError
from jnd._errors import ArgumentError as ArgumentError
from jnd._errors import BoundsError as BoundsError
from jnd._errors import DTypeError as DTypeError
from jnd._errors import Error as Error
from jnd._errors import FormatError as FormatError
from jnd._errors import MutationError as MutationError
from jnd._errors import ShapeError as ShapeError
from jnd._errors import StorageError as StorageError
from jnd._errors import StorageFallbackWarning as StorageFallbackWarning
from jnd._files.checkpoints import load as load
from jnd._files.checkpoints import load_frombuffer as load_frombuffer
from jnd._files.checkpoints import save as save
from jnd._grad import grad as grad
from jnd._grad import value_and_grad as value_and_grad
from jnd._interchange import from_dlpack as from_dlpack
from jnd._interchange import from_numpy as from_numpy
from jnd._interchange import to_dlpack_for_read as to_dlpack_for_read
from jnd._jit import jit as jit
from jnd._models.model import load_model as load_model
from jnd._ndarray import NDArray as NDArray
from jnd._vmap import vmap as vmap
from jnd.op import *  # noqa: F403

__version__ = "0.1.0"

# JAX has read the variable if it is set, and the user's choice stands.
if "JAX_ENABLE_X64" not in _os.environ:
    _jax_library.config.update("jax_enable_x64", True)

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        from jnd._removed import ADVICE, removed

        if name in ADVICE:
            raise removed(name)
        raise AttributeError(f"module 'jnd' has no attribute {name!r}")
