"""Freed memory is kept for the next step, within a bound, and the rest comes in huge pages."""

import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is set up"),
]

STEPS = """
import json, resource
import jnd, numpy as np, psutil

def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

def address_space():
    return psutil.Process().memory_info().vms

def loss(w, x):
    for _ in range(6):
        x = jnd.tanh(x @ w)
    return x.sum()

# Arrays that were made earlier, and are still in use, fill the room that the import left.
tables = [np.empty(80 << 20, np.uint8) for _ in range(16)]
step, w, x = jnd.jit(jnd.grad(loss)), jnd.eye(8), jnd.ones((1 << 19, 8))
counts = []
for _ in range(11):
    before = faults()
    step(w, x).wait_to_read()
    counts.append(faults() - before)

# A small array that lives on after each large one would keep a heap from shrinking.
before = address_space()
large, small = zip(*((np.empty(200 << 20, np.uint8), np.empty(1 << 20)) for _ in range(20)))
del large
growth = address_space() - before

print(json.dumps({"faults": sorted(counts)[5], "growth": growth}))
"""

# XLA's threads have heaps with a history. A new thread shows what glibc does with results alone.
RESULTS = """
import json, resource, threading
import jnd, psutil

def loop():
    start = psutil.Process().memory_info().rss
    for _ in range(5):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        results = [bytearray(12 << 20) for _ in range(3)]
        del results
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
    results = [bytearray(12 << 20) for _ in range(40)]
    del results
    print(json.dumps({"faults": faults, "growth": psutil.Process().memory_info().rss - start}))

threading.Thread(target=loop).start()
"""


def measured(program, **settings):
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "JND_KEEP"))}
    return json.loads(
        subprocess.check_output(
            [sys.executable, "-c", program], env=clean | {"JAX_PLATFORMS": "cpu"} | settings
        )
    )


def has_huge_pages():
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    can_query = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 11)
    return can_query and setting.exists() and "[never]" not in setting.read_text()


def test_with_one_arena_a_step_takes_few_page_faults_and_large_arrays_are_given_back():
    result = measured(STEPS, JND_KEEP_MEMORY="1")
    assert result["faults"] < 1000
    assert result["growth"] < 1.1 * 2**30


def test_by_default_temporaries_come_in_huge_pages():
    if not has_huge_pages():
        pytest.skip("this system has no huge pages, or cannot be asked for a mapping")
    # The step's temporaries fill over 20,000 small pages.
    assert measured(STEPS)["faults"] < 5000


def test_by_default_one_more_heap_of_results_is_kept():
    result = measured(RESULTS)
    assert result["faults"] < 100
    assert result["growth"] < measured(RESULTS, JND_KEEP_MEMORY="0")["growth"] + (64 << 20)


@pytest.mark.parametrize("setting", [{"JND_KEEP_MEMORY": "0"}, {"MALLOC_TOP_PAD_": "131072"}])
def test_the_allocator_can_be_left_alone(setting):
    if "[always]" in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text():
        pytest.skip("with huge pages everywhere, fresh memory takes few faults too")
    assert measured(RESULTS, **setting)["faults"] > 3000
