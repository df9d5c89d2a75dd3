"""Tracing a function to a jaxpr, running one, and reading the parameters of its equations."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import jax
import numpy as np

from jnd._base import unstable
from jnd._base.memory import byte_size

# JAX's own class does not declare the shapes and types of its variables.
type Jaxpr = Any
type Rule = Callable[[unstable.JaxprEqn, list[Any]], Sequence[Any]]

# Primitives that only run their one inner jaxpr on their inputs.
CALLS = ("jit", "closed_call", "core_call", "eval_jaxpr")
# Calls that also carry a rule for their derivative.
CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")

_ELEMENTWISE_NAMES = """
    abs add add_any and atan2 cbrt ceil clamp conj convert_element_type copy cos div eq erf erfc exp
    exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg not or
    pow real reduce_precision rem round rsqrt select_n sign sin sqrt square stop_gradient sub tanh
    xor"""
ELEMENTWISE = frozenset(_ELEMENTWISE_NAMES.split())
_AXIS_PARAMETER = {"concatenate": "dimension", "split": "axis"}
_PER_AXIS_PARAMETERS = {
    "pad": ("padding_config",),
    "slice": ("start_indices", "limit_indices", "strides"),
}


def cached[T](function: Callable[[Jaxpr], T]) -> Callable[[Jaxpr], T]:
    """Remember what `function` gives for a jaxpr, for as long as the jaxpr lives."""
    known: weakref.WeakKeyDictionary[Jaxpr, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def lookup(jaxpr: Jaxpr) -> T:
        if jaxpr not in known:
            known[jaxpr] = function(jaxpr)
        return known[jaxpr]

    return lookup


def trace(function: Callable[..., Any], *args: Any) -> tuple[Jaxpr, Any]:
    """The jaxpr of `function(*args)` over flat arrays, and the tree structure of its result."""
    structures = []

    def flat(*args: Any) -> list[Any]:
        leaves, structure = jax.tree.flatten(function(*args))
        structures.append(structure)
        return leaves

    return jax.make_jaxpr(flat)(*args), structures[0]


def with_constants_as_inputs(jaxpr: Jaxpr) -> tuple[Jaxpr, list[Any]]:
    """A jaxpr that takes the constants of `jaxpr` before its inputs, and those constants."""
    return jaxpr.with_consts(()), list(jaxpr.consts)


def variables(atoms: Sequence[Any]) -> list[Any]:
    """`atoms` without the literals."""
    return [atom for atom in atoms if not isinstance(atom, unstable.Literal)]


@cached
def users(jaxpr: Jaxpr) -> dict[Any, list[tuple[unstable.JaxprEqn, int]]]:
    """For each variable that is read, the equations that read it, and as which operand."""
    found: dict[Any, list[tuple[unstable.JaxprEqn, int]]] = {}
    for eqn in jaxpr.eqns:
        for position, atom in enumerate(eqn.invars):
            if not isinstance(atom, unstable.Literal):
                found.setdefault(atom, []).append((eqn, position))
    return found


@cached
def makers(jaxpr: Jaxpr) -> dict[Any, unstable.JaxprEqn]:
    """The equation that gives each variable, for all but the inputs."""
    return {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}


def filling(jaxpr: Jaxpr, atom: Any) -> unstable.Literal | None:
    """The scalar constant that fills `atom`, if it is known to be one."""
    while not isinstance(atom, unstable.Literal):
        eqn = makers(jaxpr).get(atom)
        if eqn is None or eqn.primitive.name not in ("broadcast_in_dim", "transpose"):
            return None
        atom = eqn.invars[0]
    return None if np.ndim(atom.val) else atom


def live_equations(
    jaxpr: Jaxpr, keep: Callable[[unstable.JaxprEqn], bool] = lambda _: False
) -> list[unstable.JaxprEqn]:
    """The equations to `keep`, and those that they or the results need, in order."""
    needed, live = set(variables(jaxpr.outvars)), []
    for eqn in reversed(jaxpr.eqns):
        if not needed.isdisjoint(eqn.outvars) or keep(eqn):
            needed.update(variables(eqn.invars))
            live.append(eqn)
    return live[::-1]


def inner_position(eqn: unstable.JaxprEqn, operand: int) -> int:
    """Which input of its bodies an operand is. That of a `cond` that picks the branch is -1."""
    return operand - (eqn.primitive.name == "cond")


def row_index_column(eqn: unstable.JaxprEqn) -> int | None:
    """Where the index vectors of a gather or scatter name a row, if each names just one."""
    axes = eqn.params["dimension_numbers"]
    if eqn.primitive.name == "gather":
        indexed, is_one_row = axes.start_index_map, eqn.params["slice_sizes"][:1] == (1,)
    else:
        indexed, is_one_row = axes.scatter_dims_to_operand_dims, 0 in axes.inserted_window_dims
    return list(indexed).index(0) if is_one_row and 0 in indexed else None


def gathers_rows(eqn: unstable.JaxprEqn) -> bool:
    """Whether a gather is `table[ids]`."""
    table, ids = (var.aval for var in eqn.invars)
    row, axes = table.shape[1:], ids.ndim - 1  # type: ignore[attr-defined]
    whole_rows = jax.lax.GatherDimensionNumbers(tuple(range(axes, axes + len(row))), (0,), (0,))
    return (eqn.params["dimension_numbers"], eqn.params["slice_sizes"]) == (whole_rows, (1, *row))


def out_of_range(eqn: unstable.JaxprEqn) -> Literal["clip", "fill", "unspecified"]:
    """What a gather of floats was asked to do with a bad index. NaN is only JAX's default fill."""
    mode, modes = eqn.params["mode"], jax.lax.GatherScatterMode
    if mode == modes.FILL_OR_DROP and not math.isnan(eqn.params["fill_value"]):
        return "fill"
    # A mapped `table[i]` clips unasked. It began as a slice, and so keeps the axis of the rows.
    is_slice = 0 not in eqn.params["dimension_numbers"].collapsed_slice_dims
    return "clip" if mode == modes.CLIP and not is_slice else "unspecified"


