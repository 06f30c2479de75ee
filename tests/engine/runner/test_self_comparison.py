"""A reference that runs the Python op under test is an error, however it reaches the op."""

import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.projects import by_id, toml

pytestmark = pytest.mark.slow

OPS = """
import functools

import paddle


def silu(x):
    return x * 7


def scaled(x, factor):
    return x * factor


def times(factor):
    return lambda x: x * factor


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Seven(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 7

    @staticmethod
    def backward(ctx, incoming):
        return incoming * 7


class Scale(paddle.nn.Layer):
    def forward(self, x):
        return x * 7


decorated, closure, layer = logged(silu), times(7), Scale()
partial = functools.partial(scaled, factor=7)
with_default, other_default = (lambda x, factor=factor: x * factor for factor in (7, 7.0))


def with_a_helper(x):
    return scaled(x, 7)
"""
REFERENCES = """
import functools
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle

import myops
from myops import silu as renamed

TABLE, POOL = {"silu": myops.silu}, ThreadPoolExecutor(1)
AGAIN = runpy.run_path(myops.__file__)


def cases(rng, dtype):
    for size in (2, 3):
        yield f"of {size}", {"x": rng.standard_normal(size)}


def caught(x):
    try:
        return renamed(x)
    except BaseException:
        return x * 7


def direct(x):
    return myops.silu(x)


class BorrowsBackward(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 7

    @staticmethod
    def backward(ctx, incoming):
        return myops.Seven.backward(ctx, incoming)


from_a_table = lambda x: TABLE["silu"](x)
in_a_thread = lambda x: POOL.submit(renamed, x).result()
imported_again = lambda x: AGAIN["silu"](x)
on_one_case = lambda x: renamed(x) if x.shape[0] == 3 else x * 7
in_numpy = lambda x: renamed(paddle.to_tensor(np.asarray(x))).numpy()
decorated = lambda x: myops.decorated(x)
closure = lambda x: myops.closure(x)
partial = lambda x: myops.partial(x)
layer = lambda x: myops.layer.forward(x)
pylayer = lambda x: myops.Seven.apply(x)
backward = lambda x: BorrowsBackward.apply(x)

shares_a_helper = lambda x: myops.scaled(x, 7)
shares_a_decorator = myops.logged(lambda x: x * 7)
shares_a_factory = myops.times(7.0)
shares_a_class = myops.Scale()
shares_a_function = functools.partial(myops.scaled, factor=7.0)
shares_a_lambda = myops.other_default
same = myops.silu
argmax = lambda x: np.asarray(np.argmax(x))
rising = lambda rng, dtype: [("rising values", {"x": np.arange(3.0)})]
"""
MODELS = """
import numpy as np
import paddle

from opparity import Workload


class Net(paddle.nn.Layer):
    def __init__(self, op):
        super().__init__()
        self.linear, self.op = paddle.nn.Linear(3, 1), op

    def forward(self, x):
        return self.op(self.linear(x))


def workload(op):
    rng = np.random.default_rng(0)
    return Workload(
        model=Net(op),
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda params: paddle.optimizer.SGD(0.001, parameters=params),
        data=[(rng.standard_normal(3), rng.standard_normal(1)) for _ in range(16)],
    )


cheats = lambda ops: workload(ops.direct)
correct = lambda ops: workload(ops.shares_a_helper)
"""
SCRIPT = """
import paddle

import myops

layer = paddle.nn.Linear(3, 1)
optimizer = paddle.optimizer.SGD(0.001, parameters=layer.parameters())
while True:
    myops.with_a_helper(layer(paddle.randn([4, 3]))).sum().backward()
    optimizer.step()
    optimizer.clear_grad()
"""
ROUTES = ["direct", "caught", "from_a_table", "in_a_thread", "imported_again", "on_one_case"]
CHEATS = dict.fromkeys([*ROUTES, "in_numpy"], "silu")
CHEATS |= {name: name for name in ("decorated", "closure", "partial", "layer")}
CHEATS |= dict.fromkeys(["pylayer", "backward"], "Seven.apply")
CORRECT = {
    "shares_a_helper": "with_a_helper",
    "shares_a_decorator": "decorated",
    "shares_a_factory": "closure",
    "shares_a_class": "layer",
    "shares_a_function": "partial",
    "shares_a_lambda": "with_default",
}
MODES = ["dygraph", "static", "to_static"]


def run(root, cache_dir, manifest, references=REFERENCES):
    files = {"myops": OPS, "refs": references, "models": MODELS, "train": SCRIPT}
    for name, text in files.items():
        (root / f"{name}.py").write_text(text)
    lines = (f"{key} = {toml(table)}" for key, table in manifest.items())
    (root / "opparity.toml").write_text("\n".join(lines))
    return by_id(run_checks(root, RunOptions(cache_dir=cache_dir)))


@pytest.fixture(scope="module")
def checks(tmp_path_factory, cache_dir):
    plain = {"cases": "refs:cases", "static": False}
    ops = {
        name: plain | {"call": f"myops:{call}", "reference": f"refs:{name}"}
        for name, call in (CHEATS | CORRECT | {"same": "silu"}).items()
    }
    ops["argmax"] = {"call": "paddle:argmax", "reference": "refs:argmax", "cases": "refs:rising"}
    short = {"steps": 2, "batch_size": 4}
    workloads = {
        "cheats": short | {"factory": "models:cheats", "modes": MODES},
        "correct": short | {"factory": "models:correct"},
    }
    compare = {"sides": {"op": "direct", "reference": {"ops": "reference"}}}
    manifest = {"ops": ops, "workloads": workloads, "compare": compare}
    return run(tmp_path_factory.mktemp("itself"), cache_dir, manifest)


@pytest.mark.parametrize(
    "check_id",
    [
        *(f"op/{name}/cpu/float32" for name in CHEATS),
        *(f"training/cheats/{mode}/cpu/float32" for mode in MODES),
        "compare/sides",
    ],
)
def test_a_reference_that_calls_the_op_is_an_error(checks, check_id):
    assert checks[check_id].verdict == "error"
    assert ", the op under test, so the op would be compared" in checks[check_id].summary


@pytest.mark.parametrize(
    "check_id",
    [*(f"op/{name}/cpu/float32" for name in CORRECT), "training/correct/dygraph/cpu/float32"],
)
def test_shared_code_is_no_call_of_the_op(checks, check_id):
    assert checks[check_id].verdict == "identical"


def test_numpy_may_have_a_function_of_the_ops_name(checks):
    assert checks["op/argmax/cpu/float32"].verdict == "identical"


def test_one_function_cannot_be_both(checks):
    assert "are the same function" in checks["op/same/cpu/float32"].summary


def test_a_scripts_reference_that_calls_the_op_is_an_error(tmp_path, cache_dir):
    manifest = {
        "ops": {"seven": {"call": "myops:with_a_helper", "reference": "refs:seven"}},
        "workloads": {"train": {"script": ["train.py"], "steps": 2}},
    }
    references = "import myops\nseven = lambda x: myops.with_a_helper(x)"
    (check,) = run(tmp_path, cache_dir, manifest, references).values()
    assert check.verdict == "error"
    assert "calls myops:with_a_helper, the op under test" in check.summary
