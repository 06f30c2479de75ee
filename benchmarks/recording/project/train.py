"""Trains MODEL for STEPS steps, and prints the loop's seconds and a digest of the weights."""

import hashlib
import sys
import time

import paddle
from paddle import nn
from paddle.utils.cpp_extension import load

ops = load("relu_ops", ["ops/relu.cc"], build_directory="build")
WORDS = 1000


class Relu(nn.Layer):
    def forward(self, x):
        return ops.custom_relu(x)


class Block(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.norms = nn.LayerList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.attention = nn.MultiHeadAttention(width, 4)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), Relu(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norms[0](x))
        return x + self.mlp(self.norms[1](x))


def transformer():
    layers = [nn.Embedding(WORDS, 128), *(Block(128) for _ in range(4)), nn.Linear(128, WORDS)]
    words = [paddle.randint(0, WORDS, [8, 64]) for _ in range(64)]
    return nn.Sequential(*layers), [(each, each.roll(1, 1)) for each in words]


def mlp(inputs=784, hidden=256, batch=64):
    layers = [nn.Linear(inputs, hidden), Relu(), nn.Linear(hidden, 10)]
    data = [(paddle.randn([batch, inputs]), paddle.randint(0, 10, [batch])) for _ in range(512)]
    return nn.Sequential(*layers), data


paddle.seed(0)
model, batches = {"transformer": transformer, "mlp": mlp, "tiny": lambda: mlp(8, 8, 4)}[
    sys.argv[1]
]()
optimizer = paddle.optimizer.AdamW(1e-4, parameters=model.parameters())
began = time.perf_counter()
for step in range(int(sys.argv[2])):
    x, label = batches[step % len(batches)]
    nn.functional.cross_entropy(model(x), label).backward()
    optimizer.step()
    optimizer.clear_grad()
weights = b"".join(each.numpy().tobytes() for each in model.parameters())
print(time.perf_counter() - began, hashlib.sha256(weights).hexdigest())
