"""The collectives of a compiled step, checks included, have the sizes that the manual gives."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from devices.traffic import SAMPLES, WIDTH

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_cpu")]
COUNTS = (2, 4, 8)
# For the checks, and for agreeing on each round.
FEW_BYTES = 512


def step_bytes(*cases):
    """From a process of its own, since this one has only 4 devices."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "PYTHONPATH": path}
    command = [sys.executable, "-m", "devices.traffic", json.dumps(cases)]
    return json.loads(subprocess.check_output(command, env=environment))


def by_exchange(ids, count):
    return 10 * ids * (1 + WIDTH) / count


@pytest.mark.parametrize(
    ("read", "kind"),
    [
        ("Embedding", "auto"),
        ("Tables", "explicit"),
        pytest.param("two lookups", "auto", marks=pytest.mark.large),
    ],
)
def test_traffic_falls_with_the_number_of_devices(read, kind):
    found = step_bytes(*((read, count, kind) for count in COUNTS))
    wanted = [by_exchange(4 * SAMPLES, count) for count in COUNTS]
    assert found == pytest.approx(wanted, abs=FEW_BYTES)


def test_a_norm_sends_the_gradient_once_more():
    found = step_bytes(*(("clipped", count, "auto") for count in (2, 8)))
    wanted = [1.5 * by_exchange(4 * SAMPLES, count) for count in (2, 8)]
    assert found == pytest.approx(wanted, abs=FEW_BYTES)


def test_bags_take_the_route_that_moves_less():
    def by_gather(ids):
        return 8 * ids + 4 * SAMPLES * WIDTH * (1 + 1 / 8)

    short, long = step_bytes(("short bags", 8, "auto"), ("long bags", 8, "auto"))
    # The program also holds the steps for bags that lie on other devices than their ids.
    realigning = by_exchange(SAMPLES, 8) + 8 * SAMPLES * WIDTH / 8
    assert short == pytest.approx(by_exchange(2 * SAMPLES, 8) + realigning, abs=FEW_BYTES)
    assert short < by_gather(2 * SAMPLES)
    assert long == pytest.approx(by_gather(64 * SAMPLES), abs=FEW_BYTES)
    assert long < by_exchange(64 * SAMPLES, 8)
