"""Run MXNet's contenders in the interpreter that `MXNET_PYTHON` names.

MXNet needs an older NumPy than JAX allows. `serve` is the loop of that interpreter.
"""

import atexit
import functools
import importlib
import os
import pickle
import subprocess
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse

from benchmarks.timing import Runner


@dataclass(frozen=True)
class InMXNet:
    """Stands for the setup function `name` of the module `benchmarks.mxnet_side.<module>`."""

    module: str
    name: str


class RemoteRunner:
    """A `Runner` in MXNet's interpreter."""

    def __init__(self, setup: InMXNet, inputs: dict[str, Any]) -> None:
        self._setup = setup
        _ask("start", setup, inputs)

    def result(self) -> Any:
        return _ask("result", self._setup)

    def burst(self, seconds: float) -> list[float]:
        times: list[float] = _ask("burst", self._setup, seconds)
        return times

    def close(self) -> None:
        _ask("close", self._setup)


@functools.cache
def _interpreter() -> "subprocess.Popen[bytes]":
    if "MXNET_PYTHON" not in os.environ:
        raise ModuleNotFoundError("MXNET_PYTHON is not set", name="mxnet")
    # MXNet takes every other core for a hyperthread unless it is told otherwise.
    threads = {"OMP_NUM_THREADS": str(os.cpu_count())}
    process = subprocess.Popen(
        [os.environ["MXNET_PYTHON"], "-c", "from benchmarks.remote import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parent.parent,
        env=threads | dict(os.environ),
    )
    atexit.register(process.communicate)
    return process


def _ask(*request: Any) -> Any:
    process = _interpreter()
    assert process.stdin and process.stdout
    _send(request, process.stdin)
    failure, answer = pickle.load(process.stdout)
    if failure:
        raise RuntimeError(f"MXNet's interpreter failed:\n{failure}")
    return answer


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever MXNet prints must stay out of the answers.
    runners: dict[InMXNet, Runner] = {}
    while sys.stdin.buffer.peek():  # type: ignore[attr-defined]
        verb, setup, *arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = None
            if verb == "start":
                module = importlib.import_module(f"benchmarks.mxnet_side.{setup.module}")
                runners[setup] = Runner(getattr(module, setup.name), *arguments)
            elif verb == "close":
                del runners[setup]
            else:
                answer = getattr(runners[setup], verb)(*arguments)
            _send((None, answer), answers)
        except Exception:
            _send((traceback.format_exc(), None), answers)


class _PortablePickler(pickle.Pickler):
    """NumPy's and SciPy's own pickles name modules that their older releases lack."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return _array, (bytearray(value.tobytes()), value.dtype.str, value.shape)
        if scipy.sparse.issparse(value):
            return _csr, (value.data, value.indices, value.indptr, value.shape)
        return NotImplemented


def _array(content: bytearray, dtype: str, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(content, dtype).reshape(shape)


def _csr(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
    return scipy.sparse.csr_matrix((data, indices, indptr), shape=shape)


def _send(message: Any, pipe: IO[bytes]) -> None:
    _PortablePickler(pipe, protocol=5).dump(message)
    pipe.flush()
