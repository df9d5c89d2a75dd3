"""Having a convolution's kernel do the elementwise work that follows it.

In inference that is the bias, batch normalization, a residual addition and ReLU. XLA cannot fuse
into a kernel, so it would make another pass over the feature map, in a buffer of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jnd._base import jaxprs, unstable
from jnd._base.jaxprs import Jaxpr
from jnd._base.unstable import JaxprEqn
from jnd_kernels.dense import convolution
from jnd_kernels.dense.convolution import Layer
from jnd_kernels.dense.epilogues import Epilogue

# Primitives that only compare and choose, as NumPy has them.
_CHOOSING: dict[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "ne": np.not_equal,
    "or": np.logical_or,
    "max": np.maximum,
    "min": np.minimum,
    "select_n": lambda which, *cases: np.choose(which, cases),
}
# What only compares a value with one bound is known in full from these: the value's cases, for 0.
_CASES = np.array([-1.0, 0.0, 1.0, np.nan])
# The parts of an epilogue that each kind of step can fill.
_PARTS = {"add": ("offset", "shift"), "sub": ("offset", "shift"), "mul": ("scale",)}


class _Step(NamedTuple):
    """What is done to a value, the other operand, and the equations that do it."""

    kind: str
    operand: Any
    eqns: list[JaxprEqn]


type _Chain = list[tuple[str, _Step]]


def run(jaxpr: Jaxpr, args: list[Any]) -> list[Any]:
    """Run `jaxpr` with epilogues. The work to fuse must lie in no inner call."""
    chains: dict[int, tuple[JaxprEqn, Layer, _Chain]] = {}
    taken: set[int] = set()
    for eqn in jaxpr.eqns:
        layer = convolution.native_layer(eqn)
        if layer and (chain := _chain(jaxpr, eqn.outvars[0], taken)):
            chains[id(chain[-1][1].eqns[-1])] = eqn, layer, chain
    values: dict[int, Any] = {}

    def rule(eqn: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        values.update(zip(map(id, eqn.invars), inputs, strict=True))
        if id(eqn) not in chains:
            return unstable.bind(eqn, inputs)
        first, layer, chain = chains[id(eqn)]
        parts: dict[str, Any] = {}
        for part, step in chain:
            value = values[id(step.operand)]
            value = -value if step.kind == "sub" else value
            parts[part] = parts[part] + value if part in parts else value
        x, w = (values[id(atom)] for atom in first.invars)
        return [convolution.forward(x, w, Epilogue(**parts), layer=layer)]

    return jaxprs.evaluate(jaxpr, args, rule)


def _chain(jaxpr: Jaxpr, var: Any, taken: set[int]) -> _Chain:
    """The steps from `var` on, each with its part, while nothing else needs what lies between."""
    chain: _Chain = []
    left: tuple[str, ...] = Epilogue._fields
    while step := _arithmetic(jaxpr, var) or _bound(jaxpr, var):
        own = set(map(id, step.eqns))
        inner = [var, *(eqn.outvars[0] for eqn in step.eqns[:-1])]
        readers = {id(eqn) for x in inner for eqn, _ in jaxprs.users(jaxpr)[x]}
        is_result = any(x is result for x in inner for result in jaxpr.outvars)
        part = next((x for x in left if x in _PARTS.get(step.kind, [step.kind])), None)
        if part is None or is_result or readers - own or own & taken:
            break
        chain.append((part, step))
        taken |= own
        # Several terms may add up to one part.
        var, left = step.eqns[-1].outvars[0], left[left.index(part) + (part not in _PARTS["add"]) :]
    return chain


def _arithmetic(jaxpr: Jaxpr, var: Any) -> _Step | None:
    """The one use of `var`, if it scales or shifts each channel, or adds a whole array."""
    uses = jaxprs.users(jaxpr).get(var, ())
    if len(uses) != 1:
        return None
    eqn, position = uses[0]
    name = eqn.primitive.name
    if name not in _PARTS or (name, position) == ("sub", 1) or eqn.outvars[0].aval != var.aval:
        return None
    other: Any = eqn.invars[1 - position]
    if math.prod(other.aval.shape[:-1]) == 1:
        return _Step(name, other, [eqn])
    return _Step("residual", other, [eqn]) if (name, other.aval) == ("add", var.aval) else None


def _bound(jaxpr: Jaxpr, var: Any) -> _Step | None:
    """The equations that clip `var` at one constant, however they are written."""
    readers = (eqn for eqn, _ in jaxprs.users(jaxpr).get(var, ()))
    last = next((x for x in readers if x.primitive.name in ("select_n", "max", "min")), None)
    if last is None or jaxprs.result_type(last) != var.aval:
        return None
    eqns: list[JaxprEqn] = []
    bounds: list[Any] = []

    def cases(atom: Any) -> Any:
        """What `atom` is in each of the `_CASES`. For unknown work it raises `KeyError`."""
        if atom is var:
            return _CASES
        if (literal := jaxprs.filling(jaxpr, atom)) is not None:
            bounds.append(literal)
            return 0
        eqn = jaxprs.makers(jaxpr)[atom]
        result = _CHOOSING[eqn.primitive.name](*map(cases, eqn.invars))
        eqns.append(eqn)
        return result

    try:
        found = cases(last.outvars[0])
    except KeyError:
        return None
    if bounds and all(x.aval.dtype == var.aval.dtype and x.val == bounds[0].val for x in bounds):
        for kind, clip in ("low", np.maximum), ("high", np.minimum):
            if np.array_equal(found, clip(_CASES, 0), equal_nan=True):
                return _Step(kind, bounds[0], eqns)
    return None
