"""Three small models, written once for jnd and MXNet. MXNet's interpreter runs this too."""

from typing import Any

import numpy as np

RATE, BATCH, WIDTH, CLASSES = 0.05, 64, 256, 10


def _dense(nd: Any, x: Any, w: Any, b: Any) -> Any:
    return nd.FullyConnected(x, w, b, num_hidden=w.shape[0])


def mlp(nd: Any, params: list[Any], x: Any) -> Any:
    for w, b in zip(params[:-2:2], params[1::2], strict=False):
        x = nd.relu(_dense(nd, x, w, b))
    return _dense(nd, x, *params[-2:])


def cnn(nd: Any, params: list[Any], x: Any) -> Any:
    for w, b in zip(params[:-2:2], params[1::2], strict=False):
        x = nd.relu(nd.Convolution(x, w, b, kernel=(3, 3), pad=(1, 1), num_filter=w.shape[0]))
        x = nd.Pooling(x, kernel=(2, 2), stride=(2, 2))
    return _dense(nd, x, *params[-2:])


def lstm(nd: Any, params: list[Any], words: Any) -> Any:
    table, weights, w, b = params
    x, state = nd.Embedding(words, table, *table.shape), nd.zeros((1, BATCH, WIDTH))
    x = nd.RNN(x, weights, state, state, state_size=WIDTH, num_layers=1, mode="lstm")
    return _dense(nd, x[-1], w, b)


MODELS = {"MLP": mlp, "CNN": cnn, "LSTM": lstm}


def loss(nd: Any, model: str, params: list[Any], x: Any, labels: Any) -> Any:
    return -nd.pick(nd.log_softmax(MODELS[model](nd, params, x)), labels).mean()


def inputs(model: str) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    last = [(CLASSES, 64 * 7 * 7 if model == "CNN" else WIDTH), (CLASSES,)]
    shapes = {
        "MLP": [(WIDTH, 784), (WIDTH,), (WIDTH, WIDTH), (WIDTH,)],
        "CNN": [(32, 1, 3, 3), (32,), (64, 32, 3, 3), (64,)],
        "LSTM": [(1000, WIDTH), (8 * WIDTH * (WIDTH + 1),)],
    }[model]
    if model == "LSTM":
        x = rng.integers(1000, size=(32, BATCH), dtype=np.int32)
    else:
        x = rng.standard_normal((BATCH, 1, 28, 28), np.float32)
    return {
        "model": model,
        "params": [rng.standard_normal(shape, np.float32) / 20 for shape in [*shapes, *last]],
        "x": x,
        "labels": rng.integers(CLASSES, size=BATCH, dtype=np.int32),
    }
