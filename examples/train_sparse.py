"""Train a factorization machine on a LibSVM file with two classes.

With no file, it learns to tell the docstrings of Python's networking and markup packages from
those of other packages in the standard library.
"""

import argparse
import re
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import jnd

INTERNET = {"asyncio", "email", "html", "http", "json", "urllib", "wsgiref", "xml", "xmlrpc"}
OTHERS = {"collections", "concurrent", "importlib", "logging", "multiprocessing", "unittest"}
STYPES = {"bias": "default", "weights": "row_sparse", "factors": "row_sparse"}


class BadInput(Exception):
    """The data do not make a task with two classes."""


def docstring_task():
    """A bag of words for each docstring, and 1 for those from the `INTERNET` packages."""
    library = Path(sysconfig.get_path("stdlib"))
    vocabulary, columns, indptr, labels = {}, [], [0], []
    for package in sorted(INTERNET | OTHERS):
        for path in sorted((library / package).rglob("*.py")):
            source = path.read_text(encoding="utf-8", errors="replace")
            for docstring in re.findall(r'"""(.*?)"""', source, re.DOTALL):
                words = dict.fromkeys(re.findall(r"[a-z]{2,}", docstring.lower()))
                if len(words) >= 5:
                    columns += [vocabulary.setdefault(word, len(vocabulary)) for word in words]
                    indptr.append(len(columns))
                    labels.append(package in INTERNET)
    shape = (len(labels), len(vocabulary))
    x = jnd.sparse.csr_matrix(([1.0] * len(columns), columns, indptr), shape=shape)
    return x, jnd.array(labels)


def hold_out(x, y):
    """Split off a fifth of the rows to test on."""
    order = np.random.default_rng(0).permutation(len(y))
    test, train = np.split(order, [len(y) // 5])
    return (x[train], y[train]), (x[test], y[test])


def widened(x, width):
    return jnd.sparse.csr_matrix((x.data, x.indices, x.indptr), shape=(len(x), width))


def load(train_path, test_path):
    """Training and test sets with the same columns, and labels of 0 or 1."""
    train = jnd.io.read_libsvm(train_path) if train_path else docstring_task()
    if test_path is None:
        train, test = hold_out(*train)
    else:
        test = jnd.io.read_libsvm(test_path)
        width = max(train[0].shape[1], test[0].shape[1])
        train, test = ((widened(x, width), y) for x, y in (train, test))
    if not len(train[1]) or not len(test[1]):
        raise BadInput("there are too few rows to train and to test on")
    classes = np.unique(np.concatenate([train[1], test[1]]))
    if len(classes) != 2:
        raise BadInput(f"the labels must take two values, but they take {len(classes)}")
    return [(x, (y == classes[1]).astype("float32")) for x, y in (train, test)]


def scores(params, x):
    linear = jnd.sparse.dot(x, params["weights"]) + params["bias"]
    return linear + jnd.sparse.pairwise_interactions(x, params["factors"])


def loss(params, x, y):
    z = scores(params, x)
    return (jnd.Activation(z, act_type="softrelu") - y * z).mean()


def train(x, y, options):
    features = x.shape[1]
    params = {
        "bias": jnd.zeros(1),
        "weights": jnd.zeros(features),
        "factors": jnd.random.normal(scale=0.01, shape=(features, options.rank)),
    }
    steps = options.epochs * -(-len(y) // options.batch_size)
    optimizer = jnd.optim.adam(jnd.optim.cosine_decay(options.lr, steps), wd=1e-3)

    @jnd.jit(donate_argnums=(0, 1))
    def step(params, state, x, y):
        value, grads = jnd.value_and_grad(loss, stype=STYPES)(params, x, y)
        return *optimizer.update(params, grads, state), value

    state = optimizer.init(params)
    with tqdm(total=steps, unit="batch") as bar:
        for _ in range(options.epochs):
            start = time.perf_counter()
            for xb, yb in jnd.io.batches(x, y, batch_size=options.batch_size, shuffle=True):
                params, state, value = step(params, state, xb, yb)
                bar.update()
            bar.set_postfix(loss=f"{value:.3f}", refresh=False)
            seconds = time.perf_counter() - start
    if not np.isfinite(value.item()):
        raise BadInput("the loss is no longer finite. Scale the features down, or lower --lr")
    print(f"{len(y) / seconds:,.0f} samples a second in the last epoch")
    return params


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", metavar="TRAIN", help="a LibSVM file")
    parser.add_argument("--test", metavar="FILE", help="default: a fifth of the training rows")
    parser.add_argument("--epochs", type=positive, default=10)
    parser.add_argument("--batch-size", type=positive, default=256)
    parser.add_argument("--rank", type=positive, default=8, help="factors for each feature")
    parser.add_argument("--lr", type=float, default=0.01)
    options = parser.parse_args()
    if options.test and not options.train:
        parser.error("--test needs a TRAIN file")

    jnd.random.seed(0)
    try:
        (x, y), (test_x, test_y) = load(options.train, options.test)
        print(f"{len(y):,} training rows, {len(test_y):,} test rows, {x.shape[1]:,} features")
        params = train(x, y, options)
    except (OSError, jnd.Error, BadInput) as error:
        sys.exit(f"error: {error}")
    accuracy = ((jnd.jit(scores)(params, test_x) > 0) == test_y).mean()
    print(f"test accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
