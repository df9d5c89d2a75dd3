"""Check results, then time jnd beside each peer that is installed.

MXNet runs in an environment of its own: set MXNET_PYTHON to its interpreter.
"""

import argparse
import importlib
import re
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from benchmarks import report
from benchmarks.harness import Case, Figure, Options, measure


def suites() -> list[str]:
    """The modules that define `cases`, found without importing them all."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in paths if re.search(r"^def cases\(", path.read_text(), re.M)]


def chosen(names: list[str], pattern: str, options: Options) -> Iterator[Case | Figure]:
    for name in names:
        for case in importlib.import_module(f"benchmarks.{name}").cases(options):
            if re.search(pattern, f"{case.group}: {case.name}"):
                yield case


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(suites())}")
    parser.add_argument("--only", default="", metavar="REGEX", help='matches "group: case"')
    parser.add_argument("--quick", action="store_true", help="fewer cases and fewer turns")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="add cases from its files")
    parser.add_argument("--json", type=Path, metavar="FILE", help="add the results to this file")
    parser.add_argument("--resume", action="store_true", help="keep the results that --json has")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios (matplotlib)")
    parser.add_argument("--list", action="store_true", help="name the cases and stop")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(suites()):
        parser.error(f"no suite {', '.join(unknown)}: choose from {', '.join(suites())}")

    options = Options(arguments.quick, arguments.data)
    cases = list(chosen(arguments.suites or suites(), arguments.only, options))
    if arguments.list:
        print("\n".join(f"{case.group}: {case.name}" for case in cases))
        return
    saved = report.load(arguments.json) if arguments.resume and arguments.json else []
    known = {(result.group, result.name): result for result in saved}
    results = []
    try:
        for case in tqdm(cases, disable=None, leave=False):
            results.append(known.get((case.group, case.name)) or measure(case, options))
            if arguments.json:
                report.save(arguments.json, results[-1])
    finally:
        for group, members in report.by_group(results).items():
            print(report.table(group, members))
    if arguments.chart:
        report.chart(arguments.chart, results)


if __name__ == "__main__":
    main()
