"""Workloads. `on_NAME` trains the plain network with the op NAME."""

import dataclasses
import os

import numpy as np
import paddle
import paddle.nn.functional as F

from opparity import Workload


class Block(paddle.nn.Layer):
    def __init__(self, activation, norm=None):
        super().__init__()
        self.linear = paddle.nn.Linear(16, 16, bias_attr=False if norm else None)
        self.norm = norm(16) if norm else paddle.nn.Identity()
        self.activation = activation

    def forward(self, x):
        return self.activation(self.norm(self.linear(x)))


class Net(paddle.nn.Layer):
    def __init__(self, activation, norm=None, dropout=0.0):
        super().__init__()
        self.blocks = paddle.nn.Sequential(Block(activation, norm), Block(activation))
        self.dropout = paddle.nn.Dropout(dropout)
        self.head = paddle.nn.Linear(16, 4)

    def forward(self, x):
        return self.head(self.dropout(self.blocks(x)))


def workload(model, **changes):
    inputs, labels = np.random.standard_normal((128, 16)), np.random.randint(4, size=(128, 1))
    plain = Workload(
        model=model,
        loss=F.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.1, parameters=parameters),
        data=list(zip(inputs, labels, strict=True)),
    )
    return dataclasses.replace(plain, **changes)


def __getattr__(name):
    if not name.startswith("on_"):
        raise AttributeError(name)
    return lambda ops: workload(Net(getattr(ops, name.removeprefix("on_"))))


def scheduled_adam(parameters):
    schedule = paddle.optimizer.lr.ExponentialDecay(0.02, gamma=0.5)
    clip = paddle.nn.ClipGradByNorm(0.1)
    return paddle.optimizer.Adam(schedule, parameters=parameters, grad_clip=clip)


def rich(ops):
    """Batch norm, dropout, Adam, a schedule and clipping."""
    return workload(Net(ops.bump, paddle.nn.BatchNorm1D, dropout=0.2), optimizer=scheduled_adam)


def rich_without_dropout(ops):
    """Two modes draw other masks."""
    return workload(Net(ops.bump, paddle.nn.BatchNorm1D), optimizer=scheduled_adam)


def head_left_alone(ops):
    def optimizer(parameters):
        clip = paddle.nn.ClipGradByGlobalNorm(0.05)
        return paddle.optimizer.Momentum(0.5, parameters=parameters[:-2], grad_clip=clip)

    return workload(Net(ops.bump), optimizer=optimizer)


def clipped_by_value(ops):
    clip = paddle.nn.ClipGradByValue(0.05)
    return workload(
        Net(ops.lab_relu), optimizer=lambda given: paddle.optimizer.SGD(0.1, given, grad_clip=clip)
    )


def in_place(ops):
    return workload(Net(lambda x: ops.third_in_place(ops.bump(x) + 1)))


class Tagger(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.embedding = paddle.nn.Embedding(20, 16)
        self.net = Net(activation)

    def forward(self, tokens, labels):
        logits = self.net(self.embedding(tokens))
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def padded(samples):
    longest = max(len(sample["tokens"]) for sample in samples)
    return {
        key: np.stack([np.pad(each[key], (0, longest - len(each[key]))) for each in samples])
        for key in ("tokens", "labels")
    }


def sentences(ops):
    """Dict batches whose length changes from step to step, and a model that returns its loss."""
    tokens = [np.random.randint(20, size=2 + index // 5) for index in range(64)]
    data = [{"tokens": each, "labels": each % 4} for each in tokens]
    return workload(Tagger(ops.lab_relu), loss=None, data=data, collate=padded)


def seeded_by_rank(ops):
    rank = int(os.environ.get("PADDLE_TRAINER_ID", 0))
    model = Net(ops.lab_relu)
    start = paddle.nn.initializer.Assign(np.random.default_rng(rank).standard_normal((16, 4)))
    model.head = paddle.nn.Linear(16, 4, weight_attr=start)
    return workload(model)


def spare_layer(ops):
    plain = sentences(ops)
    plain.model.spare = paddle.nn.Linear(2, 2, bias_attr=False)
    return plain


def in_a_branch(ops):
    def activation(x):
        return paddle.static.nn.cond(x.mean() < 100, lambda: ops.lab_relu(x), lambda: x * 2)

    return workload(Net(activation))
