"""Paddle's misleading failures, in plain words and with the fix."""

import os
import subprocess
import sys

import pytest

from opparity.checks.crash_log import hint
from opparity.options import RunOptions
from opparity.report.models import Verdict
from opparity.run import run_checks
from tests.support.projects import by_id
from tests.support.repositories import op, said, source, workload, write

BAD_PROGRAM = """\
import numpy as np, paddle
from opparity.runner.backend.compat import describe_exception
paddle.enable_static()
out = paddle.static.data("x", [-1]).reshape([2, 2])
try:
    paddle.static.Executor(paddle.CPUPlace()).run(feed={"x": np.ones(3, "f")}, fetch_list=[out])
except ValueError as error:
    assert "In user code" in str(error)
    print(describe_exception(error))
"""


@pytest.mark.slow
def test_the_stack_that_built_a_program_does_not_crowd_out_its_error():
    environment = os.environ | {"FLAGS_enable_pir_api": "0"}
    text = subprocess.check_output([sys.executable, "-c", BAD_PROGRAM], env=environment, text=True)
    assert text.splitlines()[-1].startswith("ValueError: InvalidArgumentError: The 'shape'")


KERNELS = """\
#include "../common/doubling.h"
using Tensors = std::vector<paddle::Tensor>;
float Impatiently() {
  static int calls = 0;
  PD_CHECK(++calls < 4, "that is one call too many");
  return 2;
}
Tensors Sum(const paddle::Tensor& x, const paddle::Tensor& y) { return {x + y}; }
Tensors Twice(const paddle::Tensor& x) { return {x + x}; }
PD_BUILD_OP(uninferred).Inputs({"X", "Y"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Sum));
PD_BUILD_OP(overloaded).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Twice));
PD_BUILD_GRAD_OP(overloaded).Inputs({paddle::Grad("Out")}).Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(Twice));
PD_BUILD_OP(frozen).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Twice));
Tensors Forward(const paddle::Tensor& x) {
  return {x * Impatiently()};
}
Tensors Backward(const paddle::Tensor& x, const paddle::Tensor& gradient) { return {gradient}; }
PD_BUILD_OP(impatient).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Forward));
PD_BUILD_GRAD_OP(impatient).Inputs({"X", paddle::Grad("Out")}).Outputs({paddle::Grad("X")})
    .SetKernelFn(PD_KERNEL(Backward));
"""
MODELS = """\
    from refs import around
    def impatient(ops): return around(ops.impatient)
    def overloaded(ops): return around(ops.overloaded)
    def untrainable(ops): return around(ops.frozen)
    def add(x, y): return x + y
    def pair(rng, dtype): yield "small", {"x": rng.random(3), "y": rng.random(3)}
"""


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    keys = {"reference": '"models:add"', "cases": '"models:pair"', "no_grad": '["x", "y"]'}
    manifest = [
        'build.sources = ["csrc/kernels.cc"]',
        op("uninferred", static="true", **keys),
        *(f'ops.{name}.reference = "refs:twice"' for name in ("impatient", "overloaded", "frozen")),
        workload("impatient", "models:impatient", ["static", "to_static"]),
        workload("overloaded", "models:overloaded", ["static"]),
        workload("untrainable", "models:untrainable", ["to_static"]),
    ]
    files = {"csrc/kernels.cc": KERNELS, "models.py": MODELS}
    root = write(tmp_path_factory.mktemp("errors"), manifest, files)
    return by_id(run_checks(root, RunOptions(cache_dir=cache_dir)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("op/uninferred", "Add them with .SetInferShapeFn and .SetInferDtypeFn"),
        ("training/impatient/static", "step 3: that is one call too many [csrc/kernels.cc:5]"),
        ("training/impatient/to_static", "impatient raised in the forward pass of step 3: that is"),
        ("training/untrainable/to_static", "frozen has no grad op, and a model trains"),
    ],
)
def test_a_failure_in_a_graph_mode_is_explained(checks, check, words):
    found = checks[f"{check}/cpu/float32"]
    assert found.verdict == Verdict.FAILED
    assert words in said(found)
    assert "site-packages" not in found.summary


@pytest.mark.slow
def test_a_kernel_may_use_tensor_operators_in_static_mode(checks):
    check = checks["training/overloaded/static/cpu/float32"]
    assert check.verdict == Verdict.IDENTICAL, said(check)


def load_failure(root, cache_dir, build, files):
    write(root, [*build, op("doubled")], files)
    first, check = run_checks(root, RunOptions(cache_dir=cache_dir)).report.checks
    assert (first.kind, first.verdict, check.verdict) == ("build", Verdict.FAILED, Verdict.FAILED)
    return said(first)


@pytest.mark.slow
def test_unresolved_symbols_are_found_before_any_call(tmp_path, cache_dir):
    unused = """
        int in_no_source(float), in_the_cuda_file();
        extern "C" int cudaFree(void*);
        paddle::Tensor Old() {
          in_no_source(in_the_cuda_file() + cudaFree(nullptr));
          return paddle::Tensor(paddle::CPUPlace(), std::vector<int64_t>{1});
        }
    """
    files = {"csrc/a.cc": source("doubled", before=unused), "csrc/a.cu": "int in_the_cuda_file();"}
    text = load_failure(tmp_path, cache_dir, ['build.sources = ["csrc/a.cc"]'], files)
    assert (
        ": paddle::Tensor::Tensor(phi::Place const&, std::vector<long> const&), "
        "in_no_source(float). Paddle no longer defines that constructor: use paddle::empty"
    ) in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (['build.sources = ["*/a.cc"]'], "doubled is registered twice"),
        pytest.param(
            ['build.sources = ["one/a.cc"]', 'build.libraries.b = { sources = ["two/a.cc"] }'],
            "Two libraries register the op doubled",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_duplicate_op_name_is_named(tmp_path, cache_dir, build, words):
    files = dict.fromkeys(["one/a.cc", "two/a.cc"], source("doubled"))
    assert words in load_failure(tmp_path, cache_dir, build, files)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (
            "symbol lookup error: ops.so: undefined symbol: _Z6launchPf",
            "uses launch(float*), which",
        ),
        ("(libblis.so.4: cannot open shared object file: No such", "cannot find libblis.so.4."),
    ],
)
def test_the_loaders_messages_are_explained(message, words):
    assert words in hint(message)
