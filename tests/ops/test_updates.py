import numpy as np

import jnd
from cases import call, family_tests, floats, normal, uniform

W, G, M, D = (normal(3, 2, seed=seed) for seed in range(4))
V = uniform(3, 2, low=2, high=3)
W16, G16 = W.astype("float16"), G.astype("float16")
LR, WD, SCALE, CLIP = 0.1, 0.05, 0.5, 0.3
GRADIENT = {"rescale_grad": SCALE, "clip_gradient": CLIP}
COMMON = {"lr": LR, "wd": WD, **GRADIENT}
LISTS = {"lrs": [LR], "wds": [WD], **GRADIENT}
RATES = floats([LR]), floats([WD])


def clip(g):
    return np.clip(g, -CLIP, CLIP)


def half(results):
    """The results of a mixed-precision form, from those of the plain one."""
    weight, *states = results
    return weight.astype("float16"), *states, weight


def sgd(g):
    return (W - LR * (clip(SCALE * g) + WD * W),)


def momentum(g):
    mom = 0.9 * M + sgd(g)[0] - W
    return W + mom, mom


def nesterov(g):
    mom = momentum(g)[1]
    weight = W - 0.9 * M + 1.9 * mom
    return weight, mom + LR * WD * (W - weight)


def moments(g):
    return 0.9 * M + 0.1 * g, 0.999 * V + 0.001 * g * g


def adam():
    mean, var = moments(clip(SCALE * G + WD * W))
    return W - LR * mean / (np.sqrt(var) + 1e-8), mean, var


def adamw(g):
    mean, var = moments(clip(SCALE * g))
    return W - 0.5 * (LR * mean / (np.sqrt(var) + 1e-8) + WD * W), mean, var


def lamb_direction(g):
    mean, var = moments(clip(SCALE * g))
    return mean / (1 - 0.9**2) / (np.sqrt(var / (1 - 0.999**2)) + 1e-6) + WD * W, mean, var


def lamb(g):
    direction, *states = lamb_direction(g)
    return W - LR * np.linalg.norm(W) / np.linalg.norm(direction) * direction, *states


def rmsprop(centred):
    g = clip(SCALE * G + WD * W)
    n, mean = 0.95 * V + 0.05 * g * g, 0.95 * M / 2 + 0.05 * g
    delta = 0.9 * D - LR * g / np.sqrt(n - mean * mean)
    return (W + delta, n, mean, delta) if centred else (W - LR * g / np.sqrt(n), n)


def ftml():
    v = 0.999 * V + 0.001 * G * G
    d = (1 - 0.6**2) / LR * np.sqrt(v / (1 - 0.999**2))
    z = 0.6 * M + 0.4 * G - (d - 0.6 * D) * W
    return -z / d, d, v, z


def ftrl():
    n = V + G * G
    z = M + G - (np.sqrt(n) - np.sqrt(V)) * W / LR
    return (np.sign(z) * 0.01 - z) / ((1 + np.sqrt(n)) / LR + WD), z, n


def signum():
    mom = 0.9 * M - 0.1 * (clip(SCALE * G) + WD * W)
    return W + LR * np.sign(mom), mom


HISTORY = V[:, :1] + (G * G).mean(axis=1, keepdims=True)
G32 = G16.astype("float32")
LAMB = {"t": 2, "wd": WD, **GRADIENT}
NORMS = floats([2]), floats([4])
contrib = jnd.contrib

