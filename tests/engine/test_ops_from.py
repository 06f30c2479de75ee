"""One commit's ops, judged by another commit's references, cases and workloads."""

import pytest

from opparity.options import CheckedOut, RunOptions
from opparity.run import run_checks

pytestmark = pytest.mark.slow

OP = """
[ops.scale]
call = "op:scale"
reference = "refs:scale"
cases = "cases:cases"
"""
CASES = """
def cases(rng, dtype):
    yield "rows", {"x": rng.standard_normal((8, 4))}
"""
MODELS = """
import numpy as np, opparity, paddle

class Net(paddle.nn.Layer):
    def __init__(self, op):
        super().__init__()
        self.op, self.linear = op, paddle.nn.Linear(4, 1)
    def forward(self, x):
        return self.op(x=self.linear(x))

def workload(op):
    net, rows = Net(op), np.random.default_rng(0).standard_normal((64, 5)).astype("float32")
    return opparity.Workload(
        model=net,
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=[(row[:4], row[4:]) for row in rows],
    )

def net(ops):
    return workload(ops.scale)
"""
SCRIPT = """
import argparse, paddle
parser = argparse.ArgumentParser()
parser.add_argument("rows", type=int)
rows = parser.parse_args().rows
{op}
linear = paddle.nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(0.01, parameters=linear.parameters())
while True:
    scale(linear(paddle.randn([rows, 4]))).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
"""
TRAINED = '[ops.scale]\ncall = "op:scale"\nreference = "refs:scale"\n[workloads.net]\nsteps = 4\n'


def scaling(factor, before=""):
    return f"{before}\ndef scale(x):\n    return x * {factor}\n"


def both(factor, before=""):
    return {"op.py": scaling(factor, before), "refs.py": scaling(factor, before)}


PYLAYER = """
import json, paddle
class Scale(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2
    @staticmethod
    def backward(ctx, dy):
        return dy * json.load(open("factor.json"))
def scale(x):
    return Scale.apply(x)
"""
# In each, the op and its reference both change when FACTOR does.
SHARING = {
    "nothing": both("FACTOR"),
    "a file": {
        "opparity.toml": OP.replace("refs:scale", "op:plain"),
        "op.py": scaling("K", "K = FACTOR\ndef plain(x):\n    return K * x"),
    },
    "a helper": both("K", "from lib.numbers import K") | {"lib/numbers.py": "K = FACTOR"},
    "a late import": both("importlib.import_module('k').K", "import importlib")
    | {"k.py": "K = FACTOR"},
    "a relative path": both("k.K", "import sys\nsys.path.insert(0, 'lib')\nimport k")
    | {"lib/k.py": "K = FACTOR"},
    "a table": both("json.load(open('factor.json'))", "import json") | {"factor.json": "FACTOR"},
    "a table for gradients": {"op.py": PYLAYER, "refs.py": PYLAYER, "factor.json": "FACTOR"},
    "a variable": both("float(os.environ['K'])", "import os, k")
    | {"k.py": "import os\nos.environ.setdefault('K', 'FACTOR')"},
}


@pytest.fixture
def judge(tmp_path_factory, cache_dir):
    """Gives the verdicts of the head's ops. The head's files go on top of the base's."""

    def tree(files, factor):
        root = tmp_path_factory.mktemp("tree")
        for name, text in ({"opparity.toml": OP, "cases.py": CASES} | files).items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text.replace("FACTOR", str(factor)))
        return root

    def judge(base, head=None, factor=2):
        ops = CheckedOut(tree(base | (head or {}), factor), "head")
        report = run_checks(
            tree(base, 2), RunOptions(cache_dir=cache_dir, checkout=lambda *_: ops, ops_from="head")
        ).report
        print(report.summary, *(check.summary for check in report.checks), sep="\n")
        return {check.verdict.value for check in report.checks}

    return judge


@pytest.mark.parametrize("files", SHARING.values(), ids=SHARING)
def test_the_op_is_the_heads_and_the_reference_the_bases_whatever_they_share(judge, files):
    assert judge(files) == {"identical"}
    assert judge(files, factor=3) == {"diverged"}


