"""Show results as tables and as a chart, and keep them in a JSON file."""

import dataclasses
import json
import statistics
from collections.abc import Iterable
from pathlib import Path

from benchmarks.harness import Result


def by_group(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.group, []).append(result)
    return groups


def table(group: str, results: list[Result]) -> str:
    """A Markdown table of median times, worst ratio first."""
    rows = [_cells(result) for result in sorted(results, key=lambda result: result.ratio or 0)]
    header = list(dict.fromkeys(label for row in rows for label in row))
    lines = [header, *([row.get(label, "") for label in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    title = group + (" (ms)" if any(result.median for result in results) else "")
    if ratios := [result.ratio for result in results if result.ratio]:
        title += f": {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x"
    body = (" | ".join(map(str.ljust, line, widths)) for line in lines)
    return f"{title}\n\n" + "".join(f"| {line} |\n" for line in body)


def _cells(result: Result) -> dict[str, str]:
    cells = {"case": result.name}
    if result.ratio:
        cells["ratio"] = f"{result.ratio:.2f}x"
    if result.floor:
        cells["over floor"] = f"{next(iter(result.median.values())) / result.floor:.1f}x"
    numbers = {name: 1000 * seconds for name, seconds in result.median.items()} | result.figures
    return cells | {label: f"{float(f'{number:.3g}'):g}" for label, number in numbers.items()}


def load(path: Path) -> list[Result]:
    return [Result(**fields) for fields in json.loads(path.read_text())] if path.exists() else []


def save(path: Path, result: Result) -> None:
    """Add `result` to the file, in place of an earlier one for the same case."""
    kept = {(old.group, old.name): old for old in load(path)}
    kept[result.group, result.name] = result
    path.write_text(json.dumps([dataclasses.asdict(one) for one in kept.values()], indent=1))


def chart(path: Path, results: Iterable[Result]) -> None:
    """Draw each case's ratio as a dot, and each group's geometric mean as a bar."""
    from matplotlib.figure import Figure

    groups = by_group(result for result in results if result.ratio)
    figure = Figure((8, 0.9 + 0.32 * len(groups)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for row, members in enumerate(groups.values()):
        ratios = [result.ratio for result in members]
        axes.plot(ratios, [row] * len(ratios), "o", color="tab:blue", alpha=0.35, mew=0)
        axes.plot(statistics.geometric_mean(ratios), row, "|", color="black", ms=16, mew=2.5)
    axes.axvline(1, color="tab:red", linewidth=1)
    axes.set(xscale="log", ylim=(len(groups) - 0.5, -0.5))
    axes.set_xlabel("fastest peer's time / jnd's (dots: cases; bar: geometric mean)")
    axes.set_yticks(range(len(groups)), groups)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(axis="x", which="both", alpha=0.2)
    figure.savefig(path)
