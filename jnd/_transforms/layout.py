"""Keeping feature maps channels-last from one layer to the next.

A layer moves the channels last, works, and moves them back. XLA cancels two transposes that meet,
but not across a residual addition or a value with several uses. This pass has the operations in
between work on the array from before the transpose, so that all of them meet.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax

from jnd._base import jaxprs, unstable, walker
from jnd._base.jaxprs import Jaxpr
from jnd._base.unstable import JaxprEqn
from jnd_kernels.dense import convolution

# A smaller array is transposed in the cache, in less time than this pass would add to compiling.
_MIN_SIZE = 1 << 12


def run(jaxpr: Jaxpr, args: list[Any]) -> list[Any]:
    """Run `jaxpr` with fewer transposes. Its calls are inlined, and lose their derivatives."""
    return jaxprs.evaluate(jaxpr, args, _Mover().equation)


def _first(rank: int) -> tuple[int, ...]:
    """The permutation that puts the last axis second."""
    return (0, rank - 1, *range(1, rank - 1))


def _last(rank: int) -> tuple[int, ...]:
    """The permutation that puts the second axis last."""
    return (0, *range(2, rank), 1)


def _transposes(eqn: JaxprEqn, order: Callable[[int], tuple[int, ...]]) -> bool:
    found = jaxprs.permutation(eqn) if eqn.primitive is lax.transpose_p else ()
    return len(found) >= 3 and found == order(len(found))


def _moves_channels_first(eqn: JaxprEqn) -> bool:
    if not _transposes(eqn, _first):
        return False
    result = jaxprs.result_type(eqn)
    return bool(result.size >= _MIN_SIZE and result.sharding.mesh.empty)


@jaxprs.cached
def has_layers(jaxpr: Jaxpr) -> bool:
    """Whether `jaxpr` moves a feature map or convolves one, at any depth."""
    return any(map(_holds_layers, jaxpr.eqns))


def _holds_layers(eqn: JaxprEqn) -> bool:
    is_layer = _moves_channels_first(eqn) or convolution.native_layer(eqn) is not None
    return is_layer or any(map(has_layers, jaxprs.bodies(eqn)))


class _Mover:
    """Runs equations, and remembers the channels-last source of each array that has one."""

    def __init__(self) -> None:
        # Holding each array keeps its id from being reused.
        self._sources: dict[int, tuple[Any, jax.Array]] = {}

    def equation(self, eqn: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        moved = [x for x in inputs if id(x) in self._sources]
        if moved and _transposes(eqn, _last):
            return [self._source(moved[0])]
        if _moves_channels_first(eqn):
            return [self._channels_first(inputs[0])]
        if eqn.primitive.name in jaxprs.CUSTOM_CALLS:
            return self._inlined(jaxprs.inner(eqn), inputs)[0]
        if eqn.primitive.name in jaxprs.CALLS:
            return walker.rebuild(eqn, inputs, self._inlined)[0]
        if walker.can_rebuild(eqn) and _holds_layers(eqn):
            return walker.rebuild(eqn, inputs, lambda body, xs, _: (run(body, xs), None))[0]
        params = jaxprs.for_permuted_axes(eqn, _last(moved[0].ndim)) if moved else None
        if params is None or not _gains(eqn, moved):
            return unstable.bind(eqn, inputs)
        results = unstable.bind(eqn, list(map(self._source, inputs)), **params)
        return list(map(self._channels_first, results))

    def _inlined(self, jaxpr: Jaxpr, args: list[Any], feed: None = None) -> walker.Rebuilt:
        return jaxprs.evaluate(jaxpr, args, self.equation), None

    def _source(self, x: Any) -> Any:
        if id(x) in self._sources:
            return self._sources[id(x)][1]
        return lax.transpose(x, _last(x.ndim)) if jax.typeof(x).ndim else x

    def _channels_first(self, source: jax.Array) -> jax.Array:
        """The transpose. Where only its source is used, it is pruned."""
        x = lax.transpose(source, _first(source.ndim))
        self._sources[id(x)] = x, source
        return x


def _gains(eqn: JaxprEqn, moved: list[jax.Array]) -> bool:
    """A moved array that is only broadcast is not worth transposing the others for."""
    types: list[Any] = [var.aval for var in eqn.invars]
    is_joined = eqn.primitive is lax.concatenate_p
    is_largest = max(x.size for x in moved) == max(x.size for x in types)
    return (is_joined or is_largest) and all(x.sharding.mesh.empty for x in types)