CASES = [
    call(jnd.sgd_update, W, G, **COMMON).gives(sgd(G)),
    call(jnd.sgd_mom_update, W, G, M, momentum=0.9, **COMMON).gives(momentum(G)),
    call(jnd.nag_mom_update, W, G, M, momentum=0.9, **COMMON).gives(nesterov(G)),
    call(jnd.signsgd_update, W, G, LR, WD).gives(W - LR * (WD * W + np.sign(G))),
    call(jnd.signum_update, W, G, M, momentum=0.9, **COMMON).gives(signum()),
    call(jnd.adam_update, W, G, M, V, **COMMON).gives(adam()),
    call(jnd.rmsprop_update, W, G, V, **COMMON).gives(rmsprop(False)),
    call(jnd.rmspropalex_update, W, G, V, M / 2, D, **COMMON).gives(rmsprop(True)),
    call(jnd.ftml_update, W, G, D, V, M, LR, t=2).gives(ftml()),
    call(jnd.ftrl_update, W, G, M, V, LR, wd=WD).gives(ftrl()),
    call(jnd.sparse.adagrad_update, W, G, V, LR).gives(
        (W - LR * G / np.sqrt(V + G * G), V + G * G)
    ),
    call(contrib.group_adagrad_update, W, G, V[:, :1], LR).gives(
        (W - LR * G / np.sqrt(HISTORY), HISTORY)
    ),
    call(contrib.adamw_update, W, G, M, V, eta=0.5, **COMMON).gives(adamw(G)),
    call(contrib.adamw_update, W, G, M, V, np.inf, LR, 1).gives((W, M, V), grad=False),
    call(jnd.lamb_update_phase1, W, G, M, V, **LAMB).gives(lamb_direction(G)),
    call(jnd.lamb_update_phase2, W, G, *NORMS, LR, lower_bound=3).gives(W - LR * 0.75 * G),
    call(
        jnd.multi_lars, floats([1, 1]), floats([4, 0]), floats([9, 9]), floats([1, 1]), 1, 0
    ).gives(floats([0.4, 1]), grad=False),
    call(
        jnd.multi_sgd_update, W, G, W, D, lrs=[LR] * 2, wds=[WD] * 2, num_weights=2, **GRADIENT
    ).gives(sgd(G) + sgd(D)),
    call(jnd.multi_sgd_mom_update, W, G, M, momentum=0.9, **LISTS).gives(momentum(G)),
    call(jnd.preloaded_multi_sgd_update, W, G, *RATES, **GRADIENT).gives(sgd(G)),
    call(jnd.preloaded_multi_sgd_mom_update, W, G, M, *RATES, momentum=0.9, **GRADIENT).gives(
        momentum(G)
    ),
    call(contrib.multi_adamw_update, [W], [G], [M], [V], etas=[0.5], **LISTS).gives(adamw(G)),
    call(contrib.multi_lamb_update, [W], [G], [M], [V], [2], **LISTS).gives(lamb(G)),
    call(jnd.mp_sgd_update, W16, G16, W, **COMMON).gives(half(sgd(G32))),
    call(jnd.mp_sgd_mom_update, W16, G16, M, W, momentum=0.9, **COMMON).gives(half(momentum(G32))),
    call(jnd.mp_nag_mom_update, W16, G16, M, W, momentum=0.9, **COMMON).gives(half(nesterov(G32))),
    call(jnd.mp_lamb_update_phase1, W16, G16, M, V, W, **LAMB).gives(lamb_direction(G32)),
    call(jnd.mp_lamb_update_phase2, W16, G, *NORMS, W, LR).gives(
        ((W - LR / 2 * G).astype("float16"), W)
    ),
    call(contrib.mp_adamw_update, W16, G16, M, V, W, eta=0.5, **COMMON).gives(half(adamw(G32))),
    call(jnd.multi_mp_sgd_update, W16, G16, W, **LISTS).gives(half(sgd(G32))),
    call(jnd.multi_mp_sgd_mom_update, W16, G16, M, W, momentum=0.9, **LISTS).gives(
        half(momentum(G32))
    ),
    call(jnd.preloaded_multi_mp_sgd_update, W16, G16, W, *RATES, **GRADIENT).gives(half(sgd(G32))),
    call(
        jnd.preloaded_multi_mp_sgd_mom_update, W16, G16, M, W, *RATES, momentum=0.9, **GRADIENT
    ).gives(half(momentum(G32))),
    call(contrib.multi_mp_adamw_update, [W16], [G16], [M], [V], [W], etas=[0.5], **LISTS).gives(
        half(adamw(G32))
    ),
    call(contrib.multi_mp_lamb_update, [W16], [G16], [M], [V], [W], [2], **LISTS).gives(
        half(lamb(G32))
    ),
]

REFUSALS = [
    (call(jnd.sgd_update, W, G[:1], LR), jnd.ShapeError, r"grad has shape \(1, 2\)"),
    (call(jnd.sgd_update, W.astype("int32"), G, LR), jnd.DTypeError, "weight has dtype int32"),
    (call(jnd.sgd_update, W, G, G), jnd.ShapeError, "lr must be one number"),
    (call(jnd.sgd_update, W, G), TypeError, "'lr'"),
    (call(contrib.group_adagrad_update, W, G, V, LR), jnd.ShapeError, r"must be \(3, 1\)"),
    (call(jnd.ftml_update, W, G, D, V, M, LR, t=0), jnd.ArgumentError, "steps count from 1"),
    (call(jnd.multi_sgd_update, W, G, W, G, **LISTS), jnd.ArgumentError, "num_weights is 1"),
    (
        call(contrib.multi_lamb_update, [W], [], [M], [V], [2], **LISTS),
        jnd.ArgumentError,
        "grads has 0",
    ),
]

test_result, test_refusal = family_tests(CASES, REFUSALS)
