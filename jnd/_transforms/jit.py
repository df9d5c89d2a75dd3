"""`jnd.jit`: `jax.jit`, with checks that raise on the host and lose no donated argument."""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from jnd._base import allocator, jaxprs, memory
from jnd._base.core import is_array, stype_of
from jnd._base.errors import Error
from jnd._base.forking import require_threads
from jnd._base.padded import refill, without_padding
from jnd._base.unstable import is_eager, is_staging
from jnd._checks.explaining import reraise_explained
from jnd._checks.lifting import has_checks, lift_jaxpr
from jnd._checks.values import Verdict
from jnd._transforms.arguments import Call, Selection, merged, private_leaves
from jnd._transforms.donation import Donation, Outcome
from jnd._transforms.in_place import undone
from jnd._transforms.interrupts import uninterrupted
from jnd._transforms.lowered import Lowered
from jnd._transforms.tuning import optimized, with_huge_pages

_DONATION = ("donate_argnums", "donate_argnames")


class _ChecksFirst(Exception):
    """Tracing found a check in a call that may change its arguments, or a `jax.Ref`."""


class Compiled[**P, R]:
    """A function compiled by `jnd.jit`."""

    def __init__(self, function: Callable[P, R], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._jax = jax.jit(function, **options)
        self._static = Selection(function, options, "static")
        self._donated = Selection(function, options, "donate")
        keeping = {name: value for name, value in options.items() if name not in _DONATION}
        # Every program calls this one, so that the function is traced once.
        nested = {name: value for name, value in keeping.items() if name != "compiler_options"}
        self._inner = jax.jit(function, **nested)
        self._whole = self._program(self._trace_whole, keeping)
        self._transformable = self._program(self._trace_transformable, keeping)
        self._first = self._program(self._trace_first, keeping | {"out_shardings": None})
        self._second = self._program(self._trace_second, options)
        self._donations: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # Until a signature needs `_first`, calls are spared asking it.
        self._checks_first = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        require_threads()
        call = self._prepared((args, kwargs))
        result: R
        if not is_eager():
            result = self._call_transformed(call)
            return result
        try:
            if self._checks_first or self._donated:
                result, fault = self._call_changing(call, (args, kwargs))
            else:
                result, outcome = self._whole(*call[0], **call[1])
                fault = outcome.verdict and outcome.verdict.fault()
        except _ChecksFirst:
            self._reroute()
            return self(*args, **kwargs)
        except (ValueError, RuntimeError) as error:
            reraise_explained(error, call)
        if fault:
            raise fault
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._options)

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(f).trace`. In what it gives, a check raises JAX's run-time error."""
        return self._jax.trace(*args, **kwargs)

    def lower(self, *args: Any, **kwargs: Any) -> Lowered:
        """The programs that a call with such arguments runs, to inspect or compile early."""
        args, kwargs = self._prepared((args, kwargs))
        try:
            main = self._second if self._checks_first or self._donated else self._whole
            programs = [main.lower(*args, **kwargs)]
        except _ChecksFirst:
            self._reroute()
            return self.lower(*args, **kwargs)
        if self._checks_first:
            programs.insert(0, self._first.lower(*args, **kwargs))
        static_args, static_kwargs = self._static.split((args, kwargs))[0]

        def call(*dynamic: Any, **named: Any) -> Any:
            given, count = iter(dynamic), len(static_args)
            every = [
                x if self._static.has(i, count) else next(given) for i, x in enumerate(static_args)
            ]
            return self(*every, *given, **static_kwargs, **named)

        return Lowered(programs, call)

    def eval_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The shapes and dtypes of the results, without running anything."""
        return self._jax.eval_shape(*args, **kwargs)

    # Calling.

    def _prepared(self, call: Call) -> Call:
        """`call` with private copies of host data."""
        has_host_data = _has_host_data(frozenset(map(type, jax.tree.leaves(call))))
        return self._with_leaves(call, private_leaves) if has_host_data else call

    def _with_leaves(self, call: Call, change: Callable[[list[Any]], list[Any]]) -> Call:
        static, dynamic = self._static.split(call)
        leaves, structure = jax.tree.flatten(dynamic)
        changed = change(leaves)
        is_same = all(x is y for x, y in zip(leaves, changed, strict=True))
        return call if is_same else merged(static, jax.tree.unflatten(structure, changed))

    def _reroute(self) -> None:
        self._checks_first = True
        # JAX never takes its fast path again for a signature whose first call raised.
        self._second = self._program(self._trace_second, self._options)

    def _call_transformed(self, call: Call) -> Any:
        with contextlib.suppress(_ChecksFirst):
            if not is_staging():
                result, outcome = self._transformable(*call[0], **call[1])
                if outcome.verdict:
                    outcome.verdict.enforce()
                return result
        return self._unpadded(lambda call: self._inner(*call[0], **call[1]), call)

    def _call_changing(self, call: Call, original: Call) -> tuple[Any, Error | None]:
        """`original` has the caller's own jnd arrays, which an undo must refill."""
        given, fault = self._after_first(call) if self._checks_first else (call, None)
        if fault:
            return None, fault

        def work() -> Any:
            nonlocal fault
            result, outcome = self._second(*given[0], **given[1])
            if fault := outcome.verdict and outcome.verdict.fault():
                return self._undo(original, jax.tree.leaves(result), outcome)
            return result

        consumed = self._consumed(call, given)
        result = work() if consumed is None else uninterrupted(work, consumed)
        return result, fault

    def _after_first(self, call: Call) -> tuple[Call, Error | None]:
        """What to pass to the second program, and the fault that the first has found."""
        _, outcome = self._first(*call[0], **call[1])
        if copies := outcome.copies:
            call = self._with_leaves(call, lambda xs: [copies.get(*x) for x in enumerate(xs)])
        return call, outcome.verdict and outcome.verdict.fault()

    def _consumed(self, call: Call, given: Call) -> jax.Array | None:
        """One of the caller's arrays that the second program takes over."""
        donated = jax.tree.leaves(self._donated.split(given)[0])
        if given is not call:
            own = set(map(id, jax.tree.leaves(call)))
            donated = [x for x in donated if id(x) in own]
        return next((x for x in donated if isinstance(x, jax.Array)), None)

    def _undo(self, call: Call, results: list[Any], outcome: Outcome) -> None:
        holders = _holders(self._static.split(call)[1])
        for (argument, result), log in (outcome.logs or {}).items():
            refill(holders[argument], undone(results[result], log) if log else results[result])

    # Tracing. Each program gives the results and an `Outcome`.

    def _program(self, trace: Callable[[Call], Any], options: dict[str, Any]) -> Any:
        @functools.wraps(self._function, updated=())
        def program(*args: Any, **kwargs: Any) -> Any:
            allocator.keep_working_memory()
            results, outcome = self._unpadded(trace, (args, kwargs))
            if outcome.copies:  # These stand in for arguments as they are stored.
                stored = jax.tree.leaves(self._static.split((args, kwargs))[1])
                outcome = Outcome(copies={i: jnp.copy(stored[i]) for i in outcome.copies})
            return results, outcome

        options = options.copy()
        if (shardings := options.pop("out_shardings", None)) is not None:
            options["out_shardings"] = (shardings, None)
        return jax.jit(program, **options)

    def _unpadded(self, trace: Callable[[Call], Any], call: Call) -> Any:
        static, dynamic = self._static.split(call)
        return without_padding(lambda dynamic: trace(merged(static, dynamic)), dynamic)

    def _trace_whole(self, call: Call) -> tuple[Any, Outcome]:
        jaxpr, structure = jaxprs.trace(lambda: self._inner(*call[0], **call[1]))
        results, verdict = self._lifted(optimized(jaxpr), call)
        return structure.unflatten(with_huge_pages(jaxpr, results)), Outcome(verdict)

    def _trace_transformable(self, call: Call) -> tuple[Any, Outcome]:
        """The whole function as it was written, since it may yet be differentiated."""
        jaxpr, structure = jaxprs.trace(lambda: self._inner(*call[0], **call[1]))
        results, verdict = self._lifted(jaxpr, call)
        return structure.unflatten(results), Outcome(verdict)

    def _lifted(self, jaxpr: jaxprs.Jaxpr, call: Call) -> tuple[list[Any], Verdict | None]:
        if has_checks(jaxpr) and any(isinstance(x, jax.Ref) for x in jaxpr.consts):
            raise _ChecksFirst
        results, verdict = lift_jaxpr(jaxpr, [])
        _require_room(results, self._static.split(call)[1])
        return results, verdict

    def _trace_first(self, call: Call) -> tuple[None, Outcome]:
        donation, inputs, _ = self._donation(call)
        return None, donation.first(inputs)

    def _trace_second(self, call: Call) -> tuple[Any, Outcome]:
        donation, inputs, structure = self._donation(call)
        if donation.has_checks and not self._checks_first:
            raise _ChecksFirst
        results, outcome = donation.second(inputs)
        _require_room(results, self._static.split(call)[1])
        results = with_huge_pages(donation.work, results, self._donated.split(call)[0])
        return structure.unflatten(results), outcome

    def _donation(self, call: Call) -> tuple[Donation, list[Any], Any]:
        """The plan for this signature, the function's flat inputs, and its results' structure."""
        traced = self._inner.trace(*call[0], **call[1])
        static, dynamic = self._static.split(call)
        inputs = jax.tree.leaves(dynamic)
        chosen = set(map(id, jax.tree.leaves(self._donated.split(dynamic)[0])))
        donated = tuple(i for i, x in enumerate(inputs) if id(x) in chosen)
        restorable = tuple(i for i, x in enumerate(_holders(dynamic)) if x is not None)
        known = self._donations.setdefault(traced.jaxpr, {})
        if (donated, restorable) not in known:

            def function(dynamic: Call) -> Any:
                args, kwargs = merged(static, dynamic)
                return self._inner(*args, **kwargs)

            # Unlike `traced.jaxpr`, this has no further inputs for a `jax.Ref` that is closed over.
            jaxpr, _ = jaxprs.trace(function, dynamic)
            known[donated, restorable] = Donation(optimized(jaxpr), donated, restorable)
        return known[donated, restorable], inputs, jax.tree.structure(traced.out_info)


@functools.cache
def _has_host_data(kinds: frozenset[type]) -> bool:
    return any(issubclass(kind, np.ndarray | np.generic | int | float) for kind in kinds)


def _holders(tree: Any) -> list[Any]:
    """For each leaf of `tree`, the dense jnd array that holds it, or None."""
    return [
        node if is_array(node) and stype_of(node) == "default" else None
        for node in jax.tree.leaves(tree, is_array)
        for _ in jax.tree.leaves(node)
    ]


def _require_room(results: Any, arguments: Any) -> None:
    """Results as large as the arguments can exist. `lower` may be given those of a cluster."""
    if (size := memory.byte_size(results)) > memory.byte_size(arguments):
        memory.require_bytes(size, "the result")


@overload
def jit[**P, R](fun: Callable[P, R], /, **options: Any) -> Compiled[P, R]: ...
@overload
def jit[**P, R](**options: Any) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def jit(fun: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function. It works as a decorator, with or without options.

    A failed check raises the error that the eager call would raise, and leaves every argument
    usable, donated ones too. NumPy arguments are copied, and keep their dtype.

    Args:
        fun: A function of pytrees of arrays.
        **options: Those of `jax.jit`, such as `static_argnums` and `donate_argnums`.

    Returns:
        The compiled function.

    >>> count = jnd.jit(lambda counts, ids: counts.at[ids].add(1), donate_argnums=0)
    >>> count(jnd.zeros(3), jnd.array([2, 0, 2])).tolist()
    [1.0, 0.0, 2.0]
    """
    return functools.partial(jit, **options) if fun is None else Compiled(fun, options)