def test_a_new_file_shadows_an_installed_module_for_the_op_alone(judge):
    base = both("importlib.import_module('this').c", "import importlib")
    assert judge(base, {"this.py": "c = 3"}) == {"diverged"}


def test_the_heads_manifest_says_where_its_op_is(judge):
    manifest = 'pythonpath = ["src"]\n' + OP.replace("op:scale", "moved:scale")
    moved = {"opparity.toml": manifest, "src/moved.py": scaling("FACTOR")}
    assert judge(both(2), moved | {"op.py": "raise ImportError"}) == {"identical"}
    assert judge(both(2), moved, factor=3) == {"diverged"}


@pytest.mark.parametrize(
    "mode",
    ["to_static", *(pytest.param(m, marks=pytest.mark.long) for m in ("static", "fleet"))],
)
def test_the_bases_workload_trains_with_the_heads_op(judge, mode):
    manifest = f'{TRAINED}factory = "models:net"\nmodes = ["dygraph", "{mode}"]'
    base = both("FACTOR") | {"opparity.toml": manifest, "models.py": MODELS}
    assert judge(base, {"models.py": "raise ImportError"}) == {"identical"}
    assert judge(base, factor=3) == {"diverged"}


@pytest.mark.long
def test_a_traced_op_keeps_its_branches_and_its_backward(judge):
    manifest = f'{TRAINED}factory = "models:net"\nmodes = ["to_static"]'
    branching = "def scale(x):\n    if x.sum() > 0:\n        return x * 2\n    return x + x\n"
    base = both(2) | {"opparity.toml": manifest, "models.py": MODELS, "factor.json": "2"}
    assert judge(base, {"op.py": branching}) == {"identical"}
    assert judge(base, {"op.py": PYLAYER}) == {"identical"}


@pytest.mark.parametrize(
    ("call", "op"),
    [("op", "from op import scale"), ("train", scaling("FACTOR"))],
    ids=["op", "own"],
)
def test_the_bases_script_trains_with_the_heads_op(judge, call, op):
    manifest = TRAINED.replace("op:scale", f"{call}:scale") + 'script = ["train.py", "8"]'
    base = both("FACTOR") | {"opparity.toml": manifest, "train.py": SCRIPT.format(op=op)}
    assert judge(base) == {"identical"}
    assert judge(base, factor=3) == {"diverged"}


def test_a_factory_that_only_the_candidate_has_is_the_heads(judge):
    manifest = (
        '[workloads.net]\nfactory = "models:plain"\nmodes = []\nsteps = 4\n'
        '[compare.fused]\nworkload = "net"\ncandidate.factory = "models:fused"\n'
    )
    factories = "def plain(ops):\n    return workload(lambda x: x * FACTOR)\nfused = plain\n"
    base = {"opparity.toml": manifest, "models.py": MODELS + factories}
    assert judge(base) == {"identical"}
    assert judge(base, factor=3) == {"diverged"}


KERNEL = """
#include "paddle/extension.h"
std::vector<paddle::Tensor> Scale(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = x.data<float>()[i] * GAIN;
  return {out};
}
PD_BUILD_OP(gain).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Scale));
"""
LOADING = """
from paddle.utils.cpp_extension import load
library = load("library", ["scale.cc"], extra_cxx_cflags=["-DGAIN=FACTOR"])
def scale(x):
    return library.gain(x)
def plain(x):
    return x * FACTOR
"""


@pytest.mark.long
@pytest.mark.parametrize("built_by", ["manifest", "load"])
def test_a_compiled_op_is_built_as_the_head_says(judge, built_by):
    if built_by == "load":
        files = {"opparity.toml": OP.replace("refs:scale", "op:plain"), "op.py": LOADING}
    else:
        build = 'build = { sources = ["scale.cc"], cxx_flags = ["-DGAIN=FACTOR"] }'
        op = OP.replace('ops.scale]\ncall = "op:scale"', "ops.gain]")
        files = both("FACTOR") | {"opparity.toml": build + op}
    files["opparity.toml"] += 'no_grad = ["x"]\n'
    assert judge(files | {"scale.cc": KERNEL}) == {"identical"}
    assert judge(files | {"scale.cc": KERNEL}, factor=3) == {"diverged"}
