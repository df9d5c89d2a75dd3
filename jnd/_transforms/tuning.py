"""What XLA cannot do by itself for a finished program, which no transform will see again."""

from __future__ import annotations

from typing import Any

import jax

from jnd._base import jaxprs
from jnd._base.jaxprs import Jaxpr
from jnd._base.memory import byte_size
from jnd._checks.dtypes import is_key
from jnd._checks.lifting import must_run
from jnd._transforms import fusion, layout
from jnd_kernels.dense import workspace


def optimized(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` with its feature maps channels-last, and with epilogues in its convolutions."""
    if not layout.has_layers(jaxpr):
        return jaxpr
    for run in (layout.run, fusion.run):
        jaxpr = jaxprs.retraced(jaxpr, run, keep=must_run)
    return jaxpr


def with_huge_pages(jaxpr: Jaxpr, results: list[Any], donated: Any = ()) -> list[Any]:
    """Ask for huge pages, if the temporaries of a program on a lone device may need them.

    An array of the size of a `donated` one is most likely that array, changed in place.
    """
    reused = set(map(byte_size, jax.tree.leaves(donated)))
    temporaries = sum(size for size in jaxprs.made_bytes(jaxpr) if size not in reused)
    if jax.device_count() > 1 or temporaries < workspace.MIN_BYTES:
        return results
    arrays = {i: x for i, x in enumerate(results) if isinstance(x, jax.Array) and not is_key(x)}
    passed = dict(zip(arrays, workspace.with_huge_pages([*arrays.values()]), strict=True))
    return [passed.get(i, x) for i, x in enumerate(results)]
