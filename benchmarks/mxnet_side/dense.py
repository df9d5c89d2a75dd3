"""Dense operators in MXNet."""

from typing import Any

import mxnet as mx

from benchmarks import dense_models
from benchmarks.expressions import as_function, first, head_gradient, repeated
from benchmarks.timing import Work


def operator(
    forms: dict[str, str],
    arrays: dict[str, Any],
    sizes: dict[str, Any],
    moving: list[int],
    **how: Any,
) -> Work:
    function = as_function(forms["nd"], arrays, nd=mx.nd, TRAINING={}, **sizes)
    inputs = [mx.nd.array(x, dtype=x.dtype) for x in arrays.values()]

    def forward() -> Any:
        return function(*inputs)

    def training() -> Any:
        with mx.autograd.train_mode():
            return function(*inputs)

    def gradient() -> Any:
        with mx.autograd.record():
            out = first(function(*inputs))
        out.backward(head)
        return [out, *(inputs[i].grad for i in moving)]

    if moving:
        head = mx.nd.array(head_gradient(first(forward()).shape))
        for i in moving:
            inputs[i].attach_grad()
    run = gradient if moving else training if "TRAINING" in forms["nd"] else forward
    return repeated(run, lambda _: mx.nd.waitall(), **how)


def step(model: str, params: list[Any], x: Any, labels: Any) -> Any:
    weights = [mx.nd.array(w) for w in params]
    batch = mx.nd.array(x), mx.nd.array(labels)
    for w in weights:
        w.attach_grad()

    def run() -> list[Any]:
        with mx.autograd.record():
            loss = dense_models.loss(mx.nd, model, weights, *batch)
        loss.backward()
        for w in weights:
            mx.nd.sgd_update(w, w.grad, lr=dense_models.RATE, out=w)
        mx.nd.waitall()
        return weights

    return run
