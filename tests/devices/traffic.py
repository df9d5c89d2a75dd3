"""Print the bytes in the collectives of compiled training steps, as JSON. It needs 8 devices."""

import json
import sys

import jax
import numpy as np

import jnd
from devices.training import AUTO, EXPLICIT, collective_bytes, mesh

HEIGHT, WIDTH, SAMPLES = 10**7, 16, 2048
ADAM = jnd.optim.adam()
TABLES = jnd.nn.Tables(dict.fromkeys("abcd", HEIGHT // 4), WIDTH)


def ids(*shape):
    return np.zeros((SAMPLES, *shape), "int32")


# How a step reads the table, and its batch.
READS = {
    "Embedding": (jnd.Embedding, ids(4)),
    "Tables": (lambda x, w: TABLES.apply({"weight": w}, x), dict.fromkeys("abcd", ids())),
    "two lookups": (lambda x, w: w[x[0]][:, None] * w[x[1]], (ids(), ids(3))),
    "clipped": (jnd.Embedding, ids(4)),
    "short bags": (jnd.sparse.embedding_bag, ids(2)),
    "long bags": (jnd.sparse.embedding_bag, ids(64)),
}


def step_bytes(name, count, kind):
    (read, batch), devices = READS[name], mesh(AUTO if kind == "auto" else EXPLICIT, (count,))

    @jnd.jit(donate_argnums=(0, 1))
    def step(table, state, x):
        grad = jnd.grad(lambda w: jnd.tanh(read(x, w)).sum(), stype="row_sparse")(table)
        grad = jnd.optim.clip_by_global_norm(grad, 1) if name == "clipped" else grad
        return ADAM.update(table, grad, state)

    rows = jax.NamedSharding(devices, jax.P("x"))
    table = jax.ShapeDtypeStruct((HEIGHT, WIDTH), np.float32, sharding=rows)
    table = jax.tree.map(lambda _: table, jnd.zeros(1))
    state = {"step": jnd.zeros((), dtype=int), "mean": table, "var": table}
    lowered = step.lower(table, state, jnd.sharding.split_batch(batch, devices))
    return sum(collective_bytes(lowered.compile()))


if __name__ == "__main__":
    print(json.dumps([step_bytes(*case) for case in json.loads(sys.argv[1])]))
