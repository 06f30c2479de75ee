"""Op checks find accesses out of bounds and races. One run of the engine serves most of these."""

import re
import shutil
from pathlib import Path

import pytest

from opparity.options import RunOptions
from opparity.protocol.calls import load_call
from opparity.run import replay_case, run_checks
from tests.support.projects import LAB, by_id

pytestmark = pytest.mark.slow

PROJECT = LAB.with_name("memory")
SOURCES = {path.name: path.read_text() for path in PROJECT.glob("*.cc")}
REFERENCES = {
    name: macro.lower()
    for macro, name in re.findall(r"(DOUBLES|ADDS_SUM)\((\w+)\)", "".join(SOURCES.values()))
}
LINES = {
    name: f"{file}:{number}"
    for file, text in SOURCES.items()
    for number, line in enumerate(text.splitlines(), 1)
    for name in re.findall(r"// FAULT (\w+)", line)
}
OUT_OF_BOUNDS = {
    "reads_before_start": ("reads out of bounds", "4 bytes at byte -4 of a tensor of 28 bytes"),
    "reads_far_past_end": ("reads out of bounds", "at byte 8028 of a tensor"),
    "vector_load": ("reads out of bounds", "16 bytes at byte 16 of a tensor of 28 bytes"),
    "mask_too_wide": ("reads out of bounds", "4 bytes at byte 28 of"),
    "gather_too_wide": ("reads out of bounds", "4 bytes at byte 28 of"),
    "copies_whole_blocks": ("reads out of bounds", "64 bytes at byte 0 of"),
    "streamed_store": ("writes out of bounds", "16 bytes at byte 16 of"),
    "fills_past_output": ("writes out of bounds", "4 bytes at byte 28 of a tensor"),
    "backward_overruns": ("backward writes out of bounds", "at byte 28 of a tensor"),
    "short_vector": ("writes out of bounds", "at byte 28 of a buffer of 28 bytes"),
    "short_local_array": ("indexes an array out of bounds", "is 4, and the array is 'float [4]'"),
    "short_std_array": ("indexes an array out of bounds", "is 5, and the array is 'float [4]'"),
    "dangling_temporary": ("uses memory that it has freed", "a tensor of 4 bytes"),
}
WRONG_WITH_THREADS = {
    "drops_the_remainder": "output y is wrong with 5 threads",
    "barrier_in_a_branch": "deadlocks at openmp.cc:",
}
UNINITIALISED = ["unset_sums", "unset_times_zero"]
STEERED = "races_only_when_steered"
RACES = sorted(LINES.keys() - OUT_OF_BOUNDS.keys() - {STEERED})
CORRECT = sorted(REFERENCES.keys() - LINES.keys() - WRONG_WITH_THREADS.keys() - {*UNINITIALISED})
BUILD = '[build]\nsources = ["*.cc"]\ncxx_flags = ["-fopenmp"]\nlink_flags = ["-fopenmp"]\n'


def table(op, more=""):
    text = f'[ops.{op}]\nreference = "refs:{REFERENCES[op]}"\nstatic = false\n{more}\n'
    text += "" if op == "backward_overruns" else 'no_grad = ["x"]\n'
    is_generated = op.startswith("races_only_when")
    return text + ('inputs = { x = ["n"] }\n' if is_generated else 'cases = "refs:few"\n')


def project(folder, manifest, files=()):
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    for name, text in {"opparity.toml": manifest, **dict(files)}.items():
        (folder / name).write_text(text)
    return folder


def only_check(root, cache_dir):
    (found,) = run_checks(root, RunOptions(cache_dir=cache_dir)).report.checks
    return found


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return project(tmp_path_factory.mktemp("memory"), BUILD + "".join(map(table, REFERENCES)))


@pytest.fixture(scope="module")
def outcome(root, cache_dir, tmp_path_factory):
    options = RunOptions(cache_dir=cache_dir, artifact_dir=tmp_path_factory.mktemp("artifacts"))
    return run_checks(root, options)


@pytest.fixture
def check(outcome, op):
    needs_avx2 = op in ("masked_tail", "mask_too_wide", "gather_too_wide")
    if needs_avx2 and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("This processor lacks AVX2.")
    return by_id(outcome)[f"op/{op}/cpu/float32"]


@pytest.mark.parametrize("op", OUT_OF_BOUNDS)
def test_an_access_out_of_bounds_is_named_though_it_changes_no_result(check, op):
    claim, evidence = OUT_OF_BOUNDS[op]
    assert check.verdict == "diverged"
    assert f"{claim} at {LINES[op]} on " in check.summary
    assert evidence in check.evidence[0]


@pytest.mark.parametrize("op", RACES)
def test_a_race_is_named_with_both_its_lines(check, op):
    assert check.verdict == "diverged"
    (first,) = re.findall(r"has a data race at (\w+\.(?:cc|h):\d+) on ", check.summary)
    (second,) = re.findall(r"it at (\w+\.(?:cc|h):\d+)\. ", check.evidence[0])
    assert LINES[op] in (first, second)


