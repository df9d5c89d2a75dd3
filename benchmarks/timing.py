"""Time one contender. MXNet's interpreter runs this too, so it needs only NumPy and SciPy."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

_IDLE_PROBE_SECONDS = 0.002
_IDLE_PROBES = 250
# A longer call is not worth repeating just to warm up.
_LONG_CALL_SECONDS = 0.5


@dataclass(frozen=True)
class Work:
    """What a contender's setup returns.

    `run` does the work once, and returns only when it is done. `read` turns the result of the first
    `run` into what is checked, and is not timed. A bare `run` stands for `Work(run)`.
    """

    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda result: result


Setup = Callable[..., Work | Callable[[], Any]]


class Runner:
    """A contender that is ready to be checked and timed."""

    def __init__(self, setup: Setup, inputs: dict[str, Any]) -> None:
        work = setup(**inputs)
        self._work = work if isinstance(work, Work) else Work(work)

    def result(self) -> Any:
        result = _on_host(self._work.read(self._work.run()))
        _wait_until_idle()
        return result

    def burst(self, seconds: float) -> list[float]:
        """Time calls in a row, as a loop would make them, for about `seconds`."""
        run, times = self._work.run, []
        end = time.perf_counter() + seconds
        while True:
            start = time.perf_counter()
            run()
            stop = time.perf_counter()
            times.append(stop - start)
            if stop > end and (len(times) > 1 or times[0] > _LONG_CALL_SECONDS):
                break
        _wait_until_idle()
        # The first call wakes the threads and refills the caches that another contender emptied.
        return times[1:] or times


def _wait_until_idle() -> None:
    """Let this process's pool threads stop spinning, so that the next contender has every core."""
    for _ in range(_IDLE_PROBES):
        used = time.process_time()
        time.sleep(_IDLE_PROBE_SECONDS)
        if time.process_time() - used < _IDLE_PROBE_SECONDS / 5:
            return


def _on_host(result: Any) -> Any:
    """Any library's result as a NumPy array, a SciPy CSR array, or a list of those."""
    if isinstance(result, tuple | list):
        return [_on_host(part) for part in result]
    if hasattr(result, "asscipy"):
        result = result.asscipy()
    if scipy.sparse.issparse(result):
        return scipy.sparse.csr_array(result, copy=True)
    if hasattr(result, "asnumpy"):
        result = result.asnumpy()
    if hasattr(result, "detach"):
        result = result.numpy(force=True)
    return np.array(result)
