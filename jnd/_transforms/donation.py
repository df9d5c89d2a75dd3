"""Planning a call that donates arguments, so that a failed check loses none of them.

Where it can, the call runs in two programs. The first is cut down to the checks, and donates
nothing. The second does the work. A check that needs an effect, or rows that the call itself has
written, cannot run early. Then the second program checks too, and the donated arguments are
kept safe in another way: a table by an undo log, and anything else by a copy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jnd._base import jaxprs, walker
from jnd._base.jaxprs import Jaxpr
from jnd._base.memory import byte_size
from jnd._checks.lifting import has_checks, lift_jaxpr
from jnd._checks.values import Verdict
from jnd._transforms import in_place

# A copy of a smaller array costs less than avoiding it.
_TABLE_BYTES = 2**15


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Outcome:
    """What a program gives besides the function's results. Inputs are counted as flat leaves."""

    verdict: Verdict | None = None
    # From the first program: what to donate in place of these inputs.
    copies: dict[int, jax.Array] | None = None
    # From the second: for (input, result), how to turn that result back into that input.
    logs: dict[tuple[int, int], in_place.UndoLog | None] | None = None


class Donation:
    """The two programs for one signature.

    `jaxpr` is the function, `donated` are positions among its inputs, and `restorable` are those
    of them that a jnd array holds. A JAX array cannot be given its memory back.
    """

    def __init__(self, jaxpr: Jaxpr, donated: Sequence[int], restorable: Sequence[int]) -> None:
        self.has_checks = has_checks(jaxpr)
        self._tables = [i for i in donated if byte_size(jaxpr.in_avals[i]) >= _TABLE_BYTES]
        self.work, self._checks = jaxpr, None
        self._logged: dict[int, Any] = {}
        self._copied: list[int] = []
        if not self.has_checks:
            return
        lifted, structure = jaxprs.trace(lambda xs: lift_jaxpr(jaxpr, xs), jaxpr.in_avals)
        self._verdict = structure.children()[1]
        count = len(jaxpr.out_avals)
        is_whole = not has_checks(lifted)
        early = walker.pure_part(lifted, [False] * count + [True]) if is_whole else None
        if early and not any(in_place.history(early, i).writes for i in self._tables):
            self.work, self._checks = jaxprs.pruned(lifted, [True] * count + [False]), early
            return
        self.work = jaxprs.pruned(lifted, [True] * (count + 1))
        # A check that is not lifted fails the whole program, logs included.
        for i in set(self._tables) & set(restorable) if is_whole else ():
            found = in_place.history(self.work, i)
            if found.result is not None and found.rows < jaxpr.in_avals[i].shape[0]:
                self._logged[i] = found.result
        self._copied = [i for i in donated if i not in self._logged]

    def first(self, inputs: list[Any]) -> Outcome:
        """The program that donates nothing."""
        if not self.has_checks:
            return Outcome()
        if self._checks is None:
            return Outcome(copies={i: jnp.copy(inputs[i]) for i in self._copied})
        return Outcome(self._verdict.unflatten(jaxprs.evaluate(self._checks, inputs)))

    def second(self, inputs: list[Any]) -> tuple[list[Any], Outcome]:
        """The program that does the work."""
        results, logs = in_place.run(
            self.work, inputs, {i: i in self._logged for i in self._tables}
        )
        if not self.has_checks or self._checks is not None:
            return results, Outcome()
        logs = {(i, self._logged[i]): logs.get(i) for i in self._logged}
        return results[:-1], Outcome(self._verdict.unflatten(results[-1:]), logs=logs)
