"""Calls the op once, exports the model, and loads it: to train it, or only to try it."""

import sys

import paddle
from library import ops


class Model(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = paddle.nn.Linear(8, 8)

    def forward(self, x):
        return ops.wave(self.fc(x))


path, use = sys.argv[1:]
model, x = Model(), paddle.randn([4, 8])
model(x).sum().backward()
paddle.jit.save(model, path, [paddle.static.InputSpec([None, 8])])
loaded = paddle.jit.load(path)
if use == "train":
    loaded.train()
loaded(x)
