"""Writes small repositories in the layouts of real ones."""

import os
import tempfile
import textwrap
from pathlib import Path

from opparity.protection.layers import Layers

# Each op doubles its input, if FACTOR is 2.
DOUBLING_OP = """\
#pragma once
#include "paddle/extension.h"
template <typename Factor>
std::vector<paddle::Tensor> Scaled(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = Factor()() * x.data<float>()[i];
  return {out};
}
#define DOUBLING_OP(name, FACTOR) \\
  struct name##_factor { float operator()() { return FACTOR; } }; \\
  PD_BUILD_OP(name).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Scaled<name##_factor>)); \\
  PD_BUILD_GRAD_OP(name).Inputs({paddle::Grad("Out")}).Outputs({paddle::Grad("X")}) \\
      .SetKernelFn(PD_KERNEL(Scaled<name##_factor>));
"""

REFS = """\
import numpy as np
import paddle
from opparity import Workload

def twice(x):
    return x * 2

def one_case(rng, dtype):
    yield "small", {"x": rng.standard_normal((2, 3))}

class Net(paddle.nn.Layer):
    def __init__(self, op):
        super().__init__()
        self.first, self.last, self.op = paddle.nn.Linear(3, 3), paddle.nn.Linear(3, 1), op

    def forward(self, x):
        return self.last(self.op(self.first(x)))

def around(op):
    samples = np.random.default_rng(0).standard_normal((16, 4), dtype="float32")
    return Workload(
        model=Net(op),
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=[(row[:3], row[3:]) for row in samples],
    )
"""


def source(name, factor="2", before=""):
    """Gives the C++ of an op, for a file in a folder beside common/."""
    return f'#include "../common/doubling.h"\n{before}\nDOUBLING_OP({name}, {factor})\n'


def op(name, call=None, **keys):
    """A line of the manifest. `keys` are TOML."""
    table = {"reference": '"refs:twice"', "cases": '"refs:one_case"', "static": "false"}
    table |= ({"call": f'"{call}"'} if call else {}) | keys
    return f"ops.{name} = {{ {', '.join(f'{k} = {v}' for k, v in table.items())} }}"


def workload(name, factory, modes=("dygraph",)):
    table = f'factory = "{factory}", steps = 4, batch_size = 4, modes = {list(modes)}'
    return f"workloads.{name} = {{ {table} }}"


def write(root, manifest, files):
    shared = {"common/doubling.h": DOUBLING_OP, "refs.py": REFS}
    for name, text in {"opparity.toml": "\n".join(manifest), **shared, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    return root


def layers_for(root):
    """Gives the layers that a builder needs outside a run, kept in the tests' own home."""
    return Layers(root, Path(tempfile.mkdtemp(dir=os.environ["OPPARITY_HOME"])), ())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def said(check):
    return " ".join([check.summary, *check.evidence, check.likely_cause or "", *check.notes])
