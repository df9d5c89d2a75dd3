"""Seeded sparse matrices, and those in a folder of real ones."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

import jnd

Matrix = scipy.sparse.csr_array
KINDS = ("power-law", "uniform")
# MXNet refuses a matrix with this many elements, stored or not.
MXNET_LIMIT = 2**31 - 1


def short(number: int) -> str:
    return f"{number // 10**6}M" if number >= 10**6 else f"{number // 1000}k"


def ids(kind: str, limit: int, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Ids below `limit`. Power-law ones follow Zipf's law, with the common ones spread about."""
    rng = np.random.default_rng(seed)
    if kind == "uniform":
        return rng.integers(limit, size=shape, dtype=np.int32)
    ranks = (limit ** rng.random(shape)).astype(np.int64)
    return (ranks * 2654435761 % limit).astype(np.int32)


def dense(*shape: int) -> np.ndarray:
    return np.random.default_rng(1).random(shape, np.float32) - np.float32(0.5)


@functools.lru_cache(maxsize=2)
def matrix(kind: str, height: int, width: int, per_row: int, seed: int = 0) -> Matrix:
    """About `per_row` entries in a row. In a power-law matrix, row lengths are skewed too."""
    rng = np.random.default_rng(seed)
    if kind == "uniform":
        lengths = rng.poisson(per_row, height)
    else:
        lengths = np.minimum((rng.pareto(2, height) + 1) * per_row / 2, width).astype(int)
    indptr = np.append(0, lengths.cumsum()).astype(np.int32)
    parts = rng.random(indptr[-1], np.float32), ids(kind, width, (indptr[-1],), seed), indptr
    return _canonical(Matrix(parts, shape=(height, width)))


def _canonical(x: Matrix) -> Matrix:
    x = Matrix(x, dtype=np.float32)
    x.sum_duplicates()
    return Matrix((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), shape=x.shape)


def _from_archive(path: Path, prefix: str) -> Matrix:
    arrays = np.load(path)
    indices, indptr = arrays[f"{prefix}indices"], arrays[f"{prefix}indptr"]
    return _canonical(Matrix((arrays.get(f"{prefix}data", np.ones(indices.size)), indices, indptr)))


def files(folder: Path | None) -> Iterator[tuple[str, Callable[[], Matrix]]]:
    """The name and a reader of each Matrix Market, LibSVM (*.train) and CSR (*.npz) file."""
    readers = {
        ".mtx": scipy.io.mmread,
        ".train": lambda path: jnd.io.read_libsvm(path)[0].asscipy(),
    }
    for path in sorted(folder.rglob("*")) if folder else ():
        if path.suffix == ".npz":
            for key in np.load(path):
                if (prefix := key.removesuffix("indptr")) != key:
                    name = f"{path.stem} {prefix}".rstrip("_ ")
                    yield name, functools.partial(_from_archive, path, prefix)
        elif read := readers.get(path.suffix):
            yield path.name, lambda read=read, path=path: _canonical(read(path))
