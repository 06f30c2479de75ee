"""An ordinary training, on one rank or several, that can be killed and resumed."""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
import paddle
from library import ops

import wrappers

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--checkpoint", type=Path, help="Saved after step 9, and loaded if it exists.")
parser.add_argument("--kill-at", type=int)
parser.add_argument("--fault-at", type=int, help="On the last rank.")
parser.add_argument("--odd-shape-at", type=int)
parser.add_argument("--style", choices=["loop", "fit", "to_static"], default="loop")
options = parser.parse_args()


class Block(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(8, 8)

    def forward(self, x):
        h = ops.wave(self.fc(x))
        return (wrappers.Product.apply(h, h) if options.style == "to_static" else h) + x


def batch(step):
    rng = np.random.default_rng([step, rank])
    x = rng.standard_normal((37 if step == options.odd_shape_at else 4, 8), "float32")
    return x, x.sum(1, keepdims=True)


rank, ranks = paddle.distributed.get_rank(), paddle.distributed.get_world_size()
paddle.seed(0)
model = network = paddle.nn.Sequential(Block(), Block(), paddle.nn.Linear(8, 1))
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
if ranks > 1:
    paddle.distributed.init_parallel_env()
    model = paddle.DataParallel(model)
first = 0
if options.checkpoint and options.checkpoint.exists():
    first = 10
    network.set_state_dict(paddle.load(str(options.checkpoint)))
if options.style == "to_static":
    # Otherwise so small a graph would be left in dygraph.
    os.environ["MIN_GRAPH_SIZE"] = "0"
    model = paddle.jit.to_static(model)
if options.style == "fit":
    fitted = paddle.Model(model)
    fitted.prepare(optimizer, paddle.nn.MSELoss())
    fitted.fit([batch(step) for step in range(options.steps)], verbose=0)
for step in range(first, 0 if options.style == "fit" else options.steps):
    if step == options.fault_at and rank == ranks - 1:
        os.environ["FAULT"] = "1"
    if step == options.kill_at:
        os.killpg(0, signal.SIGKILL)
    x, y = map(paddle.to_tensor, batch(step))
    (model(x) - y).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    if step == 9 and options.checkpoint:
        paddle.save(network.state_dict(), str(options.checkpoint))
