"""One of two processes that share a table: `python two_processes.py ADDRESS RANK FOLDER`."""

import sys
from pathlib import Path

import jax
import pytest

import jnd
from devices.training import assert_same, batch, parameters, step

address, rank, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
optimizer, height = jnd.optim.adam(0.01), 400
alone = parameters(height), optimizer.init(parameters(height))
mesh = jax.make_mesh((4,), ("x",))
params = parameters(height) | {"w": jnd.sharding.split_rows(parameters(height)["w"], mesh)}
state = optimizer.init(params)

for samples in (32, 1024):
    ids, y = batch("Embedding", height, samples=samples)
    bad = jnd.sharding.split_batch((ids.at[samples - 1, 2].set(height), y), mesh)
    with pytest.raises(jnd.BoundsError, match=rf"data\[{samples - 1}, 2\] is {height}"):
        step(optimizer, params, state, *bad)
    with pytest.raises(jnd.BoundsError, match=f"is {height}"):
        jnd.Embedding(bad[0], params["w"])
    for good in (ids, y), batch("dot", height, samples=samples):
        params, state = step(optimizer, params, state, *jnd.sharding.split_batch(good, mesh))
        alone = step(optimizer, *alone, *good)

with pytest.raises(jnd.ArgumentError, match="differs between process 0 and process 1"):
    jnd.sharding.split_batch(batch("dot", height, seed=rank), mesh)
with pytest.raises(jnd.ArgumentError, match="partly in other processes"):
    params["w"].asnumpy()
assert repr(params["w"]) == "\n<NDArray 400x8 @4 devices>"

jnd.sharding.save(folder / "checkpoint", (params, state))
restored = jnd.sharding.restore(folder / "checkpoint", (params, optimizer.init(params)))
restored = jnd.sharding.replicate(restored, mesh)
assert_same(restored, alone, 1e-4)
if rank == 0:
    assert "..." in repr(restored[0]["w"])
    jnd.io.save_tree(folder / "alone.params", alone)
