import jax
import numpy as np
from jax.sharding import PartitionSpec

import jnd
from cases import assert_matches, call, family_tests, normal, uniform, variant_tests
from jnd import contrib

X, FAR, LARGE = normal(4, 3, 2), normal(4, 3, 2) + 100, normal(40, 3, 300)
GAMMA, BETA, MEAN, VAR = STATE = normal(3), normal(3, seed=1), normal(3, seed=2), uniform(3)


def standardized(x, axes, eps):
    x = x.astype(float)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def rescaled(x):
    return x * GAMMA[:, None] + BETA[:, None]


def unit(x, axes):
    return x / np.sqrt((x**2).sum(axes, keepdims=True))


def trained(x):
    moving = 0.9 * MEAN + 0.1 * x.mean((0, 2)), 0.9 * VAR + 0.1 * x.var((0, 2))
    return rescaled(standardized(x, (0, 2), 1e-3)), *moving


INFERRED = (X - MEAN[:, None]) / np.sqrt(VAR[:, None] + 1e-3)
GROUPS = normal(2, 6, 2)
TRAINING = {"fix_gamma": False, "training": True}


def batch_norm_output(x, gamma, beta):
    """Finite differences would also see the moving statistics, which have no gradient."""
    return jnd.BatchNorm(x, gamma, beta, MEAN, VAR, **TRAINING)[0]


CASES = [
    call(jnd.BatchNorm, X, *STATE, **TRAINING).gives(trained(X), grad=0 * X),
    call(jnd.BatchNorm, X, *STATE).gives(INFERRED + BETA[:, None], transforms=False),
    call(contrib.BatchNormWithReLU, X, *STATE, fix_gamma=False).gives(
        rescaled(INFERRED).clip(0), transforms=False
    ),
    call(contrib.SyncBatchNorm, X, *STATE, **TRAINING).gives(trained(X), transforms=False),
    call(jnd.LayerNorm, X, GAMMA, BETA, 1).gives(rescaled(standardized(X, 1, 1e-5))),
    call(jnd.GroupNorm, GROUPS, GAMMA, BETA, 3).gives(
        rescaled(standardized(GROUPS.reshape(2, 3, 4), 2, 1e-5)).reshape(2, 6, 2), transforms=False
    ),
    call(jnd.InstanceNorm, X, GAMMA, BETA).gives(rescaled(standardized(X, 2, 1e-3))),
    call(jnd.L2Normalization, X).gives(unit(X, (1, 2))),
]

VARIANTS = [
    call(batch_norm_output, X, GAMMA, BETA).gives(trained(X)[0]),
    call(batch_norm_output, LARGE, GAMMA, BETA).gives(trained(LARGE)[0]),
    call(jnd.BatchNorm, FAR, *STATE, **TRAINING).gives(trained(FAR), transforms=False),
    call(jnd.BatchNorm, X, *STATE, use_global_stats=True, **TRAINING).gives(
        (rescaled(INFERRED), MEAN, VAR), grad=False
    ),
    call(jnd.BatchNorm, X.swapaxes(1, 2), *STATE, axis=-1, output_mean_var=True).gives(
        (INFERRED.swapaxes(1, 2) + BETA, MEAN, (VAR + 1e-3) ** -0.5), grad=False
    ),
    call(jnd.LayerNorm, X, GAMMA, BETA, 1, 0.1, True).gives(
        (rescaled(standardized(X, 1, 0.1)), X.mean(1)[:, None], np.sqrt(X.var(1) + 0.1)[:, None])
    ),
    call(jnd.InstanceNorm, LARGE, GAMMA, BETA).gives(rescaled(standardized(LARGE, 2, 1e-3))),
    call(jnd.L2Normalization, X, mode="channel").gives(unit(X, 1)),
    call(jnd.L2Normalization, X, mode="spatial").gives(unit(X, 2)),
]

REFUSALS = [
    (call(jnd.BatchNorm, X, *STATE, axis=2), jnd.ShapeError, r"gamma has shape \(3,\)"),
    (call(jnd.BatchNorm, X[:0], *STATE, training=True), jnd.ShapeError, "empty batch"),
    (call(jnd.LayerNorm, X, GAMMA, BETA, 1, -1.0), jnd.ArgumentError, "eps is -1"),
    (call(jnd.GroupNorm, X, GAMMA, BETA, 2), jnd.ShapeError, "divide the 3 channels"),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
test_variant = variant_tests(VARIANTS)


def test_sync_batch_norm_pools_the_statistics_of_all_shards():
    split, whole = PartitionSpec("batch"), PartitionSpec()
    normalize = jax.shard_map(
        lambda x: contrib.SyncBatchNorm(x, *STATE, **TRAINING),
        mesh=jax.sharding.Mesh(jax.devices("cpu"), "batch"),
        in_specs=split,
        out_specs=(split, whole, whole),
    )
    assert_matches(jax.jit(normalize)(jnd.array(X)), trained(X))
