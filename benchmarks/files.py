"""Reading files that lie in the system's cache."""

import functools
import tempfile
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import scipy.io
import scipy.sparse

import jnd
from benchmarks.harness import Case, Figure, InMXNet, Work


@functools.cache
def scratch():
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory()


def _checkpoint(arrays, size):
    path = str(Path(scratch().name, "arrays.params"))
    values = np.random.default_rng(0).random(size, np.float32)
    jnd.save(path, [values + i for i in range(arrays)])
    return {"path": path}


def load_with_jnd(path):
    return Work(lambda: jax.block_until_ready(jnd.load(path)), lambda x: [x[0], x[-1]])


def read_bytes(path):
    """The floor: one read into one buffer, with nothing parsed."""

    def ends(content):
        arrays = jnd.load_frombuffer(content)
        return [arrays[0], arrays[-1]]

    return Work(lambda: np.fromfile(path, np.uint8), ends)


def _memory_of_loading():
    path = _checkpoint(4, 2**24)["path"]
    tracemalloc.start()
    arrays = jax.block_until_ready(jnd.load(path))
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    size = sum(4 * x.size for x in arrays)
    return {"peak / size": peak / size, "kept / size": held / size}


def _matrix(rows, per_row, is_binary):
    rng = np.random.default_rng(0)
    shape = rows, 10**6
    x = scipy.sparse.random_array(shape, density=per_row / shape[1], format="csr", random_state=rng)
    return x.sign() if is_binary else x


def _libsvm(name, rows, per_row, is_binary):
    path = str(Path(scratch().name, name))
    x = jnd.sparse.array(_matrix(rows, per_row, is_binary), dtype="float32")
    jnd.io.write_libsvm(path, x, np.arange(rows) % 2)
    return {"path": path}


def libsvm_with_jnd(path):
    return lambda: jax.block_until_ready(jnd.io.read_libsvm(path))


def libsvm_with_scikit_learn(path):
    from sklearn.datasets import load_svmlight_file

    return lambda: load_svmlight_file(path, dtype=np.float32, zero_based=True)


def _matrix_market():
    path = str(Path(scratch().name, "matrix.mtx"))
    scipy.io.mmwrite(path, _matrix(25_000, 40, is_binary=False))
    return {"path": path}


def cases(options):
    loaders = {"jnd": load_with_jnd, "MXNet": InMXNet("files", "load"), "np.fromfile": read_bytes}
    for name, arrays, size in [("4 arrays of 64 MB", 4, 2**24), ("500 of 256 kB", 500, 2**16)]:
        inputs = functools.partial(_checkpoint, arrays, size)
        yield Case("checkpoints", name, inputs, loaders, rivals=("MXNet",))
    yield Figure("checkpoint memory", "4 arrays of 64 MB", _memory_of_loading)

    readers = {"jnd": libsvm_with_jnd, "scikit-learn": libsvm_with_scikit_learn}
    for name, *recipe in [
        ("1M ones, 40 a line", "a", 25_000, 40, True),
        ("1M reals, 40 a line", "a", 25_000, 40, False),
        ("1M reals, 4 a line", "a", 250_000, 4, False),
        ("200k reals, gzip", "a.gz", 5_000, 40, False),
    ]:
        yield Case("LibSVM", name, functools.partial(_libsvm, *recipe), readers)
    for path in sorted(options.data.glob("libsvm/*")) if options.data else ():
        yield Case("LibSVM", path.name, functools.partial(dict, path=str(path)), readers)

    yield Case(
        "Matrix Market",
        "1M reals",
        _matrix_market,
        {
            "jnd": lambda path: lambda: jnd.io.read_matrix_market(path),
            "SciPy": lambda path: lambda: scipy.io.mmread(path).tocsr(),
        },
    )
