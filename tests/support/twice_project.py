"""The files of a project whose one op doubles its input."""

TABLE = """
[ops.twice]
reference = "refs:twice"
cases = "refs:cases"
static = false
"""
REFS = """
import numpy as np
import paddle
from opparity import Workload

def twice(x):
    return x * 2

def cases(rng, dtype):
    yield "rows", {"x": rng.standard_normal((8, 4))}

def net(ops):
    return Workload(
        model=paddle.nn.Linear(3, 1),
        loss=lambda output, label: (ops.twice(output) - label).square().mean(),
        optimizer=lambda parameters: paddle.optimizer.SGD(0.1, parameters=parameters),
        data=[(row[:3], row[3:]) for row in np.random.rand(16, 4).astype("float32")],
    )
"""
KERNEL = """
#include "paddle/extension.h"
std::vector<paddle::Tensor> Twice(const paddle::Tensor& x) {
  auto out = paddle::empty_like(x);
  for (int64_t i = 0; i < x.numel(); ++i) out.data<float>()[i] = x.data<float>()[i] * FACTOR;
  return {out};
}
PD_BUILD_OP(twice).Inputs({"X"}).Outputs({"Out"}).SetKernelFn(PD_KERNEL(Twice));
"""
