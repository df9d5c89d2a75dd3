"""One compiled step of SGD, beside the same step in raw JAX and MXNet's imperative one."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

import jnd
from benchmarks import dense_models
from benchmarks.dense_models import BATCH, MODELS, RATE, WIDTH
from benchmarks.harness import Case, InMXNet, Options


def with_jnd(model: str, params: list[Any], x: Any, labels: Any, checks: bool = True) -> Any:
    @jnd.jit
    def step(params: list[Any], x: Any, labels: Any) -> list[Any]:
        with contextlib.nullcontext() if checks else jnd.unchecked():
            grads = jnd.grad(functools.partial(dense_models.loss, jnd, model))(params, x, labels)
            return [jnd.sgd_update(w, g, lr=RATE) for w, g in zip(params, grads, strict=True)]

    arrays = jax.tree.map(lambda x: jnd.array(x, dtype=x.dtype), (params, x, labels))
    return lambda: jax.block_until_ready(step(*arrays))


def _mlp(params: list[Any], x: Any) -> Any:
    x = x.reshape(BATCH, -1)
    for w, b in zip(params[::2], params[1::2], strict=True):
        x = jax.nn.relu(x @ w.T + b)
    return x


def _cnn(params: list[Any], x: Any) -> Any:
    x, layouts = jnp.moveaxis(x, 1, -1), ("NHWC", "OIHW", "NHWC")
    for w, b in zip(params[::2], params[1::2], strict=True):
        x = jax.nn.relu(lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layouts) + b)
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return jnp.moveaxis(x, -1, 1).reshape(BATCH, -1)


def _lstm(params: list[Any], words: Any) -> Any:
    table, weights = params
    matrices, biases = jnp.split(weights, [8 * WIDTH**2])
    from_input, from_state = matrices.reshape(2, -1, WIDTH).mT

    def advance(state: Any, driven: Any) -> Any:
        admit, forget, new, emit = jnp.split(driven + state[0] @ from_state, 4, -1)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(new)
        return (jax.nn.sigmoid(emit) * jnp.tanh(cell), cell), None

    zeros = jnp.zeros((BATCH, WIDTH), table.dtype)
    driven = table[words] @ from_input + biases.reshape(2, -1).sum(0)
    return lax.scan(advance, (zeros, zeros), driven)[0][0]


def with_jax(model: str, params: list[Any], x: Any, labels: Any) -> Any:
    features = {"MLP": _mlp, "CNN": _cnn, "LSTM": _lstm}[model]

    def loss(params: list[Any], x: Any, labels: Any) -> Any:
        scores = features(params[:-2], x) @ params[-2].T + params[-1]
        return -jnp.take_along_axis(jax.nn.log_softmax(scores), labels[:, None], 1).mean()

    @jax.jit
    def step(params: list[Any], x: Any, labels: Any) -> list[Any]:
        grads = jax.grad(loss)(params, x, labels)
        return [w - RATE * g for w, g in zip(params, grads, strict=True)]

    arrays = jax.device_put((params, x, labels))
    return lambda: jax.block_until_ready(step(*arrays))


RIVALS: dict[str, Any] = {
    "JAX": with_jax,
    "MXNet": InMXNet("dense", "step"),
    "unchecked": functools.partial(with_jnd, checks=False),
}


def cases(options: Options) -> Iterator[Case]:
    for rival, setup in RIVALS.items():
        for model in MODELS:
            inputs = functools.partial(dense_models.inputs, model)
            yield Case(
                f"dense steps against {rival}", model, inputs, {"jnd": with_jnd, rival: setup}
            )
