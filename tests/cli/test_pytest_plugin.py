"""The pytest plugin, as installed, in a pytest of its own."""

import os
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.command import opparity

REFS = """
def twice(x): return x * 2
def right(x): return x + x
def wrong(x): return x * 2.001
def zero(x): return x * 0
def also_zero(x): return x - x
def raises(x): raise ValueError("no reference")
def cases(rng, dtype): yield "rows", {"x": rng.standard_normal((8, 4))}
"""
OP = '[ops.{}]\ncall = "refs:{}"\nreference = "refs:{}"\ncases = "refs:cases"\nstatic = false\n'
MANIFEST = (
    OP.format("a_right", "right", "twice")
    + OP.format("b_wrong", "wrong", "twice")
    + OP.format("c_known", "wrong", "twice")
    + OP.format("d_weak", "zero", "also_zero")
    + OP.format("e_error", "right", "raises")
    + OP.format("f_gpu", "right", "twice")
    + 'devices = ["gpu"]\n'
    + '[[known]]\ncheck = "op/c_known/*"\nmatch = "is wrong"\nreason = "Being fixed"\n'
)
CONFTEST = """
import sys

def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"imported: {sorted({'numpy', 'opparity', 'paddle'} & set(sys.modules))}")
"""


def node(op):
    return f"ops/opparity.toml::op/{op}/cpu/float32"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "ops").mkdir()
    files = {"ops/opparity.toml": MANIFEST, "ops/refs.py": REFS, "conftest.py": CONFTEST}
    files |= {"pytest.ini": "[pytest]\n", "test_own.py": "def test_own(): pass"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(folder, *arguments):
    # By its entry point's name. The other plugins of this environment take seconds to import.
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "opparity"]
    ended = subprocess.run(
        [*command, "-q", "--strict-markers", *arguments],
        cwd=folder,
        env=os.environ | {"COLUMNS": "200"},
        capture_output=True,
        text=True,
    )
    return ended.returncode, ended.stdout + ended.stderr


def test_a_run_that_names_no_manifest_is_left_alone(project):
    code, text = run(project)
    assert code == 0
    assert "imported: []\n1 passed" in text


def test_a_run_that_finds_no_test_is_told_of_the_manifest(project):
    assert "name it: pytest opparity.toml" in run(project / "ops")[1]


def test_testpaths_can_name_a_manifest(project):
    (project / "pytest.ini").write_text("[pytest]\ntestpaths = test_own.py ops/opparity.toml\n")
    text = run(project, "--collect-only", "-m", "opparity", "-k", "right or weak")[1]
    assert text.splitlines()[:3] == [node("a_right"), node("d_weak"), ""]


def test_an_invalid_manifest_is_a_collection_error(project):
    (project / "ops/opparity.toml").write_text(MANIFEST.replace("static", "statik"))
    code, text = run(project, "ops/opparity.toml")
    assert code == pytest.ExitCode.INTERRUPTED
    assert "ops.a_right.statik" in text
    assert "Traceback" not in text


def test_an_unknown_device_is_a_usage_error(project):
    code, text = run(project, "ops/opparity.toml", "--opparity-device=cpy")
    assert code == pytest.ExitCode.USAGE_ERROR
    assert 'There is no device "cpy"' in text


@pytest.mark.slow
def test_each_verdict_has_its_outcome_and_the_failures_can_be_run_again(project):
    code, text = run(project, "ops/opparity.toml", "--junitxml=out.xml", "--opparity-seed=3")
    assert code == 1
    assert text.startswith(".FxFFs")
    assert "imported: ['numpy', 'opparity']" in text
    assert "Likely cause: every element is 1.0005 times" in text
    verdicts = ElementTree.parse(project / "out.xml").iterfind(".//*[@name='opparity_verdict']")
    expected = ["identical", "diverged", "known", "inconclusive", "error", "skipped"]
    assert [each.get("value") for each in verdicts] == expected
    failed = run(project, "--lf", "--collect-only")[1].splitlines()[:4]
    assert failed == [node("b_wrong"), node("d_weak"), node("e_error"), ""]


@pytest.mark.long
def test_the_first_failure_can_end_the_run_and_its_replay_command_works(project):
    text = run(project, "-x", node("b_wrong"), node("a_right"))[1]
    assert text.splitlines()[-1].startswith("1 failed in")
    replayed = opparity(*shlex.split(re.search("Replay: opparity (.*)", text)[1]), cwd=project)
    assert replayed.returncode == 1
    assert "b_wrong's output out is wrong" in replayed.stdout


@pytest.mark.long
def test_a_run_whose_checks_were_all_skipped_does_not_pass_even_on_workers(project):
    code, text = run(project, "-p", "xdist", "-n1", node("f_gpu"), "test_own.py")
    assert code == 1
    assert "Nothing was compared" in text
    assert "1 passed, 1 skipped, 1 error" in text


@pytest.mark.long
def test_a_broken_build_fails_every_check_with_the_compilers_words(project):
    (project / "ops/opparity.toml").write_text(f'build.sources = ["op.cc"]\n{MANIFEST}')
    (project / "ops/op.cc").write_text("#error It is broken\n")
    text = run(project, "ops/opparity.toml")[1]
    assert text.startswith("FFFFFF")
    assert text.count("| op.cc:1:2: error: #error It is broken") >= 6
