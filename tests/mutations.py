"""Spoiling one argument of a good call, in the ways that users do by mistake."""

import dataclasses
import inspect

import jax.numpy as jnp
import numpy as np

import jnd

DTYPES = ("bool", "int8", "uint8", "int32", "int64", "uint64", "float16", jnp.bfloat16, "float64")
POISONS = (-1, -1000, 0, 0.5, 1000, 2**40, np.nan, np.inf)
INTEGERS = (-1, -99, 0, 1, 2, 3, 7, 99, 2**40)
NUMBERS = (-1.0, 0.0, 0.5, 1e30, np.nan, np.inf)
MISFITS = (None, "word", (), (1, 2), 1.5, True, [[1]])


def pick(rng, options):
    return options[rng.integers(len(options))]


def poisoned(x, value, position=-1):
    """`x` with `value` at one place, in a type that holds it."""
    is_whole = x.dtype.kind in "iu" and float(value).is_integer()
    spoilt = x.astype("int64" if is_whole else "float32" if x.dtype.kind in "biu" else x.dtype)
    with np.errstate(over="ignore"):
        spoilt.flat[position] = value
    return spoilt


def spoilt_array(rng, x):
    axis = rng.integers(max(x.ndim, 1))
    resized = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in (0, 1, 2, 5)]
    reranked = [(), (0,), x.shape[1:], x.shape[:-1], (1, *x.shape), (*x.shape, 2), (x.size,)]
    kind = rng.integers(4)
    if kind == 0 and x.size:
        return poisoned(x, pick(rng, POISONS), rng.integers(x.size))
    if kind == 1:
        with np.errstate(invalid="ignore"):
            return x.astype(pick(rng, DTYPES))
    return np.resize(x, pick(rng, resized if kind == 2 else reranked))


def spoilt(rng, value):
    if rng.random() < 0.1:
        return pick(rng, MISFITS)
    if isinstance(value, np.ndarray):
        return spoilt_array(rng, value)
    if isinstance(value, jnd.NDArray):
        dense = spoilt_array(rng, value.asnumpy())
        return jnd.array(dense, dtype=dense.dtype).tostype(
            value.stype if dense.ndim == 2 else "default"
        )
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return pick(rng, INTEGERS)
    if isinstance(value, float):
        return pick(rng, NUMBERS)
    if isinstance(value, tuple | list) and value:
        at = rng.integers(len(value))
        changed = (*value[:at], spoilt(rng, value[at]), *value[at + 1 :])
        return pick(rng, [changed, changed, value[1:], (*value, value[-1])])
    return pick(rng, (*INTEGERS, *MISFITS, "int8", "float16", "bool"))


def by_name(case):
    """The arguments of a case, defaults included, bound to its operator's parameters."""
    bound = inspect.signature(case.op).bind(*case.args, **case.kwargs)
    bound.apply_defaults()
    return bound


def with_argument(case, name, value):
    bound = by_name(case)
    bound.arguments[name] = value
    return dataclasses.replace(case, args=bound.args, kwargs=bound.kwargs)


def mutated(rng, case):
    """`case` with one argument spoilt, and words for what was done."""
    bound = by_name(case)
    name = pick(rng, [name for name in bound.arguments if name not in ("key", "ctx")])
    value = spoilt(rng, bound.arguments[name])
    if bound.signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL:
        value = tuple(value) if isinstance(value, tuple | list) else (value,)
    return with_argument(case, name, value), f"{name}={value!r}"