def slices(eqn: unstable.JaxprEqn) -> list[slice]:
    """What a `slice` takes of each axis."""
    starts, stops, steps = (eqn.params[x] for x in ("start_indices", "limit_indices", "strides"))
    return list(map(slice, starts, stops, steps or [1] * len(starts)))


def reorders(eqn: unstable.JaxprEqn) -> bool:
    """Whether `eqn` is a `reshape` that also transposes."""
    return eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None


def permutation(eqn: unstable.JaxprEqn) -> tuple[int, ...]:
    """The order in which a `transpose` takes the axes."""
    return tuple(eqn.params["permutation"])


def for_permuted_axes(eqn: unstable.JaxprEqn, order: Sequence[int]) -> dict[str, Any] | None:
    """The parameters that change if the axes of the operands and results are taken in `order`.

    For a primitive that is not known to allow that, it is None.
    """
    name = eqn.primitive.name
    if name in _AXIS_PARAMETER:
        return {_AXIS_PARAMETER[name]: order.index(eqn.params[_AXIS_PARAMETER[name]])}
    if name in _PER_AXIS_PARAMETERS:
        given = {key: eqn.params[key] for key in _PER_AXIS_PARAMETERS[name]}
        return {key: value and tuple(value[i] for i in order) for key, value in given.items()}
    return {} if name in ELEMENTWISE else None


def result_type(eqn: unstable.JaxprEqn) -> Any:
    """The abstract value of an equation's first result."""
    return eqn.outvars[0].aval


def bodies(eqn: unstable.JaxprEqn) -> list[Jaxpr]:
    """All the jaxprs that an equation holds."""
    return list(unstable.jaxprs_in_params(eqn.params))


def inner(eqn: unstable.JaxprEqn) -> Jaxpr:
    """The jaxpr of an equation that has only one."""
    return eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]


