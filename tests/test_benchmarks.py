"""The benchmark harness times only contenders that agree."""

import numpy as np
import pytest

from benchmarks import report
from benchmarks.harness import Case, Options, measure


def giving(scale):
    return lambda x: lambda: scale * x


def missing(x):
    raise ModuleNotFoundError("not installed")


def case(**peers):
    return Case("group", "name", lambda: {"x": np.ones(3)}, {"jnd": giving(1), **peers})


def test_a_peer_that_disagrees_stops_the_run():
    with pytest.raises(AssertionError, match="jnd and peer disagree"):
        measure(case(peer=giving(1.01)), Options(quick=True))


def test_results_leave_out_missing_peers_and_survive_a_file(tmp_path):
    result = measure(case(absent=missing, peer=giving(1)), Options(quick=True))
    assert list(result.median) == ["jnd", "peer"]
    assert result.ratio == result.median["peer"] / result.median["jnd"]
    for _ in range(2):
        report.save(tmp_path / "results.json", result)
    assert report.load(tmp_path / "results.json") == [result]
