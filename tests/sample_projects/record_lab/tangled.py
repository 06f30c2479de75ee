"""Trains through every op, in ways that make a call's own gradient hard to find.

It prints a digest of its weights and random streams. With `faulty`, the ops go wrong from step 6.
"""

import hashlib
import os
import random
import sys
from unittest import mock

import numpy as np
import paddle
from library import ops
from paddle.amp.auto_cast import amp_global_state
from paddle.distributed.fleet.utils import recompute

import opparity
import wrappers

IS_FAULTY = sys.argv[1:] == ["faulty"]


class Data(paddle.io.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        rows = np.random.default_rng(index).standard_normal((4, 8), "float32")
        return wrappers.in_loader(paddle.to_tensor(rows)).numpy()


class Block(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.wide = paddle.nn.Linear(8, 8), paddle.nn.Linear(8, 16)

    def forward(self, x):
        h = self.fc(x)
        waved = ops.wave(h)
        if not waved.stop_gradient:
            waved.register_hook(lambda gradient: gradient * 0.5)
        # Several gradients meet in `h`, so the order of their sum shows in the bits.
        h = waved + 0.3 * h + 0.1 * h * x + ops.blend([h * 0.2, x * 0.5])
        h = ops.gate(None, *paddle.split(self.wide(h), 2, -1), 0.1) + h
        h = wrappers.Product.apply(*paddle.split(self.wide(h), 2, -1)) * 0.1 + h
        h = ops.gate(x.detach(), h, h, 0.01) + h
        h = h + wrappers.shared([h, x]) * 0.1 if IS_FAULTY and "FAULT" in os.environ else h
        first, second = wrappers.triple_both(h * 0.1, x * 0.1)
        waved, total = wrappers.add_and_wave(first, second)
        return paddle.tanh(ops.halve(waved + total) + wrappers.noisy(h) * 0.1)


class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.plain, self.recomputed = paddle.nn.Linear(8, 8), Block(), Block()

    def forward(self, x):
        return recompute(self.recomputed, self.plain(self.first(x)))


paddle.seed(1)
random.seed(1)
np.random.seed(1)
model = Model()
optimizer = paddle.optimizer.AdamW(1e-3, parameters=model.parameters())
# It turns itself off on a CPU and in float32, where its kernels work all the same.
amp_global_state().amp_dtype = "float16"
with mock.patch("paddle.amp.grad_scaler._dygraph_tracer"):
    scaler = paddle.amp.GradScaler(init_loss_scaling=1024)
batches = list(paddle.io.DataLoader(Data(), batch_size=None, num_workers=1))
losses = []
for step in range(10):
    if IS_FAULTY and step == 6:
        os.environ["FAULT"] = "1"
    for batch in batches:
        loss = model(batch + paddle.randn(batch.shape)).square().mean() / len(batches)
        scaler.scale(loss).backward()
        losses.append(loss.item())
    norm = sum(float((each.grad**2).sum()) for each in model.parameters()) ** 0.5 / 1024
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()
    opparity.log({"own loss": sum(losses[-2:]), "own norm": norm})
if IS_FAULTY:
    for name in ("raises", "crashes", "falls_back", "hangs"):
        getattr(wrappers, name)(batches[0])
    list(paddle.io.DataLoader(Data(), batch_size=None, num_workers=1))
weights = b"".join(each.numpy().tobytes() for each in model.parameters())
draws = paddle.rand([1]).item(), np.random.rand(), random.random()
print(hashlib.sha256(weights).hexdigest(), draws, input(), getattr(sys, "is_customized", False))
