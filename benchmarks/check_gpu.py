"""Run every check and benchmark that needs a GPU: `python -m benchmarks.check_gpu`.

The stages are the benchmarks, the tests, and the conformance and hazard suites if they are found.
A stage is stopped after ten minutes. A part that fails does not stop the others.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Options, measure

ROOT = Path(__file__).parents[1]
STAGES = ("benchmarks", "tests", "conformance", "hazards")
STAGE_SECONDS = 600
# The groups of benchmarks, with the most telling first.
GROUPS = ("nn.Tables", "click model", "CSR", "checks", "lazy Adam", "graphs")


def commands(stage: str, suites: Path, rehearse: bool) -> Iterator[list[str]]:
    """Python's arguments for each part of a stage. Each is a process, and frees the GPU after."""
    replay, hazards = suites / "conformance" / "replay.py", suites / "hazards" / "run.py"
    if stage == "benchmarks":
        if rehearse:
            yield ["-c", "from benchmarks.check_gpu import rehearse; rehearse()"]
        else:
            yield from (["-m", "benchmarks", "gpu", "--only", f"^GPU: {x}"] for x in GROUPS)
    elif stage == "tests":
        yield ["-m", "pytest", "-q", "tests/devices/test_gpu.py", *["-m", ""] * (not rehearse)]
        if not rehearse:
            yield ["-m", "pytest", "-q", "-n", "auto", "-m", "not large"]
    elif stage == "conformance" and replay.exists():
        for mode in ([], ["--jit", "--grad"]):
            yield [str(replay), *mode, *["--sample", "10"] * rehearse]
    elif stage == "hazards" and hazards.exists():
        yield [str(hazards), *["--family", "random"] * rehearse]


def rehearse() -> None:
    """Run the benchmarks' code at a small size. The times say nothing about a GPU."""
    from benchmarks import gpu

    results = [measure(case, Options(quick=True)) for case in gpu.sized_cases("Rehearsal", 200)]
    for group, members in report.by_group(results).items():
        print(report.table(group, members))


def outcome(parts: list[list[str]]) -> str:
    """Run the parts of a stage. One that is out of time is stopped, and prints what it has."""
    end, has_failed = time.monotonic() + STAGE_SECONDS, False
    for part in parts:
        with subprocess.Popen([sys.executable, *part], cwd=ROOT) as process:
            try:
                has_failed |= bool(process.wait(end - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)
                return "FAILED, and out of time" if has_failed else "out of time"
    return "FAILED" if has_failed else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.check_gpu", description=__doc__)
    parser.add_argument("--stage", action="append", choices=STAGES, help="default: all of them")
    parser.add_argument(
        "--suites", type=Path, metavar="FOLDER", help="holds conformance/ and hazards/ (../shared)"
    )
    parser.add_argument("--rehearse", action="store_true", help="a small sample, with no GPU")
    options = parser.parse_args()
    if options.suites and not options.suites.is_dir():
        parser.error(f"there is no folder {options.suites}")
    suites = (options.suites or ROOT.parent / "shared").resolve()
    # JAX would take three quarters of the GPU's memory, and leave PyTorch too little.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jnd

    if not (options.rehearse or jnd.num_gpus()):
        sys.exit('JAX sees no GPU. Install it with pip install ".[cuda]", or pass --rehearse.')

    outcomes = {}
    for stage in options.stage or STAGES:
        parts = list(commands(stage, suites, options.rehearse))
        outcomes[stage] = outcome(parts) if parts else f"not found in {suites}"
    print(*(f"{stage}: {result}" for stage, result in outcomes.items()), sep="\n")
    sys.exit(any(result.startswith(("FAILED", "out of")) for result in outcomes.values()))


if __name__ == "__main__":
    main()
