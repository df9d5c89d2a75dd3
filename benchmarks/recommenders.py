"""Whole steps of a click model: many tables under a small MLP. jnd's checks are on.

Tables learn by row-wise AdaGrad and the MLP by SGD. The peer is FBGEMM's table-batched kernel,
with its fused update, under a PyTorch MLP.
"""

import contextlib
import functools
import itertools
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jnd
from benchmarks import sparse_inputs
from benchmarks.harness import Case, Figure, Options, Work
from benchmarks.training_task import ADAGRAD_EPSILON, LR, initial_rows
from jnd import nn

WIDTH, HIDDEN, LONGEST_BAG = 16, 64, 20
# Steps take these in turn, so that a step does not find its own rows in the cache.
BATCHES = 8
# The number of features, and the samples in a batch.
SHAPES = ((26, 1536), (100, 1024))
BAGS = ("1 id", "1 to 20 ids", "1 to 20 ids, padded")


def task(count: int, batch: int, bags: str) -> dict[str, Any]:
    """Tables of 100 to 1M rows. A padded bag has its own length, and any other its feature's."""
    rng = np.random.default_rng(0)
    sizes = {f"f{i:03}": int(size) for i, size in enumerate(np.geomspace(100, 10**6, count))}
    lengths = rng.permutation(np.linspace(1, LONGEST_BAG, count).round().astype(int))

    def feature(size: int, length: int) -> np.ndarray:
        shape = (batch,) if bags == "1 id" else (batch, LONGEST_BAG if "padded" in bags else length)
        ids = sparse_inputs.ids("power-law", size, shape, rng.integers(2**31))
        if "padded" in bags:
            ids[np.arange(LONGEST_BAG) > rng.integers(LONGEST_BAG, size=(batch, 1))] = -1
        return ids

    batches = [
        {name: feature(size, n) for (name, size), n in zip(sizes.items(), lengths, strict=True)}
        for _ in range(BATCHES)
    ]
    top = {
        "0.weight": sparse_inputs.dense(HIDDEN, count * WIDTH),
        "0.bias": np.ones(HIDDEN, np.float32),
        "1.weight": sparse_inputs.dense(1, HIDDEN),
        "1.bias": np.zeros(1, np.float32),
    }
    labels = rng.integers(2, size=batch).astype(np.float32)
    return {"sizes": sizes, "batches": batches, "top": top, "labels": labels}


def initial_table(size: int) -> np.ndarray:
    return initial_rows(np.arange(size), WIDTH)


def first_change(tables: list[np.ndarray]) -> list[np.ndarray]:
    """What the first step did to the first and last tables. All libraries must agree on it."""
    return [table - initial_table(len(table)) for table in (tables[0], tables[-1])]


class SeparateTables(nn.Block):
    def __init__(self, sizes: dict[str, int]) -> None:
        self.each = {name: nn.Embedding(n, WIDTH, sparse_grad=True) for name, n in sizes.items()}

    def forward(self, ids: dict[str, Any]) -> Any:
        found = [table(ids[name]) for name, table in self.each.items()]
        return jnd.concat(*(x if x.ndim == 2 else x.sum(axis=1) for x in found), dim=1)


class Clicks(nn.Block):
    def __init__(self, tables: nn.Block) -> None:
        self.tables = tables
        self.top = nn.Sequential(nn.Dense(HIDDEN, activation="relu"), nn.Dense(1))

    def forward(self, ids: dict[str, Any]) -> Any:
        return self.top(self.tables(ids)).reshape(-1)