@pytest.mark.parametrize("op", WRONG_WITH_THREADS)
def test_a_fault_that_needs_several_threads_is_found_without_a_race(check, op):
    assert check.verdict == "diverged"
    assert WRONG_WITH_THREADS[op] in check.summary
    assert "With one thread, the same call is right." in check.evidence


@pytest.mark.parametrize("op", UNINITIALISED)
def test_a_use_of_uninitialised_memory_is_found_though_the_real_build_is_right(check, op):
    assert check.verdict == "diverged"
    assert "output y is wrong with other values in uninitialised memory" in check.summary
    assert "before anything is stored in it" in check.likely_cause


@pytest.mark.parametrize("op", CORRECT)
def test_correct_code_is_checked_and_draws_no_report(check, op):
    assert check.verdict.passed, check
    assert not [note for note in check.notes if "Bounds and threads" in note]


@pytest.mark.parametrize("op", ["no_reduction"])
def test_a_race_is_saved_small_and_replays(check, op, outcome, root, cache_dir):
    case = outcome.artifacts[check.replay]
    assert load_call(case).inputs["x"].size == 2
    (again,) = replay_case(root, case, RunOptions(cache_dir=cache_dir)).checks
    assert f"has a data race at {LINES[op]} on a smaller case" in again.summary


OWN_BUILDER = """\
from paddle.utils.cpp_extension import BuildExtension, CppExtension
from setuptools import setup
class Builder(BuildExtension.with_options(no_python_abi_suffix=True)):
    pass
extension = CppExtension(["bounds.cc"], extra_compile_args=["-DPADDLE_NO_PYTHON"])
extension.name = "mine"
setup(name="mine", ext_modules=[extension], cmdclass={"build_ext": Builder})
"""
LOADER = """\
from paddle.utils.cpp_extension import load
def op(x):
    flags = ["-fopenmp"]
    return load("mine", ["bounds.cc"], extra_cxx_cflags=flags, extra_ldflags=flags).short_vector(x)
"""


@pytest.mark.long
@pytest.mark.parametrize(
    "manifest",
    [
        '[build]\nsetup = "setup.py"\n' + table("short_vector"),
        table("short_vector", 'call = "loader:op"'),
    ],
    ids=["script", "load"],
)
def test_a_library_that_the_users_python_builds_is_checked_too(manifest, tmp_path, cache_dir):
    root = project(tmp_path, manifest, {"setup.py": OWN_BUILDER, "loader.py": LOADER})
    summary = only_check(root, cache_dir).summary
    assert f"writes out of bounds at {LINES['short_vector']} on " in summary


@pytest.mark.long
def test_a_script_that_writes_to_real_files_runs_once(tmp_path, cache_dir, monkeypatch):
    monkeypatch.setenv("OPPARITY_PROTECT_FILES", "off")
    script = f'print("ran", file=open("runs.txt", "a"), flush=True)\n{OWN_BUILDER}'
    manifest = '[build]\nsetup = "setup.py"\n' + table("thread_pool")
    source = '#include "paddle/extension.h"\n#include "kernel.h"\n'
    source += "DOUBLES(thread_pool) { twice(x, y, 0, n); }"
    root = project(tmp_path, manifest, {"setup.py": script, "bounds.cc": source})
    found = only_check(root, cache_dir)
    assert (root / "runs.txt").read_text() == "ran\n"
    assert "cannot run twice while OPPARITY_PROTECT_FILES is off" in found.notes[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("#ifndef __OPTIMIZE__\n#error Needs -O\n#endif", "build failed (one.cc:"),
        (
            "#pragma omp parallel for ordered(1)\nfor (int i = 0; i < 9; ++i) {\n"
            "#pragma omp ordered depend(sink : i - 1)\n#pragma omp ordered depend(source)\n}",
            "it uses GOMP_doacross_",
        ),
        ("#ifndef __OPTIMIZE__\nabort();\n#endif", "the instrumented one thread_pool crashes"),
    ],
    ids=["does not build", "unsupported", "does not run"],
)
def test_what_cannot_be_instrumented_passes_and_says_so(body, reason, tmp_path, cache_dir):
    source = '#include "paddle/extension.h"\n#include "kernel.h"\n'
    source += f"DOUBLES(thread_pool) {{\n{body}\ntwice(x, y, 0, n); }}"
    manifest = BUILD.replace("*.cc", "one.cc") + table("thread_pool")
    found = only_check(project(tmp_path, manifest, {"one.cc": source}), cache_dir)
    assert found.verdict == "identical"
    assert found.notes[0].startswith("Bounds and threads were not checked")
    assert reason in found.notes[0]


def test_a_steered_case_finds_a_race_that_the_budget_would_leave_out(tmp_path, cache_dir):
    # Linked with the other sources, its large cases are left out as too costly.
    manifest = BUILD.replace("*.cc", "openmp.cc") + table(STEERED)
    found = only_check(project(tmp_path, manifest), cache_dir)
    assert found.verdict == "diverged"
    assert f"has a data race at {LINES[STEERED]} on a steered case" in found.summary
