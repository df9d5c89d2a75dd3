"""Conversions, row gather, CSR + CSR and making batches, against SciPy."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse

import jnd
from benchmarks import sparse_inputs
from benchmarks.harness import Case, Options, Work
from benchmarks.sparse_inputs import KINDS, Matrix, short

SIZES = ((10_000, 30), (100_000, 20), (10**6, 5))
DENSE_SIZES = ((10_000, 1000, 30), (100_000, 300, 10))
BATCH_SIZES = (256, 4096)


def in_jnd(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return jnd.array(value, dtype=value.dtype)
    return jnd.sparse.csr_matrix(value)


def case(group: str, name: str, make: Callable[[], Any], ours: Any, scipys: Any) -> Case:
    """`make` gives the arguments of the two functions, as NumPy and SciPy arrays."""

    def with_jnd(arguments: Any) -> Any:
        arguments = list(map(in_jnd, arguments))
        return lambda: jax.block_until_ready(ours(*arguments))

    def traffic(arguments: Any) -> int:
        result = scipys(*arguments)
        return sum(map(_bytes, [result, *([result] if group == "Row gather" else arguments)]))

    contenders = {"jnd": with_jnd, "SciPy": lambda arguments: lambda: scipys(*arguments)}
    return Case(group, name, lambda: {"arguments": make()}, contenders, traffic=traffic)


def _bytes(x: Any) -> int:
    return x.nbytes if isinstance(x, np.ndarray) else 8 * x.nnz + x.indptr.nbytes


def triplets(x: Matrix) -> list[np.ndarray]:
    coo, order = x.tocoo(), np.random.default_rng(0).permutation(x.nnz)
    return [part[order] for part in (coo.data, coo.row, coo.col)]


def epoch_with_jnd(x: Matrix, size: int) -> Work:
    arrays = jnd.sparse.csr_matrix(x), jnd.arange(x.shape[0])

    def run() -> Any:
        return jax.block_until_ready(list(jnd.io.batches(*arrays, batch_size=size, shuffle=True)))

    return Work(run, lambda epoch: _unshuffled([(x.asscipy(), y.asnumpy()) for x, y in epoch]))


def epoch_with_scipy(x: Matrix, size: int) -> Work:
    y, rng = np.arange(x.shape[0], dtype=np.float32), np.random.default_rng(0)

    def run() -> Any:
        batches = np.split(rng.permutation(len(y)), range(size, len(y), size))
        return [(x[rows], y[rows]) for rows in batches]

    return Work(run, _unshuffled)


def _unshuffled(epoch: list[Any]) -> Matrix:
    xs, ys = zip(*epoch, strict=True)
    return scipy.sparse.vstack(xs, "csr")[np.concatenate(ys).argsort()]


def sparse_cases(name: str, load: Callable[[], Matrix]) -> Iterator[Case]:
    def rows(count: int) -> Any:
        return load(), sparse_inputs.ids("uniform", load().shape[0], (count,))

    def assembled(make: Any) -> Any:
        return lambda data, row, col: make((data, (row, col)), shape=load().shape)

    yield case(
        "Conversions",
        f"transpose, {name}",
        lambda: [load()],
        jnd.sparse.transpose,
        lambda x: x.T.tocsr(),
    )
    makers = map(assembled, (jnd.sparse.csr_matrix, Matrix))
    yield case("Conversions", f"triplets to CSR, {name}", lambda: triplets(load()), *makers)
    for count in (1000, 50_000):
        picks = [lambda x, ids: x[ids]] * 2
        make = functools.partial(rows, count)
        yield case("Row gather", f"{short(count)} rows of {name}", make, *picks)
    yield case("CSR + CSR", name, lambda: [load(), load()[::-1]], *[lambda a, b: a + b] * 2)
    for size in BATCH_SIZES:
        yield Case(
            "An epoch of shuffled batches",
            f"{name}, {size} rows each",
            lambda size=size: {"x": load(), "size": size},
            {"jnd": epoch_with_jnd, "SciPy": epoch_with_scipy},
        )


def dense_cases(name: str, load: Callable[[], Matrix]) -> Iterator[Case]:
    yield case(
        "Conversions",
        f"CSR to dense, {name}",
        lambda: [load()],
        lambda x: x.tostype("default"),
        Matrix.toarray,
    )
    yield case(
        "Conversions",
        f"dense to CSR, {name}",
        lambda: [load().toarray()],
        lambda x: x.tostype("csr"),
        Matrix,
    )


def cases(options: Options) -> Iterator[Case]:
    kinds = KINDS[:1] if options.quick else KINDS
    for (rows, per_row), kind in itertools.product(SIZES[1:2] if options.quick else SIZES, kinds):
        load = functools.partial(sparse_inputs.matrix, kind, rows, rows, per_row)
        yield from sparse_cases(f"{kind} {short(rows)}", load)
    for rows, columns, per_row in DENSE_SIZES[:1] if options.quick else DENSE_SIZES:
        load = functools.partial(sparse_inputs.matrix, "uniform", rows, columns, per_row)
        yield from dense_cases(f"{short(rows)} x {columns}", load)
    for name, read in sparse_inputs.files(options.data):
        load = functools.cache(read)
        for one in (*sparse_cases(name, load), *dense_cases(name, load)):
            yield dataclasses.replace(one, group=f"{one.group}, files")