def with_jnd(
    sizes: dict[str, int],
    batches: list[Any],
    top: dict[str, np.ndarray],
    labels: np.ndarray,
    *,
    separate: bool = False,
    checked: bool = True,
) -> Work:
    tables = {f"tables.each.{name}.weight": initial_table(n) for name, n in sizes.items()}
    if separate:
        net = Clicks(SeparateTables(sizes))
    else:
        net = Clicks(nn.Tables(sizes, WIDTH, padding_id=-1))
        tables = {"tables.weight": np.concatenate(list(tables.values()))}
    params = jax.tree.map(jnd.array, tables | {f"top.{name}": x for name, x in top.items()})
    optimizer = jnd.optim.partition(
        {"tables.*": jnd.optim.group_adagrad(LR, ADAGRAD_EPSILON), "*": jnd.optim.sgd(LR)}
    )

    def loss(params: Any, ids: Any, y: Any) -> Any:
        z = net.apply(params, ids)
        return (jnd.Activation(z, act_type="softrelu") - y * z).sum()

    @jnd.jit(donate_argnums=(0, 1))
    def step(params: Any, state: Any, ids: Any, y: Any) -> Any:
        with contextlib.nullcontext() if checked else jnd.unchecked():
            grads = jnd.grad(loss, stype=net.stypes(params))(params, ids, y)
        return optimizer.update(params, grads, state)

    stream = itertools.cycle(jax.tree.map(lambda x: jnd.array(x, dtype="int32"), batches))
    y, state = jnd.array(labels), optimizer.init(params)

    def run() -> Any:
        nonlocal params, state
        params, state = step(params, state, next(stream), y)
        params["top.1.bias"].wait_to_read()

    def read(_: Any) -> list[np.ndarray]:
        if separate:
            return first_change([params[name].asnumpy() for name in tables])
        whole = params["tables.weight"].asnumpy()
        return first_change([whole[net.tables.rows(name)] for name in sizes])

    return Work(run, read)


def with_fbgemm(
    sizes: dict[str, int], batches: list[Any], top: dict[str, np.ndarray], labels: np.ndarray
) -> Work:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    place = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    if torch.get_default_device().type == "cuda":
        place = fbgemm.EmbeddingLocation.DEVICE, fbgemm.ComputeDevice.CUDA
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, WIDTH, *place) for size in sizes.values()],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LR,
        eps=ADAGRAD_EPSILON,
    )
    for table in tables.split_embedding_weights():
        table.copy_(torch.from_numpy(initial_table(len(table))))
    weights = [torch.tensor(x, requires_grad=True) for x in top.values()]
    optimizer, functional = torch.optim.SGD(weights, LR), torch.nn.functional

    def jagged(batch: dict[str, np.ndarray]) -> tuple[Any, Any]:
        bags = [x.reshape(len(x), -1) for x in batch.values()]
        lengths = np.concatenate([[0], *((x >= 0).sum(axis=1) for x in bags)])
        return torch.tensor(np.concatenate([x[x >= 0] for x in bags])).long(), torch.tensor(
            lengths.cumsum()
        )

    stream, y = itertools.cycle(list(map(jagged, batches))), torch.tensor(labels)

    def run() -> None:
        optimizer.zero_grad()
        hidden = functional.linear(tables(*next(stream)), *weights[:2]).relu()
        z = functional.linear(hidden, *weights[2:]).reshape(-1)
        functional.binary_cross_entropy_with_logits(z, y, reduction="sum").backward()
        optimizer.step()

    return Work(
        run, lambda _: first_change([x.numpy(force=True) for x in tables.split_embedding_weights()])
    )


def fresh_process(count: int, batch: int, bags: str, separate: bool) -> None:
    """Print the seconds of the first step."""
    work = with_jnd(**task(count, batch, bags), separate=separate)
    start = time.perf_counter()
    work.run()
    print(time.perf_counter() - start)


def first_step(*arguments: Any) -> dict[str, float]:
    code = f"from benchmarks.recommenders import fresh_process; fresh_process{arguments}"
    for _ in ("fill the kernel cache", "measure"):
        printed = subprocess.check_output(
            [sys.executable, "-c", code], cwd=Path(__file__).parents[1]
        )
    return {"first step (s)": float(printed)}


def cases(options: Options) -> Iterator[Case | Figure]:
    shapes = SHAPES[:1] if options.quick else SHAPES
    for separate, (count, batch), bags in itertools.product((False, True), shapes, BAGS):
        if separate and "padded" in bags:
            continue
        group = "Click model, separate Embedding calls" if separate else "Click model, nn.Tables"
        name = f"{count} features, batch {batch}, {bags}"
        contenders = {
            "jnd": functools.partial(with_jnd, separate=separate),
            "jnd unchecked": functools.partial(with_jnd, separate=separate, checked=False),
            "FBGEMM": with_fbgemm,
        }
        inputs = functools.partial(task, count, batch, bags)
        yield Case(group, name, inputs, contenders, tolerance=2e-3)
        if bags == BAGS[1]:
            measure = functools.partial(first_step, count, batch, bags, separate)
            yield Figure(f"{group}, in a new process", name, measure)
