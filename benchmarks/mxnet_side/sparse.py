"""MXNet's sparse products, training steps and changes of structure."""

import itertools
from typing import Any

import numpy as np
from mxnet import autograd, nd

from benchmarks.timing import Work
from benchmarks.training_task import ADAGRAD_EPSILON, EPSILON, LR, first_change, initial_rows


def _finished(result: Any) -> Any:
    result.wait_to_read()
    return result


def product(x: Any, b: np.ndarray, transpose: bool) -> Any:
    left, right = nd.sparse.csr_matrix(x), nd.array(b)
    return lambda: _finished(nd.sparse.dot(left, right, transpose, forward_stype="default"))


def training(rule: str, height: int, batches: list[Any], target: np.ndarray) -> Work:
    table, y = nd.array(initial_rows(np.arange(height), target.shape[1])), nd.array(target)
    table.attach_grad(stype="row_sparse")
    is_ids = isinstance(batches[0], np.ndarray)
    stream = itertools.cycle(
        [nd.array(x, dtype=x.dtype) if is_ids else nd.sparse.csr_matrix(x) for x in batches]
    )
    shapes = {"Adam": [table.shape] * 2, "SGD": [], "group AdaGrad": [(height, 1)]}[rule]
    states, steps = [nd.zeros(shape) for shape in shapes], itertools.count(1)

    def gradient(x: Any) -> Any:
        if not is_ids:  # Written out, which is faster than recording it.
            return nd.sparse.dot(x, nd.sparse.dot(x, table) - y, transpose_a=True)
        with autograd.record():
            pooled = nd.Embedding(x, table, *table.shape, sparse_grad=True).sum(axis=1)
        pooled.backward(pooled - y)
        return table.grad

    def run() -> None:
        arrays = table, gradient(next(stream)), *states
        if rule == "Adam":
            t = next(steps)
            lr = LR * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)
            nd.adam_update(*arrays, lr=lr, epsilon=EPSILON, lazy_update=True, out=table)
        elif rule == "SGD":
            nd.sgd_update(*arrays, lr=LR, lazy_update=True, out=table)
        else:
            nd.contrib.group_adagrad_update(*arrays, lr=LR, epsilon=ADAGRAD_EPSILON, out=table)
        table.wait_to_read()

    return Work(run, lambda _: first_change(table.asnumpy(), batches))
