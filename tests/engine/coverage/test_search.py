"""Steering and the graph on real instrumented code, without Paddle."""

import ctypes
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from opparity.build import coverage as instrumented
from opparity.build.compiler import Compiler
from opparity.coverage.steering.search import Search
from opparity.coverage.steering.variants import Run, Space, Variant
from opparity.runner.backend import coverage
from opparity.runner.ops.coverage import OpCoverage
from opparity.spec.manifest import BuildSpec, SizeSpec

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("paths.cc")
AXES = ("n", "d", "k")
GENERATED = [(5, 13, 3), (10, 6, 5), (8, 8, 8), (1, 1, 1)]
GENERATED += [(n, 3, 2) for n in (2, 17, 64, 257, 4099, 70001)]
GENERATED += [(3, d, 2) for d in (4, 31, 32, 256, 1025, 70001)]
GENERATED += [(3, 2, k) for k in (4, 16, 65, 1025)]
HIDING = ["aligned_and_wide", "one_width", "many_wide_rows", "in_proportion", "by_width"]
HIDING += ["many_blocks", "exact_product", "by_a_helper", "by_flags", "nested", "by_mode"]
HIDING += ["by_value", "after_a_rare_arm", "with_several_cores"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coverage")
    compiler = Compiler(SOURCE.parent, BuildSpec(), folder, threading.Event(), False)
    command = [compiler.program, "-std=c++17", "-shared", "-fPIC", *instrumented.FLAGS, SOURCE]
    hooks, path = instrumented.hooks_object(compiler), folder / "paths.so"
    subprocess.run([*command, hooks, "-o", path], check=True)
    coverage.watch(path)
    return ctypes.CDLL(str(path))


class Checked:
    """One function of paths.cc after its generated and its steered cases."""

    def __init__(self, library, name, **bounds):
        self._function, self.coverage = getattr(library, name), OpCoverage(SOURCE.parent)
        self.probes = []
        variants = [Variant(number, AXES, sizes) for number, sizes in enumerate(GENERATED)]
        runs = [Run(variant, self._trace(variant)) for variant in variants]
        space = Space(
            bounds=dict.fromkeys(AXES, SizeSpec()) | bounds,
            shapes=[["n", "d"], ["d", "k"]],
            long_axes=frozenset("nd"),
            attrs={"mode": 2},
            float_inputs=("x",),
        )
        self.steered = Search(self.coverage.graph, space, runs, self).cases()
        self.coverage.reached.update(*(run.trace.reached for run in runs))
        self.before = self.coverage.lines()
        self.coverage.reached.update(*(run.trace.reached for run in self.steered))
        self.after = self.coverage.lines()

    def probe(self, variant):
        self.probes.append(variant)
        return self._trace(variant)

    def tells_apart(self, variant, name, other):
        return True

    def _trace(self, variant):
        x = np.random.default_rng(variant.case).standard_normal(64).astype(np.float32)
        if variant.planted:
            x[:32] = variant.planted.value * np.linspace(0.99, 1.01, 32)
        coverage.take()
        sizes, mode = map(ctypes.c_int64, variant.sizes), dict(variant.attrs).get("mode", 2)
        self._function(*sizes, mode, ctypes.c_void_p(x.ctypes.data))
        return self.coverage.traces([coverage.take()])[0]


def marked(comment):
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    return {number for number, text in lines if text.endswith(f"// {comment}")}


@pytest.mark.parametrize("name", HIDING)
def test_steering_reaches_a_hidden_path(library, name):
    checked = Checked(library, name)
    assert marked("hidden") & set(checked.before.missed["paths.cc"])
    assert (checked.after.missed, checked.after.partial) == ({}, {})
    assert len(checked.probes) < 80


@pytest.mark.parametrize("name", ["picks_its_threads", "sets_a_flag"])
def test_a_threshold_with_no_line_of_its_own_is_crossed(library, name):
    checked = Checked(library, name)
    assert max(run.variant.sizes[1] for run in checked.steered) > 600_000
    assert (checked.after.missed, checked.after.partial) == ({}, {})


def test_the_search_is_the_same_every_time(library):
    assert Checked(library, "nested").probes == Checked(library, "nested").probes


def test_sizes_stay_inside_the_manifests_bounds(library):
    checked = Checked(library, "by_width", d=SizeSpec(min=30, max=1000, multiple_of=4))
    widths = {variant.sizes[1] for variant in checked.probes}
    assert 40 in widths
    assert all(30 <= width <= 1000 and width % 4 == 0 for width in widths)
    assert len(marked("hidden") & set(checked.after.missed["paths.cc"])) == 2


def test_a_new_path_is_also_judged_at_uneven_sizes(library):
    sizes = [run.variant.sizes for run in Checked(library, "aligned_and_wide").steered]
    assert any(n % 64 == 0 and d > 256 and d % 2 for n, d, _ in sizes)


def test_errors_and_clean_up_are_neither_listed_nor_steered_to(library):
    checked = Checked(library, "plain")
    assert checked.after.ran
    assert (checked.after.missed, checked.after.partial, checked.probes) == ({}, {}, [])


def test_what_is_out_of_reach_is_listed_with_the_functions_that_it_calls(library):
    lines = Checked(library, "out_of_reach").after
    helper = min(marked("missed")) - 1
    assert set(lines.missed["paths.cc"]) - {helper} == marked("missed")
    assert set(lines.partial["paths.cc"]) == marked("partial")
