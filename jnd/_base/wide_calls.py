"""A call whose body is differentiated, batched and lowered in 64-bit mode.

An operator is traced in that mode, but JAX applies its own rules later, in the user's mode. With
the mode off, some rules mix 32-bit constants into 64-bit work. Each rule of this call enters the
mode, applies JAX's rule to the body, and puts the outcome in a new such call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jnd._base import jaxprs, unstable
from jnd._base.jaxprs import Jaxpr
from jnd._base.unstable import ad
from jnd_kernels.precision import full_precision

# JAX's primitives whose rules make no constant, and so serve 64-bit types in either mode.
_SAFE = frozenset(
    (
        *("add", "sub", "mul", "neg", "and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge"),
        *("convert_element_type", "bitcast_convert_type", "stop_gradient", "copy", "iota"),
        *(
            "broadcast_in_dim",
            "reshape",
            "squeeze",
            "transpose",
            "select_n",
            "reduce_sum",
            "reshard",
        ),
    )
)
# These are safe unless they are differentiated.
_SAFE_FOR_INTEGERS = frozenset(
    ("min", "max", "concatenate", "stack", "reduce", "slice", "special_or_general")
)


@jaxprs.cached
def needs_wide_call(jaxpr: Jaxpr) -> bool:
    """Whether `jaxpr` gives a 64-bit type to a primitive that is not known to be safe."""
    return any(map(_is_at_risk, jaxpr.eqns))


def _is_at_risk(eqn: unstable.JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name in (*jaxprs.CALLS, "cond"):
        return any(map(needs_wide_call, jaxprs.bodies(eqn)))
    if name in _SAFE or name.startswith("jnd_"):  # jnd's own rules enter the mode themselves.
        return False
    dtypes = (getattr(var.aval, "dtype", None) for var in (*eqn.invars, *eqn.outvars))
    kinds = {dtype.kind for dtype in dtypes if dtype in _WIDE_TYPES}
    if name in _SAFE_FOR_INTEGERS:
        kinds -= {"i", "u"}
    return bool(kinds) or any(map(needs_wide_call, jaxprs.bodies(eqn)))


_WIDE_TYPES = frozenset(map(jnp.dtype, ("int64", "uint64", "float64", "complex128")))


def wide_call(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, in 64-bit mode under every transform."""
    with full_precision():
        jaxpr, structure = jaxprs.trace(function, *args)
        body, consts = jaxprs.with_constants_as_inputs(jaxpr)
        return structure.unflatten(wide_call_p.bind(*consts, *jax.tree.leaves(args), jaxpr=body))


def _merged(mask: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    sources = iter(others), iter(chosen)
    return [next(sources[is_chosen]) for is_chosen in mask]


def _split(mask: Sequence[bool], items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    pairs = list(zip(mask, items, strict=True))
    return [x for is_chosen, x in pairs if is_chosen], [
        x for is_chosen, x in pairs if not is_chosen
    ]


@full_precision()
def _run(*args: Any, jaxpr: Jaxpr) -> list[Any]:
    return jaxprs.evaluate(jaxpr, args)


@full_precision()
def _lower(context: Any, *args: Any, jaxpr: Jaxpr) -> Any:
    return unstable.mlir.lower_fun(_run)(context, *args, jaxpr=jaxpr)


def _batch(args: Any, axes: Any, *, jaxpr: Jaxpr) -> tuple[list[Any], list[int]]:
    mapped = jax.vmap(functools.partial(_run, jaxpr=jaxpr), tuple(axes))
    results = wide_call(mapped, *args)
    return results, [0] * len(results)


def _jvp(primals: Any, tangents: Any, *, jaxpr: Jaxpr) -> tuple[list[Any], list[Any]]:
    """Two calls, of which the second is linear in the tangents, so that it can be transposed."""
    moves = [type(tangent) is not ad.Zero for tangent in tangents]
    types = jaxpr.out_avals
    is_float = [bool(jnp.issubdtype(x.dtype, jnp.inexact)) for x in types]

    def linearized(moving: list[Any], fixed: list[Any]) -> Any:
        def floats(*moving: Any) -> tuple[list[Any], list[Any]]:
            return _split(is_float, _run(*_merged(moves, moving, fixed), jaxpr=jaxpr))

        return jax.linearize(floats, *moving, has_aux=True)

    floats, linear, others = wide_call(linearized, *_split(moves, primals))
    moved = wide_call(linear, *_split(moves, tangents)[0])
    zeros = [ad.Zero(x.to_tangent_aval()) for x in _split(is_float, types)[1]]
    return _merged(is_float, floats, others), _merged(is_float, moved, zeros)


def _transpose(cotangents: Any, *args: Any, jaxpr: Jaxpr) -> list[Any]:
    is_linear = [ad.is_undefined_primal(x) for x in args]
    is_used = [type(cotangent) is not ad.Zero for cotangent in cotangents]
    linear, fixed = _split(is_linear, args)

    def transposed(cotangents: list[Any], fixed: list[Any]) -> Any:
        def function(*moving: Any) -> list[Any]:
            return _split(is_used, _run(*_merged(is_linear, moving, fixed), jaxpr=jaxpr))[0]

        return jax.linear_transpose(function, *(x.aval for x in linear))(cotangents)

    found = wide_call(transposed, _split(is_used, cotangents)[0], fixed)
    return _merged(is_linear, found, [None] * len(fixed))


wide_call_p = unstable.Primitive("jnd_wide_call")
wide_call_p.multiple_results = True
# JAX 0.12 would ask to open a call that holds one of its composite primitives.
wide_call_p.is_high = lambda *avals, **params: False  # type: ignore[method-assign]
wide_call_p.def_impl(_run)
wide_call_p.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
unstable.mlir.register_lowering(wide_call_p, _lower)
unstable.batching.primitive_batchers[wide_call_p] = _batch
ad.primitive_jvps[wide_call_p] = _jvp
ad.primitive_transposes[wide_call_p] = _transpose
