"""Asking another interpreter for its Paddle."""

import sys
import sysconfig
import threading
import venv

import pytest

from opparity.errors import SetupError
from opparity.system.installation import find_installation, own_installation


def find(python):
    return find_installation("old", str(python), threading.Event())


def test_this_interpreter_describes_itself_as_it_does_from_within():
    assert find(sys.executable) == own_installation()


def test_a_venv_is_asked_for_its_own_packages_without_importing_them(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    monkeypatch.chdir(sysconfig.get_path("purelib"))
    with pytest.raises(SetupError, match=r'"old".*lacks paddle, numpy, xxhash.*pip install'):
        find(python)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for name in ("paddle", "numpy", "xxhash"):
        (packages / name).mkdir()
        (packages / name / "__init__.py").write_text("raise SystemExit")
    with pytest.raises(SetupError, match=r"no PaddlePaddle 2\.6 or newer"):
        find(python)
    (packages / "paddle/base").mkdir()
    (packages / "paddle/base/libpaddle.so").touch()
    found = find(python)
    assert (found.python, found.paddle) == (str(python), packages / "paddle")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "does not exist"),
        ("exit 1", "is not a working Python"),
        ("echo hello", "is not a working Python"),
        ("""echo '[[3, 8], "include", {}]'""", r"is Python 3\.8"),
    ],
)
def test_an_unusable_interpreter_is_named(tmp_path, script, message):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    with pytest.raises(SetupError, match=rf'runtime "old".*{message}.*3\.10 or newer'):
        find(python)
