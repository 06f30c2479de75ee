"""Kernels that only look fast, beside honest ones, and kernels that take more memory."""

import shutil

import pytest

from opparity.bench import run_benchmarks
from opparity.bench.base import BaseCommit
from opparity.bench.parity import ParityChecker
from opparity.bench.sampling import Sampler
from opparity.checks.resources import RunResources
from opparity.manifest.benchmark_plan import plan_benchmarks
from opparity.manifest.loader import load_manifest
from opparity.options import CheckedOut, RunOptions
from opparity.protocol.tasks import TaskContext
from tests.support.paths import SAMPLE_PROJECTS

pytestmark = [pytest.mark.slow, pytest.mark.long]

OP = """
[ops.{}]
reference = "paddle:tanh"
inputs = {{ x = ["n"] }}
sizes = {{ n = {{ min = 1, multiple_of = 51 }} }}
static = false
bench = [{{ x = [51051] }}]
least_effect = 0.5
"""
BUILD = '[build]\nsources = ["kernels.cc"]\nlink_flags = ["-fopenmp"]\ncxx_flags = ["-fopenmp"{}]\n'
WORKLOAD = """module = "cheat_ops"
[ops.{op}]
reference = "paddle:tanh"

[workloads.net]
steps = 2
{way}
"""
WAYS = {
    "script": 'script = ["model.py", "{op}"]',
    "inference": 'factory = "model:net"\nbatch_size = 3\nmodes = ["inference"]',
    "static": 'factory = "model:net"\nbatch_size = 3\nmodes = ["static"]',
}


@pytest.fixture
def trees(tmp_path):
    def trees(op, way=None):
        rest = WORKLOAD.format(op=op, way=WAYS[way].format(op=op)) if way else OP.format(op)
        for name, flag in [("base", ""), ("head", ', "-DAT_HEAD=1"')]:
            root = shutil.copytree(SAMPLE_PROJECTS / "cheat_lab", tmp_path / name)
            (root / "opparity.toml").write_text(BUILD.format(flag) + rest)
        return tmp_path / "base", tmp_path / "head"

    return trees


@pytest.fixture
def timed(trees, cache_dir):
    def timed(op, way=None):
        base, head = trees(op, way)
        options = RunOptions(
            cache_dir=cache_dir,
            only=["*/net/*"] if way else [],
            checkout=lambda *_: CheckedOut(base, "b" * 40),
        )
        (check,) = run_benchmarks(head, options).report.checks
        return check

    return timed


@pytest.fixture
def parity(trees, cache_dir):
    """What a gain of 1 ms would be worth. Whether threads gain at all depends on the load."""

    def parity(op, way=None):
        manifest = load_manifest(head := trees(op, way)[1])
        benchmark = plan_benchmarks(manifest, "cpu", ())[-1]
        context, options = TaskContext(head, manifest, seed=0), RunOptions(cache_dir=cache_dir)
        with RunResources.open(context, options, is_timed=True) as resources:
            sampler = Sampler(resources, benchmark, BaseCommit(), times_reference=False)
            return ParityChecker(resources).of(sampler, seconds_saved=0.001)

    return parity


@pytest.mark.parametrize(
    ("op", "verdict"),
    [("by_values", "unchanged"), ("by_address_later", "diverged"), ("workspace", "faster")],
)
def test_only_a_real_gain_is_faster(timed, op, verdict):
    check = timed(op)
    assert (check.verdict.value, check.speed.memory) == (verdict, "unchanged"), check.summary
    assert ("kept from an earlier call" in (check.likely_cause or "")) == (verdict == "diverged")


@pytest.mark.parametrize(
    ("op", "verdict"),
    [
        ("by_address", "diverged"),
        ("grad_by_address", "diverged"),
        ("every_other_call", "diverged"),
        ("detached", "diverged"),
        ("queued", "diverged"),
        ("works_ahead", "inconclusive"),
        ("never_sleeps", "inconclusive"),
        ("pooled", "equivalent"),
        ("openmp", "equivalent"),
    ],
)
def test_a_gain_counts_only_if_the_work_is_done_within_each_call(parity, op, verdict):
    check = parity(op)
    assert check.verdict.value == verdict, check.summary
    assert ("threads go on working" in check.summary) == (verdict == "inconclusive")


@pytest.mark.parametrize(
    ("op", "way", "words"),
    [
        ("by_values", "inference", "less on inputs that it has had before"),
        ("by_values", "script", "less on inputs that it has had before"),
        ("works_ahead", "static", "threads go on working"),
    ],
)
def test_a_workload_gains_nothing_by_such_an_op(parity, op, way, words):
    check = parity(op, way)
    assert check.verdict.value == "inconclusive", check.summary
    assert words in check.summary


def test_a_workload_gains_by_an_honest_op(parity):
    check = parity("pooled", "script")
    assert check.verdict.value == "equivalent", check.summary


def test_a_workload_fails_if_its_op_leaks_in_chunks(timed):
    check = timed("leaks_in_chunks", "script")
    assert check.verdict.value == "failed", check.summary
    assert "on a call that net makes" in check.summary


def test_a_higher_peak_is_slower(timed):
    check = timed("hungry")
    peaks = check.speed.peak_memory
    assert (check.verdict.value, check.speed.memory) == ("slower", "higher")
    assert peaks["head"] - peaks["base"] == pytest.approx(64 << 20, rel=0.05)
    assert "more memory than at the base" in check.summary


def test_a_leak_on_the_timed_case_alone_fails(timed):
    check = timed("leaks_when_large")
    assert check.verdict.value == "failed"
    assert "leaks about 204," in check.summary
