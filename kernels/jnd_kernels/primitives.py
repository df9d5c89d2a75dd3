"""What the kernels need from the parts of JAX that promise no stability."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

# With automatic mesh axes, only the partitioner knows how an operand is split.
from jax.experimental.custom_partitioning import custom_partitioning as custom_partitioning

# Only a primitive can pick its code at lowering time, or be linear in each of two operands.
from jax.extend.core import Primitive
from jax.interpreters import ad as ad
from jax.interpreters import batching as batching
from jax.interpreters import mlir as mlir

from jnd_kernels.precision import full_precision


class Target(NamedTuple):
    """What a program is being compiled for."""

    platforms: tuple[str, ...]
    is_exported: bool
    # Whether it runs on the several devices of its operands' mesh, with `custom_partitioning`.
    is_split: bool


def _any_devices(count: int) -> tuple[Any, ...]:
    """Up to `count` devices. The target's own may be absent, if it is only compiled for."""
    return tuple(jax.devices(None if jax.device_count() >= count else "cpu")[:count])


def lower_for_target(choose: Callable[[Target], Callable[..., Any]], ctx: Any, *args: Any) -> Any:
    """Lower the function that `choose` gives for the target of the lowering context `ctx`."""
    module = ctx.module_context
    is_exported, axes = module.lowering_parameters.for_export, module.axis_context
    # The body of a `shard_map` is compiled for one device.
    count = 1 if isinstance(axes, mlir.SPMDAxisContext) else axes.num_devices
    meshes = [x.sharding.mesh for x in ctx.avals_in if x.sharding.mesh.size == count > 1]
    # An exported program cannot call back into Python, so XLA splits that one by itself.
    devices = _any_devices(count) if meshes and not is_exported else ()
    if is_split := len(devices) == count:
        # JAX hands these to `custom_partitioning` only if it has seen that before lowering. The
        # devices merely stand for places in the mesh, so any will do.
        axes = dataclasses.replace(axes, device_assignment=devices, abstract_mesh=meshes[0])
        ctx = ctx.replace(module_context=module.replace(axis_context=axes))
    function = choose(Target(tuple(module.platforms), is_exported, is_split))
    with full_precision():
        return mlir.lower_fun(function)(ctx, *args)


def define_primitive(
    name: str, abstract_eval: Callable[..., Any], *, multiple_results: bool = False
) -> Primitive:
    """A new primitive, which runs eagerly as a compiled program of its own."""
    primitive = Primitive(name)
    primitive.multiple_results = multiple_results

    @functools.lru_cache(maxsize=256)
    def compiled(**params: Any) -> Any:
        return jax.jit(functools.partial(primitive.bind, **params))

    def run(*args: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(**params)(*args)

    primitive.def_impl(run)
    primitive.def_abstract_eval(abstract_eval)
    return primitive


def vary_alike(*arrays: jax.Array) -> list[jax.Array]:
    """Inside `shard_map`, mark each array as varying over every mesh axis that one of them does."""
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    axes = frozenset().union(*varying)
    return [
        jax.lax.pcast(array, tuple(axes - own), to="varying") if axes - own else array
        for array, own in zip(arrays, varying, strict=True)
    ]


def result_like(operand: Any, shape: tuple[int, ...]) -> Any:
    """The type of an unsharded result of `shape`, on the mesh and of the dtype of `operand`."""
    sharding = operand.sharding.update(spec=jax.P(*[None] * len(shape)))
    return operand.update(shape=shape, sharding=sharding, weak_type=False)
