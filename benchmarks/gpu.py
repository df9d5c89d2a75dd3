"""Lazy steps, many tables, graph layers, products and the cost of checks, on the first GPU."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jnd
from benchmarks import graphs, recommenders, sparse_inputs, sparse_products, sparse_training
from benchmarks.harness import Case, Options, Setup, Work
from benchmarks.sparse_inputs import Matrix, short
from benchmarks.training_task import LR, first_change, initial_rows

# A run queues this many steps and then waits, so a stall between two steps is part of its time.
STEPS = sparse_training.BATCHES
WIDTHS = (1, 16, 64, 128)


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


def on_device(setup: Setup, times: int = 1) -> Setup:
    """A PyTorch contender, with its tensors on the GPU."""

    def placed(**inputs: Any) -> Work:
        import torch

        with torch.device(_torch_device()):
            work = setup(**inputs)
        work = work if isinstance(work, Work) else Work(work)
        return Work(_awaited(work.run, times), work.read)

    return placed


def tables_with_jnd(sizes: dict[str, int], batches: list[Any], **_: Any) -> Work:
    net, optimizer = jnd.nn.Tables(sizes, recommenders.WIDTH), jnd.optim.adam(LR)
    params = {
        "weight": jnd.array(np.concatenate(list(map(recommenders.initial_table, sizes.values()))))
    }

    @jnd.jit(donate_argnums=(0, 1))
    def step(params: Any, state: Any, ids: Any) -> Any:
        loss = jnd.grad(lambda p: (net.apply(p, ids) - 9).square().sum(), stype="row_sparse")
        return optimizer.update(params, loss(params), state)

    stream, state = jax.tree.map(jnd.from_numpy, batches), optimizer.init(params)

    def run() -> Any:
        nonlocal params, state
        for ids in stream:
            params, state = step(params, state, ids)
        return jax.block_until_ready(params["weight"])

    return Work(
        run, lambda x: recommenders.first_change([x[net.rows(name)].asnumpy() for name in sizes])
    )


def tables_with_torch(sizes: dict[str, int], batches: list[Any], **_: Any) -> Work:
    import torch

    rows = (torch.tensor(recommenders.initial_table(size)) for size in sizes.values())
    bags = [torch.nn.EmbeddingBag.from_pretrained(x, False, mode="sum", sparse=True) for x in rows]
    optimizer = torch.optim.SparseAdam([bag.weight for bag in bags], LR)
    stream = [[torch.tensor(x.reshape(len(x), -1)) for x in ids.values()] for ids in batches]

    def run() -> None:
        for ids in stream:
            optimizer.zero_grad()
            pooled = torch.stack([bag(x) for bag, x in zip(bags, ids, strict=True)])
            (pooled - 9).square().sum().backward()
            optimizer.step()

    return Work(
        run, lambda _: recommenders.first_change([x.weight.numpy(force=True) for x in bags])
    )


def product_with_cusparse(x: Matrix, b: np.ndarray, transpose: bool) -> Any:
    """JAX's own call of cuSPARSE, which trusts its structure, so that is made safe first."""
    from jax.experimental import sparse

    @jax.jit
    def product(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
        indptr = jax.lax.cummax(jnp.clip(indptr, 0, len(data)))
        safe = sparse.CSR((data, jnp.clip(indices, 0, x.shape[1] - 1), indptr), shape=x.shape)
        if b.shape[1] == 1:
            return sparse.csr_matvec(safe, b[:, 0], transpose=transpose)[:, None]
        return sparse.csr_matmat(safe, b, transpose=transpose)

    factors = jax.device_put((x.data, x.indices, x.indptr, b))
    return lambda: jax.block_until_ready(product(*factors))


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
    height, rows, batch = 10**7 // shrink, 10**6 // shrink, max(4096 // shrink, 32)

    def steps(group: str, form: str, samples: int, peers: dict[str, Any]) -> Case:
        shape = 64, max(samples // shrink, 32), 32
        name = f"{form}, {short(height)} x 64, {shape[1] * shape[2]:,} ids"
        task = functools.partial(sparse_training.task, "Adam", form, "power-law", height, shape)
        contenders = {"jnd": steps_with_jnd, **peers}
        return Case(f"{place}: {group}", name, task, contenders, tuple(peers), tolerance=2e-3)

    for count, bags in itertools.product((26, 100)[: 1 + (shrink == 1)], recommenders.BAGS[:2]):
        yield Case(
            f"{place}: nn.Tables with lazy Adam, {recommenders.BATCHES} steps",
            f"{count} features, batch {batch}, {bags}",
            functools.partial(recommenders.task, count, batch, bags),
            {"jnd": tables_with_jnd, "PyTorch": on_device(tables_with_torch)},
            tolerance=2e-3,
        )
    for bags in recommenders.BAGS[:2]:
        yield Case(
            f"{place}: click model",
            f"26 features, batch {batch}, {bags}",
            functools.partial(recommenders.task, 26, batch, bags),
            {"jnd": recommenders.with_jnd, "FBGEMM": on_device(recommenders.with_fbgemm)},
            tolerance=2e-3,
        )
    for samples in (1024, 16384):
        unchecked = {"jnd unchecked": functools.partial(steps_with_jnd, checks=False)}
        yield steps(f"checks, {STEPS} steps", "Embedding", samples, unchecked)
    peer = on_device(sparse_training.with_torch, STEPS)
    for samples, form in itertools.product((1024, 16384), sparse_training.FORMS):
        yield steps(f"lazy Adam, {STEPS} steps", form, samples, {"PyTorch": peer})
    for transpose, width in itertools.product((False, True), WIDTHS):
        yield Case(
            f"{place}: CSR{'.T' * transpose} x dense",
            f"power-law {short(rows)}, width {width}",
            functools.partial(product_inputs, rows, width, transpose),
            {
                "jnd": sparse_products.with_jnd,
                "PyTorch": product_with_torch,
                "JAX cuSPARSE": product_with_cusparse,
            },
        )
    for group in ("GAT layer", "Max aggregation", "Attention over an edge list"):
        (_, own), (name, peer) = graphs.WORK[group][1].items()
        given = functools.partial(graphs.inputs, group, rows // 2, 15)
        contenders = {"jnd": own, name: on_device(peer)}
        yield Case(
            f"{place}: graphs",
            f"{group}, {short(rows // 2)} nodes",
            given,
            contenders,
            tolerance=1e-3,
        )


def cases(options: Options) -> Iterator[Case]:
    if jnd.num_gpus():
        yield from sized_cases("GPU", shrink=10 if options.quick else 1)
