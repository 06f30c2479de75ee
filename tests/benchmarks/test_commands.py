"""The benchmarks take too long for CI, so this at least keeps their imports working."""

import runpy
import sys

import pytest

from tests.support.paths import ROOT

FOLDER = ROOT / "benchmarks"
PACKAGES = [path.parent.name for path in FOLDER.glob("*/__main__.py")]
MODULES = [path.stem for path in FOLDER.glob("*.py") if "parse_args" in path.read_text()]
COMMANDS = sorted(f"benchmarks.{name}" for name in PACKAGES + MODULES)


@pytest.mark.parametrize("module", COMMANDS)
def test_a_benchmark_starts(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    # runpy warns of a module that another test has imported.
    monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.delitem(sys.modules, f"{module}.__main__", raising=False)
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(module, run_name="__main__")
    assert capsys.readouterr().out.startswith("usage: ")
