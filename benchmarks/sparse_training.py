"""Whole lazy training steps: forward, gradient and update. jnd's checks are on."""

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
import psutil
from jax.experimental.sparse import BCSR

import jnd
from benchmarks import sparse_inputs
from benchmarks.harness import Case, Figure, InMXNet, Options, Work
from benchmarks.sparse_inputs import KINDS, short
from benchmarks.training_task import (
    ADAGRAD_EPSILON,
    EPSILON,
    LR,
    first_change,
    initial_rows,
    named_rows,
)

# Steps take these in turn, so that a step does not find its own rows in the cache.
BATCHES = 8
# The width of the table, the samples in a batch, and the ids in a sample.
SHAPES = ((16, 2048, 40), (64, 1024, 32), (128, 2048, 10), (50, 512, 20))
FEATURES = (10**6, 20 * 10**6)
FORMS = ("dot", "Embedding")
OPTIMIZERS = {
    "Adam": functools.partial(jnd.optim.adam, LR, epsilon=EPSILON),
    "SGD": functools.partial(jnd.optim.sgd, LR),
    "group AdaGrad": functools.partial(jnd.optim.group_adagrad, LR, epsilon=ADAGRAD_EPSILON),
}


def task(rule: str, form: str, kind: str, height: int, shape: tuple[int, ...]) -> dict[str, Any]:
    width, samples, per_sample = shape
    batches = [
        sparse_inputs.matrix(kind, samples, height, per_sample, seed)
        if form == "dot"
        else sparse_inputs.ids(kind, height, (samples, per_sample), seed)
        for seed in range(BATCHES)
    ]
    target = sparse_inputs.dense(samples, width) + np.float32(1)
    return {"rule": rule, "height": height, "batches": batches, "target": target}


def jnd_training(rule: str, table: Any, batches: list[Any], target: np.ndarray) -> Any:
    """A function that takes the next step, and returns the new table."""
    optimizer = OPTIMIZERS[rule]()

    def loss(table: Any, x: Any, y: Any) -> Any:
        pooled = jnd.sparse.dot(x, table) if x.stype == "csr" else jnd.Embedding(x, table).sum(1)
        return jnd.square(pooled - y).sum() / 2

    @jnd.jit(donate_argnums=(0, 1))
    def step(table: Any, state: Any, x: Any, y: Any) -> Any:
        return optimizer.update(table, jnd.grad(loss, stype="row_sparse")(table, x, y), state)

    if isinstance(batches[0], np.ndarray):
        xs = [jnd.array(x, dtype="int32") for x in batches]
    else:
        xs = [jnd.sparse.csr_matrix(x) for x in batches]
        xs = [x.with_capacity(max(x.capacity for x in xs)) for x in xs]
    stream, y, state = itertools.cycle(xs), jnd.array(target), optimizer.init(table)

    def run(steps: int = 1) -> Any:
        nonlocal table, state
        for _ in range(steps):
            table, state = step(table, state, next(stream), y)
        table.wait_to_read()
        return table

    return run


def with_jnd(rule: str, height: int, batches: list[Any], target: np.ndarray) -> Work:
    table = jnd.array(initial_rows(np.arange(height), target.shape[1]))
    run = jnd_training(rule, table, batches, target)
    return Work(run, lambda table: first_change(table.asnumpy(), batches))


