"""Turning the checks inside a function into one more result: its verdict."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jnd._base import jaxprs, unstable, walker
from jnd._base.jaxprs import Jaxpr
from jnd._base.unstable import JaxprEqn
from jnd._checks.values import Site, Verdict, agreed, check_p, no_fault
from jnd_kernels import meshes

type _Lifted = tuple[list[Any], jax.Array]


def checks_in(eqn: JaxprEqn) -> bool:
    """Whether `eqn` is a check, or holds one."""
    return eqn.primitive is check_p or any(map(has_checks, jaxprs.bodies(eqn)))


def must_run(eqn: JaxprEqn) -> bool:
    """Whether `eqn` counts even if nothing uses its results: it has an effect, or a check."""
    return bool(eqn.effects) or checks_in(eqn)


@jaxprs.cached
def has_checks(jaxpr: Jaxpr) -> bool:
    """Whether `jaxpr` holds a check at any depth."""
    return any(map(checks_in, jaxpr.eqns))


def lift[T](function: Callable[[], T]) -> tuple[T, Verdict | None]:
    """Run `function` with no check raising, and report the first that failed."""
    jaxpr, structure = jaxprs.trace(function)
    results, verdict = lift_jaxpr(jaxpr, [])
    return structure.unflatten(results), verdict


def lift_jaxpr(jaxpr: Jaxpr, args: Sequence[Any]) -> tuple[list[Any], Verdict | None]:
    """`lift` for a function that is already traced. With no checks, the verdict is None.

    A check inside an unknown primitive stays where it is. If it fails, so does the whole program,
    and reading the verdict raises JAX's run-time error.
    """
    if not has_checks(jaxpr):
        return jaxprs.evaluate(jaxpr, args), None
    lifter = _Lifter()
    results, record = lifter.run(jaxpr, list(args))
    return results, Verdict(record, tuple(lifter.sites))


def _earlier(first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.where(first[0] != 0, first, second)


def _earliest(records: list[jax.Array]) -> jax.Array:
    return functools.reduce(_earlier, meshes.on_one_mesh(records)) if records else no_fault()


class _Records(walker.Extras):
    fold = staticmethod(_earlier)

    def idle(self, types: Any) -> jax.Array:
        return no_fault()


class _Lifter:
    """Rebuilds each equation that holds a check, so that it also gives a record."""

    def __init__(self) -> None:
        self.sites: list[Site] = []

    def run(self, jaxpr: Jaxpr, args: list[Any], feed: None = None) -> _Lifted:
        records = []

        def rule(eqn: JaxprEqn, inputs: list[Any]) -> list[Any]:
            if not checks_in(eqn):
                return unstable.bind(eqn, inputs)
            is_loop = eqn.primitive.name in ("scan", "while", "cond", "shard_map")
            lifting = self._once if is_loop and not unstable.is_staging() else self.equation
            results, record = lifting(eqn, inputs)
            records.append(record)
            return results

        results = jaxprs.evaluate(jaxpr, args, rule)
        return results, _earliest(records)

    def equation(self, eqn: JaxprEqn, inputs: list[Any]) -> _Lifted:
        name = eqn.primitive.name
        if eqn.primitive is check_p:
            return [jnp.zeros((), bool)], self._adopted(Verdict(inputs[0], eqn.params["sites"]))
        if walker.can_rebuild(eqn):
            results, found = walker.rebuild(eqn, inputs, self.run, extras=_Records())
            return results, _earliest(jax.tree.leaves(found))
        if name == "while":
            return self._while(eqn, inputs)
        if name == "shard_map":
            return self._shard_map(eqn, inputs)
        if name in jaxprs.CUSTOM_CALLS:
            return self._custom_derivative(eqn, inputs)
        return unstable.bind(eqn, inputs), no_fault()

    def _adopted(self, verdict: Verdict) -> jax.Array:
        """The record of `verdict`, with its sites numbered after those met so far."""
        record, before = verdict.record, len(self.sites)
        self.sites += verdict.sites
        if not before:
            return record
        return record + jnp.where(record[0] != 0, jnp.array([before, 0, 0], record.dtype), 0)

    def _once(self, eqn: JaxprEqn, inputs: list[Any]) -> _Lifted:
        """`equation` outside `jit`, where JAX would compile a rebuilt loop again on every call."""
        known = _rebuilt.setdefault(jaxprs.bodies(eqn)[0], {})
        key = jaxprs.weak_key(eqn), *map(jax.typeof, inputs)
        if key not in known:
            lifter = _Lifter()
            known[key] = (
                *jaxprs.trace(functools.partial(lifter.equation, eqn), inputs),
                lifter.sites,
            )
        jaxpr, structure, sites = known[key]
        results, record = structure.unflatten(jaxprs.evaluate(jaxpr, inputs))
        return results, self._adopted(Verdict(record, sites))

    def _while(self, eqn: JaxprEqn, inputs: list[Any]) -> _Lifted:
        (test, test_consts), (body, body_consts), first = jaxprs.while_parts(eqn, inputs)

        def tested(carry: list[Any], record: jax.Array) -> tuple[list[Any], jax.Array, jax.Array]:
            (go_on,), test_record = self.run(test, [*test_consts, *carry])
            # Devices that stopped at different turns would wait for each other for ever.
            record = agreed(_earlier(record, test_record))
            return carry, record, go_on & (record[0] == 0)

        def step(state: Any) -> Any:
            return tested(*self.run(body, [*body_consts, *state[0]]))

        carry, record, _ = lax.while_loop(lambda state: state[2], step, tested(first, no_fault()))
        return carry, _earlier(record, no_fault())

    def _custom_derivative(self, eqn: JaxprEqn, inputs: list[Any]) -> _Lifted:
        # The derivative rules fix the number of results, so the record comes from a second copy.
        lifter = _Lifter()
        lifted, _ = jaxprs.trace(functools.partial(lifter.run, jaxprs.inner(eqn)), inputs)
        is_record = [False] * len(eqn.outvars) + [True]
        if (checks := walker.pure_part(lifted, is_record)) is None:
            return unstable.bind(eqn, inputs), no_fault()
        (record,) = jaxprs.evaluate(checks, [lax.stop_gradient(x) for x in inputs])
        silent, _ = jaxprs.trace(lambda args: jaxprs.evaluate(lifted, args)[:-1], inputs)
        results = jaxprs.with_body(eqn, inputs, silent)
        return results, self._adopted(Verdict(record, tuple(lifter.sites)))

    def _shard_map(self, eqn: JaxprEqn, inputs: list[Any]) -> _Lifted:
        def body(*args: Any) -> tuple[tuple[Any, ...], jax.Array]:
            results, record = self.run(jaxprs.inner(eqn), list(args))
            return tuple(results), agreed(record)

        options = jaxprs.shard_map_options(eqn)
        options["out_specs"] = options["out_specs"], jax.P()
        results, record = jax.shard_map(body, **options)(*inputs)
        return list(results), record


_rebuilt: weakref.WeakKeyDictionary[Jaxpr, dict[Any, Any]] = weakref.WeakKeyDictionary()
