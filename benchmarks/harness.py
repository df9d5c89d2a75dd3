"""Check that the contenders of a case agree, then time them in turns.

A suite is a module of this package with a function `cases(options)` that yields `Case`s and
`Figure`s:

    def with_jnd(x):                        # a setup: it gets the inputs, and is not timed
        x = jnd.array(x)
        return lambda: jax.block_until_ready(jnd.exp(x))

    def cases(options):
        yield Case(
            "exp", "1M elements",
            inputs=lambda: {"x": np.ones(10**6, np.float32)},
            contenders={"jnd": with_jnd, "MXNet": InMXNet("dense", "exp")},
        )

A peer's setup imports its own library, and is skipped where that is not installed.
"""

import contextlib
import functools
import gc
import os
import statistics
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks.remote import InMXNet as InMXNet
from benchmarks.remote import RemoteRunner
from benchmarks.timing import Runner
from benchmarks.timing import Setup as Setup
from benchmarks.timing import Work as Work

_BURST_SECONDS = 0.03
# A peer this many times slower than the fastest one cannot win, and gets no further turns.
_HOPELESS = 4


@dataclass(frozen=True)
class Options:
    quick: bool = False
    data: Path | None = None


@dataclass(frozen=True)
class Case:
    """One piece of work, done by several contenders.

    The first contender is the one being judged. Its ratio is the time of the fastest of `rivals`
    over its own; by default the rivals are all whose names do not start with "jnd". `inputs` is
    called only if the case is chosen, and gives the keyword arguments of every setup and of
    `traffic`, the bytes that the work must move. Results must agree to within `tolerance` times
    their largest magnitude.
    """

    group: str
    name: str
    inputs: Callable[[], dict[str, Any]]
    contenders: Mapping[str, Setup | InMXNet]
    rivals: tuple[str, ...] | None = None
    traffic: Callable[..., int] | None = None
    tolerance: float = 1e-4


@dataclass(frozen=True)
class Figure:
    """Numbers that have no peer, such as peak memory. `measure` returns them by label."""

    group: str
    name: str
    measure: Callable[[], dict[str, float]]


@dataclass(frozen=True)
class Result:
    """Times are in seconds. `ratio` compares medians."""

    group: str
    name: str
    median: dict[str, float] = field(default_factory=dict)
    best: dict[str, float] = field(default_factory=dict)
    ratio: float | None = None
    floor: float | None = None
    figures: dict[str, float] = field(default_factory=dict)


def measure(case: Case | Figure, options: Options) -> Result:
    if isinstance(case, Figure):
        return Result(case.group, case.name, figures=case.measure())
    inputs = case.inputs()
    with contextlib.ExitStack() as cleanup:
        runners = _start(case, inputs, cleanup)
        _check(case, runners)
        rivals = [
            name
            for name in runners
            if (name in case.rivals if case.rivals else not name.startswith("jnd"))
        ]
        times = _take_turns(runners, rivals, rounds=2 if options.quick else 5)
    median = {name: statistics.median(samples) for name, samples in times.items()}
    own = next(iter(median.values()))
    return Result(
        case.group,
        case.name,
        median,
        best={name: min(samples) for name, samples in times.items()},
        ratio=min(median[name] for name in rivals) / own if rivals else None,
        floor=case.traffic(**inputs) / memory_bandwidth() if case.traffic else None,
    )


def _start(
    case: Case, inputs: dict[str, Any], cleanup: contextlib.ExitStack
) -> dict[str, Runner | RemoteRunner]:
    runners: dict[str, Runner | RemoteRunner] = {}
    for name, setup in case.contenders.items():
        try:
            if isinstance(setup, InMXNet):
                runners[name] = cleanup.enter_context(
                    contextlib.closing(RemoteRunner(setup, inputs))
                )
            else:
                runners[name] = Runner(setup, inputs)
        except ModuleNotFoundError as error:
            if not runners:
                raise
            _say_once(f"{name} is skipped: {error}")
    return runners


@functools.cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)


def _check(case: Case, runners: Mapping[str, Runner | RemoteRunner]) -> None:
    subject, *others = runners
    expected = runners[subject].result()
    for name in others:
        if not _agree(runners[name].result(), expected, case.tolerance):
            raise AssertionError(f"{case.group}, {case.name}: {subject} and {name} disagree")


def _agree(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, list) or isinstance(b, list):
        return len(a) == len(b) and all(_agree(x, y, tolerance) for x, y in zip(a, b, strict=True))
    if not scipy.sparse.issparse(a):
        a, b = np.atleast_1d(a, b)  # MXNet has no 0-d arrays.
    if a.shape != b.shape:
        return False
    if 0 in a.shape or a.dtype.kind in "biu":
        return bool((a != b).sum() == 0)
    return bool(abs(a - b).max() <= tolerance * abs(b).max())


def _take_turns(
    runners: Mapping[str, Runner | RemoteRunner], rivals: list[str], rounds: int
) -> dict[str, list[float]]:
    """Contenders alternate, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    active = list(runners)
    gc.collect()
    for _ in range(rounds):
        for name in active:
            times[name] += runners[name].burst(_BURST_SECONDS)
        limit = _HOPELESS * min((min(times[name]) for name in rivals), default=0)
        active = [name for name in active if name not in rivals or min(times[name]) <= limit]
    return times


@functools.cache
def memory_bandwidth() -> float:
    """Bytes a second that all cores together read from main memory."""
    cores = os.cpu_count() or 1
    parts = np.array_split(np.ones(2**27, np.int32), cores)
    with ThreadPoolExecutor(cores) as pool:
        runner = Runner(lambda: lambda: list(pool.map(np.max, parts)), {})
        return sum(part.nbytes for part in parts) / min(runner.burst(0.1))
