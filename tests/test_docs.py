"""The code in the README, the manual and the docstrings runs, and prints what it shows."""

import doctest
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jnd

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run(test):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test, clear_globs=False).failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("on_cpu")
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "page"}
    for block in re.finditer(r"^```(python|pycon)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        language, code = block.groups()
        line = text.count("\n", 0, block.start(2))
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), names)
        else:
            test = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
            run(test)
            names |= test.globs


def test_docstrings():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jnd.")]
    finder = doctest.DocTestFinder()
    names = {"jax": jax, "jnd": jnd, "np": np}
    tests = [test for module in modules for test in finder.find(module, globs=names)]
    assert any(test.examples for test in tests)
    for test in tests:
        run(test)
