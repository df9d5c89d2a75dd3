"""What the engine needs from the parts of JAX that promise no stability."""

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


class Target(NamedTuple):
    """What a program is being compiled for."""

    platforms: tuple[str, ...]
    is_exported: bool


def target(ctx: Any) -> Target:
    """The target of the lowering context `ctx`."""
    module = ctx.module_context
    return Target(tuple(module.platforms), module.lowering_parameters.for_export)


def lower_on_mesh(function: Callable[..., Any], ctx: Any, *args: Any) -> Any:
    """Lower `function`, which may use `custom_partitioning` on the mesh of its operands.

    JAX provides that with a mesh and devices only if it has seen it before lowering. The devices
    merely stand for the places in the mesh, so any will do.
    """
    module, meshes = ctx.module_context, (x.sharding.mesh for x in ctx.avals_in)
    mesh = next((mesh for mesh in meshes if mesh.size > 1), None)
    if mesh and hasattr(module.axis_context, "device_assignment") and not target(ctx).is_exported:
        devices = tuple(module.get_backend().devices()[: mesh.size])
        axes = dataclasses.replace(
            module.axis_context, device_assignment=devices, abstract_mesh=mesh
        )
        ctx = ctx.replace(module_context=module.replace(axis_context=axes))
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
