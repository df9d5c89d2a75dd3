"""The lazy Adam step, the product with a CSR matrix, and the cost of checks, on the first GPU."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jnd
from benchmarks import sparse_inputs, sparse_products, sparse_training
from benchmarks.harness import Case, Options, Work
from benchmarks.sparse_inputs import Matrix, short
from benchmarks.training_task import first_change, initial_rows

# A run queues this many steps and then waits, so a stall between two steps is part of its time.
STEPS = sparse_training.BATCHES
WIDTHS = (1, 4, 16, 32, 64, 128)


def _torch_device() -> str:
    return "cuda" if jnd.num_gpus() else "cpu"


def _awaited(work: Callable[[], Any], times: int = 1) -> Callable[[], Any]:
    import torch

    wait = getattr(torch, _torch_device()).synchronize

    def run() -> Any:
        for _ in range(times):
            result = work()
        wait()
        return result

    return run


def steps_with_jnd(
    rule: str, height: int, batches: list[Any], target: np.ndarray, checks: bool = True
) -> Work:
    table = jnd.array(initial_rows(np.arange(height), target.shape[1]))
    train = sparse_training.jnd_training(rule, table, batches, target)

    def run() -> Any:
        with contextlib.nullcontext() if checks else jnd.unchecked():
            return train(STEPS)

    return Work(run, lambda table: first_change(table.asnumpy(), batches))


def steps_with_torch(**task: Any) -> Work:
    import torch

    with torch.device(_torch_device()):
        work = sparse_training.with_torch(**task)
    return Work(_awaited(work.run, STEPS), work.read)


def product_with_torch(x: Matrix, b: np.ndarray, transpose: bool) -> Any:
    """On a GPU, PyTorch hands this to cuSPARSE."""
    import torch

    left, right = (y.to(_torch_device()) for y in (sparse_products.torch_csr(x), torch.tensor(b)))
    left = left.t() if transpose else left
    if b.shape[1] == 1:
        return _awaited(lambda: (left @ right[:, 0])[:, None])
    return _awaited(lambda: left @ right)


def product_inputs(rows: int, width: int, transpose: bool) -> dict[str, Any]:
    x = sparse_inputs.matrix("power-law", rows, rows, 22)  # About 20 once duplicates are summed.
    return {"x": x, "b": sparse_inputs.dense(rows, width), "transpose": transpose}


def sized_cases(place: str, shrink: int = 1) -> Iterator[Case]:
    """The cases on the default device, which `place` names, with sizes divided by `shrink`."""
    height, rows = 10**7 // shrink, 10**6 // shrink

    def steps(group: str, form: str, samples: int, peers: dict[str, Any]) -> Case:
        shape = 64, max(samples // shrink, 32), 32
        name = f"{form}, {short(height)} x 64, {shape[1] * shape[2]:,} ids"
        task = functools.partial(sparse_training.task, "Adam", form, "power-law", height, shape)
        contenders = {"jnd": steps_with_jnd, **peers}
        return Case(f"{place}: {group}", name, task, contenders, tuple(peers), tolerance=2e-3)

    for samples in (1024, 16384):
        unchecked = {"jnd unchecked": functools.partial(steps_with_jnd, checks=False)}
        yield steps(f"checks, {STEPS} steps", "Embedding", samples, unchecked)
    for samples, form in itertools.product((1024, 16384), sparse_training.FORMS):
        yield steps(f"lazy Adam, {STEPS} steps", form, samples, {"PyTorch": steps_with_torch})
    for transpose, width in itertools.product((False, True), WIDTHS):
        yield Case(
            f"{place}: CSR{'.T' * transpose} x dense",
            f"power-law {short(rows)}, width {width}",
            functools.partial(product_inputs, rows, width, transpose),
            {"jnd": sparse_products.with_jnd, "PyTorch": product_with_torch},
        )


def cases(options: Options) -> Iterator[Case]:
    if jnd.num_gpus():
        yield from sized_cases("GPU", shrink=10 if options.quick else 1)