def evaluate(
    jaxpr: Jaxpr,
    args: Sequence[Any],
    rule: Rule = unstable.bind,
    order: Sequence[unstable.JaxprEqn] = (),
) -> list[Any]:
    """Run `jaxpr` on `args`, with `rule` giving the results of each equation in `order`."""
    values = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    values.update(zip(jaxpr.invars, args, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, unstable.Literal) else values[atom]

    for eqn in order or jaxpr.eqns:
        with unstable.equation_context(eqn), eqn.ctx.manager:
            results = rule(eqn, [read(atom) for atom in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def inlined(jaxpr: Jaxpr, args: Sequence[Any], calls: Sequence[str] = CALLS) -> list[Any]:
    """Run `jaxpr` with the bodies of its `calls` in their place."""

    def rule(eqn: unstable.JaxprEqn, inputs: list[Any]) -> list[Any]:
        if eqn.primitive.name in calls:
            return evaluate(inner(eqn), inputs, rule)
        return unstable.bind(eqn, inputs)

    return evaluate(jaxpr, args, rule)


def made_bytes(jaxpr: Jaxpr) -> Iterator[int]:
    """The size of each array that `jaxpr` makes, at any depth."""
    for eqn in jaxpr.eqns:
        yield from _array_bytes(eqn.outvars)
        for body in bodies(eqn):
            yield from made_bytes(body)


def largest_bytes(jaxpr: Jaxpr) -> int:
    """The size of the largest array that `jaxpr` takes or makes, at any depth."""
    return max([0, *_array_bytes(jaxpr.invars), *made_bytes(jaxpr)])


def _array_bytes(variables: Sequence[Any]) -> list[int]:
    return [byte_size(var.aval) for var in variables if isinstance(var.aval, unstable.ShapedArray)]


def scan_inputs(
    eqn: unstable.JaxprEqn, inputs: list[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    """A scan's constants, carry and scanned arrays."""
    n_consts, n_carry, _ = map(len, eqn.params["ft_in"].unpack())
    return inputs[:n_consts], inputs[n_consts : n_consts + n_carry], inputs[n_consts + n_carry :]


def scan_options(eqn: unstable.JaxprEqn) -> dict[str, Any]:
    """The length, direction and unrolling of a scan, as `lax.scan` takes them."""
    return {name: eqn.params[name] for name in ("length", "reverse", "unroll")}


def branches(eqn: unstable.JaxprEqn) -> list[Jaxpr]:
    """The branches of a `cond`."""
    return list(eqn.params["branches"])


def branch_platforms(eqn: unstable.JaxprEqn) -> dict[str, int]:
    """Each platform's branch, if a `cond` stands for `lax.platform_dependent`."""
    platforms = eqn.params.get("branches_platforms") or ()
    return {name: i for i, names in enumerate(platforms) for name in names or ["default"]}


def while_parts(eqn: unstable.JaxprEqn, inputs: list[Any]) -> tuple[Any, Any, list[Any]]:
    """A loop's test with its constants, its body with its constants, and its carry."""
    middle = eqn.params["cond_nconsts"]
    end = middle + eqn.params["body_nconsts"]
    test, body = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"]
    return (test, inputs[:middle]), (body, inputs[middle:end]), inputs[end:]


def shard_map_options(eqn: unstable.JaxprEqn) -> dict[str, Any]:
    """The arguments that `jax.shard_map` was given."""
    options = {name: eqn.params[name] for name in ("mesh", "in_specs", "out_specs", "check_vma")}
    return options | {"axis_names": eqn.params["newly_manual_axes"]}


def result_shardings(eqn: unstable.JaxprEqn) -> Sequence[Any]:
    """The `out_shardings` of a call. Only `jit` has any."""
    return eqn.params["out_shardings"] if eqn.primitive.name == "jit" else ()


def with_body(eqn: unstable.JaxprEqn, inputs: list[Any], body: Jaxpr) -> list[Any]:
    """Run one of the `CUSTOM_CALLS` with another body, and the same derivative."""
    return unstable.bind(eqn, inputs, call_jaxpr=body)


def checkpoint(eqn: unstable.JaxprEqn, jaxpr: Jaxpr) -> list[Any]:
    """Run `jaxpr`, which has no inputs, as the checkpoint `eqn`.

    `jax.checkpoint` would not do: XLA is kept from reusing the forward pass only by a mark that
    differentiation leaves on the equation.
    """
    body, consts = with_constants_as_inputs(jaxpr)
    return unstable.bind(eqn, consts, jaxpr=body, prevent_cse=bool(eqn.params["prevent_cse"]))


def weak_key(eqn: unstable.JaxprEqn) -> Any:
    """A key for what `eqn` does, which does not keep its jaxprs alive."""

    def weakly(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(weakly, value))
        return weakref.ref(value) if isinstance(value, unstable.Jaxpr) else value

    return eqn.primitive, weakly(tuple(eqn.params.items()))


def retraced(
    jaxpr: Jaxpr,
    run: Callable[[Jaxpr, list[Any]], list[Any]],
    keep: Callable[[unstable.JaxprEqn], bool],
) -> Jaxpr:
    """The jaxpr of `run(jaxpr, inputs)`, with only its `live_equations`."""
    traced, _ = trace(functools.partial(run, jaxpr), jaxpr.in_avals)
    return traced.replace(eqns=live_equations(traced, keep))


def pruned(jaxpr: Jaxpr, wanted: Sequence[bool]) -> Jaxpr:
    """`jaxpr` with the same inputs, and only the equations that the `wanted` results need."""
    return unstable.dce_jaxpr(jaxpr, wanted, instantiate=True)[0]
