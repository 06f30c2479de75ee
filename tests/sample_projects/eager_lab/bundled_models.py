"""Workloads of the bundled kernels that have a CUDA version."""

from pathlib import Path

import numpy as np
import paddle
from eager_models import WIDTH, Net, workload

PADDLE = int(paddle.__version__.partition(".")[0])


class Mixed(Net):
    def __init__(self, ops, norm):
        super().__init__(lambda x: ops.custom_gelu(x, True) + ops.custom_tanh(x))
        one = paddle.nn.initializer.Constant(1)
        self.scale = self.create_parameter([WIDTH], default_initializer=one)
        self.relu, self.norm = ops.custom_relu, norm

    def forward(self, x):
        x = self.blocks(x)
        return self.head(self.relu(self.norm(x, self.scale.astype(x.dtype), 1e-5)))


def mixed(ops):
    return workload(None, model=Mixed(ops, ops.custom_rms_norm))


def mixed_and_steep(ops):
    return workload(None, model=Mixed(ops, ops.steep_norm))


def steep_norm(x, w, eps):
    import bundled_ops

    out = bundled_ops.custom_rms_norm(x, w, eps)
    return out + 0.25 * (out - out.detach())


def steeper_on_paddle_3(ops):
    def activation(x):
        out = ops.custom_tanh(x)
        return out + 0.001 * (out - out.detach()) if PADDLE >= 3 else out

    return workload(activation)


def seeded_by_version(ops):
    paddle.seed(PADDLE)
    np.random.seed(PADDLE)
    return workload(ops.custom_tanh)


def needs_cuda_code(ops):
    mapped = {Path(line.split()[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    for library in (path for path in mapped if path.name == "bundled_ops.so"):
        if b"__cudaRegisterFunction" in library.read_bytes():
            return workload(ops.custom_relu)
    raise RuntimeError("no CUDA code is loaded")
