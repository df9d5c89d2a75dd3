"""What the engine needs from the parts of JAX that promise no stability."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# Only a primitive can pick its code at lowering time, or be linear in each of two operands.
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

__all__ = ["ad", "batching", "define_primitive", "mlir", "result_like", "vary_alike"]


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
