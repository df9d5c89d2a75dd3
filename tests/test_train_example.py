"""The main example, run as a user runs it."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "examples" / "train_sparse.py"


def run(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


@pytest.mark.slow
def test_it_learns_its_own_task():
    done = run()
    *_, speed, accuracy = done.stdout.splitlines()
    assert "samples a second" in speed
    assert float(accuracy.removeprefix("test accuracy: ")) > 0.85


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), ("1 1:1\n0 2:x\n", "line 2")]
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "train.svm"
    if content:
        path.write_text(content)
    done = run(path)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in line
    assert path.name in line
