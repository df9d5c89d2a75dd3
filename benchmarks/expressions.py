"""Turn the sweep's expressions into timed work. MXNet's interpreter runs this too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import Work


def as_function(expression: str, arrays: dict[str, Any], **names: Any) -> Callable[..., Any]:
    """A function of `arrays`, in their order, that may also use `names`."""
    function: Callable[..., Any] = eval(f"lambda {', '.join(arrays)}: {expression}", names)
    return function


def first(result: Any) -> Any:
    """The main result. Libraries differ in which others they return."""
    return result[0] if isinstance(result, list | tuple) else result


def head_gradient(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(1).random(np.prod(shape, dtype=int), np.float32).reshape(shape)


def repeated(run: Callable[[], Any], wait: Callable[[Any], Any], repeats: int, check: str) -> Work:
    """Queue `repeats` calls and wait for the last.

    `check` is "all" results, the "first" or, for a random one, its "shape". They come from a call
    of their own, since MXNet's updates change their inputs.
    """
    found = run()
    wait(found)

    def all_runs() -> None:
        for _ in range(repeats - 1):
            run()
        wait(run())

    if check != "all":
        found = first(found) if check == "first" else np.array(first(found).shape)
    return Work(all_runs, lambda _: found)
