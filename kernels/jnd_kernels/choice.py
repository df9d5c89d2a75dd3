"""Choosing between two forms of a function when it is compiled, and the platform is known."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import jax

from jnd_kernels.precision import full_precision
from jnd_kernels.primitives import Target, ad, batching, define_primitive, lower_for_target, mlir


@dataclass(frozen=True)
class _Flat:
    """A function of pytrees and static options, as a hashable function of arrays."""

    function: Callable[..., Any]
    tree: Any
    options: tuple[tuple[str, Any], ...]

    @full_precision()
    def structured(self, *leaves: Any) -> Any:
        return self.function(*jax.tree.unflatten(self.tree, leaves), **dict(self.options))

    def __call__(self, *leaves: Any) -> list[Any]:
        return jax.tree.leaves(self.structured(*leaves))

    def __repr__(self) -> str:
        return self.function.__name__


def _trace(general: _Flat, avals: tuple[Any, ...]) -> tuple[list[Any], Any]:
    # The current mesh becomes part of the types of new arrays.
    return _trace_on(jax.sharding.get_abstract_mesh(), general, avals)


@functools.lru_cache(maxsize=1024)
def _trace_on(mesh: Any, general: _Flat, avals: tuple[Any, ...]) -> tuple[list[Any], Any]:
    jaxpr, shapes = jax.make_jaxpr(general.structured, return_shape=True)(*avals)
    return jaxpr.out_avals, jax.tree.structure(shapes)


def _lower(ctx: Any, *args: Any, special: _Flat, general: _Flat, on: Any) -> Any:
    return lower_for_target(lambda target: special if on(target) else general, ctx, *args)


def _jvp(primals: Any, tangents: Any, *, general: _Flat, **_: Any) -> Any:
    return jax.jvp(general, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _batch(args: Any, axes: Any, *, general: _Flat, **_: Any) -> Any:
    outputs = jax.vmap(general, in_axes=tuple(axes))(*args)
    return outputs, [0] * len(outputs)


_choice_p = define_primitive(
    "special_or_general",
    lambda *avals, general, **_: _trace(general, avals)[0],
    multiple_results=True,
)
mlir.register_lowering(_choice_p, _lower)
ad.primitive_jvps[_choice_p] = _jvp
batching.primitive_batchers[_choice_p] = _batch


def options_of(eqn: Any, general: Callable[..., Any]) -> dict[str, Any] | None:
    """The keyword arguments, if a jaxpr equation is a call of `either` with that general form."""
    is_call = eqn.primitive is _choice_p and eqn.params["general"].function is general
    return dict(eqn.params["general"].options) if is_call else None


def either[F: Callable[..., Any]](special: F, general: F, on: Callable[[Target], bool]) -> F:
    """`special` where it is compiled for a target that `on` accepts, and else `general`.

    Both take pytrees of arrays by position and hashable options by keyword, and give results of
    the same types. `general` also serves `jvp` and `vmap`.
    """

    @functools.wraps(general)
    def choose(*args: Any, **options: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        static = tuple(sorted(options.items()))
        flat = _Flat(general, tree, static)
        outputs = _choice_p.bind(*leaves, special=_Flat(special, tree, static), general=flat, on=on)
        return jax.tree.unflatten(_trace(flat, tuple(map(jax.typeof, leaves)))[1], outputs)

    return cast(F, choose)
