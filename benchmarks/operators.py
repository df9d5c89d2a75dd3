"""Every family of dense operators, and their gradients, on tiny and on large inputs.

A tiny case times 100 calls, and its rival is MXNet. The rivals on large inputs are MXNet and
PyTorch. Raw JAX runs each operation eagerly, except under `grad`, where it is compiled as jnd is.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jnd
from benchmarks.expressions import as_function, first, head_gradient, repeated
from benchmarks.harness import Case, InMXNet, Options, Work
from benchmarks.operator_calls import Call, calls, named_values

Named = dict[str, Any]
TINY_CALLS = 100


def _on_jax(
    library: Any, function: Callable[..., Any], inputs: list[Any], moving: list[int], **how: Any
) -> Work:
    """`library` is jnd or jax, whose transforms take the same arguments."""

    def loss(head: Any, *inputs: Any) -> Any:
        out = first(function(*inputs))
        return (out * head).sum(), out

    def gradient(*arguments: Any) -> Any:
        grads, out = library.grad(loss, [i + 1 for i in moving], has_aux=True)(*arguments)
        return [out, *grads]

    if not moving:
        return repeated(functools.partial(function, *inputs), jax.block_until_ready, **how)
    head = jnp.asarray(head_gradient(first(function(*inputs)).shape))
    run = functools.partial(library.jit(gradient), head, *inputs)
    return repeated(run, jax.block_until_ready, **how)


def with_jnd(
    forms: Named, arrays: Named, sizes: Named, form: str = "nd", jit: bool = False, **how: Any
) -> Work:
    function = as_function(forms[form], arrays, nd=jnd, TRAINING={"training": True}, **sizes)
    inputs = [jnd.array(x, dtype=x.dtype) for x in arrays.values()]
    return _on_jax(jnd, jnd.jit(function) if jit else function, inputs, **how)


def with_jax(forms: Named, arrays: Named, sizes: Named, **how: Any) -> Work:
    function = as_function(forms["jax"], arrays, jax=jax, jnp=jnp, lax=jax.lax, **sizes)
    return _on_jax(jax, function, list(map(jnp.asarray, arrays.values())), **how)


def _cut(parameters: Any, width: int) -> list[Any]:
    """MXNet's vector for one recurrent layer, as PyTorch's two matrices and two biases."""
    rows = len(parameters) // (2 * width + 2)
    matrices, biases = parameters.split([2 * rows * width, 2 * rows])
    return [*matrices.reshape(2, rows, width), *biases.reshape(2, rows)]


def with_torch(forms: Named, arrays: Named, sizes: Named, moving: list[int], **how: Any) -> Work:
    import torch

    names = {"F": torch.nn.functional, "cut": _cut, "CORNERS": {"align_corners": True}}
    function = as_function(forms["torch"], arrays, torch=torch, **names, **sizes)
    inputs = [torch.tensor(x, requires_grad=i in moving) for i, x in enumerate(arrays.values())]

    def gradient() -> Any:
        out = first(function(*inputs))
        return [out, *torch.autograd.grad(out, [inputs[i] for i in moving], head)]

    if moving:
        head = torch.from_numpy(head_gradient(tuple(first(function(*inputs)).shape)))
    return repeated(gradient if moving else functools.partial(function, *inputs), id, **how)


def _as_method(call: Call) -> str:
    """`x.f(...)` for `nd.f(x, ...)`, if arrays have that method."""
    found = re.fullmatch(r"nd\.(\w+)\((\w+)(?:, |(?=\)))(.*)", call.nd)
    return found.expand(r"\2.\1(\3") if found and hasattr(jnd.NDArray, found[1]) else ""


def _is_random(call: Call) -> bool:
    return call.operator.startswith(("random", "Dropout"))


def _inputs(call: Call, large: bool, grad: bool) -> Named:
    names = list(dict.fromkeys(re.findall(r"(?<![.\w])\w+", f"{call.nd} {call.torch}")))
    values = named_values(names, large)
    arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray)}
    return {
        "forms": call._asdict() | {"method": _as_method(call)},
        "arrays": arrays,
        "sizes": {name: x for name, x in values.items() if name not in arrays},
        "moving": [i for i, name in enumerate(arrays) if grad and name.islower()],
        "repeats": 1 if large else TINY_CALLS,
        "check": "shape" if _is_random(call) else "all" if grad else "first",
    }


def _case(call: Call, large: bool, grad: bool) -> Case:
    as_called = not (large or grad)
    offered = {
        "jnd": with_jnd,
        "jnd method": as_called and _as_method(call) and functools.partial(with_jnd, form="method"),
        "jnd.jit": not (grad or _is_random(call) or "boolean_mask" in call.nd)
        and functools.partial(with_jnd, jit=True),
        "MXNet": InMXNet("dense", "operator"),
        "PyTorch": call.torch and with_torch,
        "JAX": call.jax and with_jax,
    }
    return Case(
        f"{'large' if large else 'tiny'} {'gradients' if grad else 'calls'}",
        call.nd.removeprefix("nd."),
        functools.partial(_inputs, call, large, grad),
        {name: setup for name, setup in offered.items() if setup},
        rivals=("MXNet", "PyTorch") if large else ("MXNet",),
        tolerance=2e-3,
    )


def cases(options: Options) -> Iterator[Case]:
    for large, grad, call in itertools.product((False, True), (False, True), calls()):
        if call.grad or not grad:
            yield _case(call, large, grad)
