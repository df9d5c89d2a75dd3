"""The numeric kernels on corrupt structure, from many threads, and on plainer CPUs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import jnd
from engine.sparse_samples import WILD, assert_close, dense, matrix, padded, transposed_terms
from jnd_sparse import products, rows, updates
from jnd_sparse.formats import RowSparse

# Small enough for private copies of a transposed product, and too wide for them.
SOURCES = matrix([9] * 3000, 300), matrix([9] * 3000, 30_000)


@jax.jit
def every_kernel(a, left, right):
    terms = transposed_terms(a, left)
    named = RowSparse(left, a.indices[: len(left)], a.indptr[-1], right.shape)
    return (
        products.matmul(a, right),
        products.matmul(a, left, transpose=True),
        products.sampled_matmul(a, left, right),
        rows.lookup(right, a.indices),
        rows.transposed_rows(a, left),
        rows.sum_terms(terms),
        updates.apply(updates.SGD, [right], terms, lr=1.0),
        updates.apply(updates.SGD, [right], named, lr=1.0),
    )


def factors(source, width):
    return [np.float32(dense(size, width)) for size in source.shape]


def spoiled(array, rng, share):
    wild = rng.choice([*WILD, *rng.integers(0, 40_000, 5)], array.shape)
    return np.where(rng.random(array.shape) < share, wild, array).astype(array.dtype)


@pytest.mark.parametrize(("source", "width"), [(SOURCES[0], 1), (SOURCES[1], 19)])
def test_corrupt_structure_leaves_the_process_and_later_results_intact(source, width):
    rng, a, (left, right) = np.random.default_rng(0), padded(source), factors(source, width)
    for share in [0.001, 0.02, 0.5, 1] * 8:
        parts = {name: spoiled(getattr(a, name), rng, share) for name in ("indices", "indptr")}
        jax.block_until_ready(every_kernel(replace(a, **parts), left, right))
    assert_close(every_kernel(a, left, right)[1], source.T @ left)


def test_corrupt_leaves_and_unchecked_ids_in_a_public_step():
    rng, source = np.random.default_rng(1), SOURCES[1]
    leaves, structure = jax.tree.flatten(jnd.sparse.csr_matrix(source, dtype="float32"))

    def corrupt(leaf):
        if leaf.dtype == np.float32:
            return leaf
        words = spoiled(np.asarray(jax.random.key_data(leaf)).view(np.int32), rng, 0.1)
        return jax.random.wrap_key_data(words.view(np.uint32), impl=jax.random.key_impl(leaf))

    @jnd.jit
    def step(w, x, ids):
        def loss(w):
            return jnd.sparse.dot(x, w).sum() + w[ids].sum() + w[ids[None]].square().sum()

        return jnd.sgd_update(w, jnd.grad(loss, stype="row_sparse")(w), 0.0)

    w, ids = jnd.ones((source.shape[1], 8)), jnd.array(WILD, dtype="int32")
    with jnd.unchecked():
        for _ in range(10):
            x = structure.unflatten(map(corrupt, leaves))
            np.testing.assert_array_equal(step(w, x, ids), w)


def test_eight_threads_get_the_results_of_one():
    a, (left, right) = padded(SOURCES[1]), factors(SOURCES[1], 19)

    def run(scale):
        results = every_kernel(a, scale * left, right)
        return np.concatenate([results[0], results[1], *results[6]])

    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(run, range(32)))
    for scale, result in enumerate(together):
        np.testing.assert_array_equal(result, run(scale))


BOUNDS, PLAIN = {"NUMBA_BOUNDSCHECK": "1"}, {"NUMBA_CPU_NAME": "generic"}
SOME = "(corrupt_structure and 19) or beside_large_ones or masked_scores or (one_kernel and 3-1)"
ALL = f"{SOME} or corrupt or eight or widths or single or sum_terms or lookup or columns or twin"
ALL += " or test_dense_kernels or test_network_passes"


@pytest.mark.parametrize(
    ("setting", "chosen"),
    [
        pytest.param(BOUNDS, SOME, marks=pytest.mark.slow, id="bounds"),
        pytest.param(PLAIN, "eight_threads", marks=pytest.mark.slow, id="plain"),
        # Compiling every variant of every kernel twice more takes minutes.
        pytest.param(BOUNDS, ALL, marks=pytest.mark.large, id="bounds, all"),
        pytest.param(PLAIN, ALL, marks=pytest.mark.large, id="plain, all"),
    ],
)
def test_with_other_compiler_settings(setting, chosen):
    """With bounds checks compiled in, a stray access fails the kernel and so the test."""
    here = Path(__file__).parent
    files = [here / f"test_{name}.py" for name in ("safety", "products", "rows", "ranking")]
    files += [here / "test_lookups.py", here.parent / "ops" / "test_hard_numbers.py"]
    files.append(here.parent / "graph" / "test_messages.py")
    files += [here / "test_dense_kernels.py", here.parent / "core" / "test_network_passes.py"]
    options = ["-qx", "-m", "not large", "-k", f"({chosen}) and not other_compiler_settings"]
    no_twins = ["-W", "error::jnd_kernels.native.dispatch.KernelWarning"]
    command = [sys.executable, "-m", "pytest", *options, *no_twins, *files]
    subprocess.run(command, env=os.environ | setting, check=True)