def _bags(batches: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Each batch as PyTorch's ids, offsets and weights."""
    import torch

    for x in batches:
        if isinstance(x, np.ndarray):
            yield torch.tensor(x.ravel()).long(), torch.arange(0, x.size + 1, x.shape[1]), None
        else:
            yield (
                torch.tensor(x.indices).long(),
                torch.tensor(x.indptr).long(),
                torch.tensor(x.data),
            )


def with_torch(rule: str, height: int, batches: list[Any], target: np.ndarray) -> Work:
    import torch

    table = torch.tensor(initial_rows(np.arange(height), target.shape[1]))
    layer = torch.nn.EmbeddingBag.from_pretrained(
        table, freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    if rule == "Adam":
        optimizer: Any = torch.optim.SparseAdam(layer.parameters(), LR, eps=EPSILON)
    else:
        optimizer = torch.optim.SGD(layer.parameters(), LR)
    stream, y = itertools.cycle(list(_bags(batches))), torch.tensor(target)

    def run() -> None:
        optimizer.zero_grad()
        ((layer(*next(stream)) - y).square().sum() / 2).backward()
        optimizer.step()

    return Work(run, lambda _: first_change(layer.weight.numpy(force=True), batches))


def with_fbgemm(rule: str, height: int, batches: list[Any], target: np.ndarray) -> Work:
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

    layer = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(height, target.shape[1], tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
        optimizer=tables.OptimType["EXACT_SGD" if rule == "SGD" else "EXACT_ROWWISE_ADAGRAD"],
        learning_rate=LR,
        eps=ADAGRAD_EPSILON,
    )
    (table,) = layer.split_embedding_weights()
    table.copy_(torch.from_numpy(initial_rows(np.arange(height), target.shape[1])))
    stream, y = itertools.cycle(_bags(batches)), torch.tensor(target)
    weights_are_fixed = torch.zeros(1, dtype=torch.int32)

    def run() -> None:
        pooled = layer(*next(stream), feature_requires_grad=weights_are_fixed)
        pooled.backward(pooled.detach() - y)

    return Work(run, lambda _: first_change(table.numpy(), batches))


def with_optax(rule: str, height: int, batches: list[Any], target: np.ndarray) -> Work:
    """A dense gradient and a dense update, which is all that JAX has of its own."""
    import optax

    # Optax adds epsilon after the bias correction. This one makes the first steps agree.
    optimizer = optax.adam(LR, eps=EPSILON / 0.001**0.5) if rule == "Adam" else optax.sgd(LR)

    def loss(table: Any, x: Any, y: Any) -> Any:
        pooled = x @ table if isinstance(x, BCSR) else table[x].sum(1)
        return ((pooled - y) ** 2).sum() / 2

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(table: Any, state: Any, x: Any, y: Any) -> Any:
        change, state = optimizer.update(jax.grad(loss)(table, x, y), state)
        return optax.apply_updates(table, change), state

    def padded(x: Any) -> BCSR:
        room = (0, max(batch.nnz for batch in batches) - x.nnz)
        return BCSR((np.pad(x.data, room), np.pad(x.indices, room), x.indptr), shape=x.shape)

    xs = jax.device_put([x if isinstance(x, np.ndarray) else padded(x) for x in batches])
    table = jax.numpy.array(initial_rows(np.arange(height), target.shape[1]))
    stream, y, state = itertools.cycle(xs), jax.device_put(target), optimizer.init(table)

    def run() -> Any:
        nonlocal table, state
        table, state = step(table, state, next(stream), y)
        return table.block_until_ready()

    return Work(run, lambda table: first_change(np.array(table), batches))


def traffic(rule: str, height: int, batches: list[Any], target: np.ndarray) -> int:
    """The batch and the target read, and each named row of every table read and written, once."""
    x, row = batches[0], target[0].nbytes
    state = {"Adam": 2 * row, "SGD": 0, "group AdaGrad": 4}[rule]
    batch = x.nbytes if isinstance(x, np.ndarray) else 8 * x.nnz
    return batch + target.nbytes + 2 * len(named_rows(x)) * (row + state)


def case(group: str, rule: str, form: str, kind: str, height: int, shape: tuple[int, ...]) -> Case:
    width, samples, per_sample = shape
    contenders: dict[str, Any] = {"jnd": with_jnd}
    if rule != "Adam" and width % 4 == 0:  # FBGEMM takes no other widths.
        contenders["FBGEMM"] = with_fbgemm
    else:
        if form != "dot" or samples * height < sparse_inputs.MXNET_LIMIT:
            contenders["MXNet"] = InMXNet("sparse", "training")
        if rule != "group AdaGrad":
            contenders["PyTorch"] = with_torch
    if width == 1:
        contenders["Optax"] = with_optax
    name = f"{form}, {kind}, {short(height)} x {width}, {short(samples * per_sample)} ids"
    inputs = functools.partial(task, rule, form, kind, height, shape)
    return Case(group, name, inputs, contenders, traffic=traffic, tolerance=2e-3)


def fresh_process(height: int) -> None:
    """Print the seconds of the first and of a usual Adam step, and peak memory over the tables'."""
    inputs = task("Adam", "dot", "power-law", height, SHAPES[0])
    del inputs["height"]
    jnd.zeros(1).wait_to_read()
    before, times = psutil.Process().memory_info().rss, []
    run = jnd_training(table=jnd.random.normal(shape=(height, SHAPES[0][0])), **inputs)
    for _ in range(200):
        start = time.perf_counter()
        table = run()
        times.append(time.perf_counter() - start)
    # `getrusage` would count the peak of the parent too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 - before
    print(times[0], np.median(times), peak / (3 * 4 * table.size))


def scaling(height: int) -> dict[str, float]:
    code = f"from benchmarks.sparse_training import fresh_process; fresh_process({height})"
    for _ in ("fill the kernel cache", "measure"):
        printed = subprocess.check_output(
            [sys.executable, "-c", code], cwd=Path(__file__).parents[1]
        )
    first, usual, memory = map(float, printed.split())
    return {"first step (s)": first, "step (ms)": 1000 * usual, "peak memory / tables": memory}


def cases(options: Options) -> Iterator[Case | Figure]:
    kinds, shapes = (KINDS[:1], SHAPES[:2]) if options.quick else (KINDS, SHAPES)
    for rule, form, kind, shape in itertools.product(OPTIMIZERS, FORMS, kinds, shapes):
        if rule == "Adam" or shape[0] % 4 == 0:
            yield case(f"Lazy {rule} step", rule, form, kind, 10**6, shape)
    for rule, form, kind, height in itertools.product(("Adam", "SGD"), FORMS, kinds, FEATURES):
        yield case(f"Linear model, {rule}", rule, form, kind, height, (1, *SHAPES[0][1:]))
    for height in (10**6, 10**7) if sys.platform == "linux" else ():
        name = f"{short(height)} x {SHAPES[0][0]}"
        yield Figure("Adam in a new process", name, functools.partial(scaling, height))
