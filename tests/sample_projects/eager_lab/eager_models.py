"""Workloads. `on_NAME` trains the plain network with the op NAME."""

import dataclasses

import numpy as np
import paddle
import paddle.nn.functional as F

from opparity import Workload

WIDTH = 12


class Block(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.linear = paddle.nn.Linear(WIDTH, WIDTH)
        self.activation = activation

    def forward(self, x):
        return self.activation(self.linear(x))


class Net(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.blocks = paddle.nn.Sequential(Block(activation), Block(activation))
        self.head = paddle.nn.Linear(WIDTH, 4)

    def forward(self, x):
        return self.head(self.blocks(x))


def workload(activation, **changes):
    inputs, labels = np.random.standard_normal((128, WIDTH)), np.random.randint(4, size=(128, 1))
    plain = Workload(
        model=Net(activation),
        loss=F.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.1, parameters=parameters),
        data=list(zip(inputs, labels, strict=True)),
    )
    return dataclasses.replace(plain, **changes)


def __getattr__(name):
    if not name.startswith("on_"):
        raise AttributeError(name)
    return lambda ops: workload(getattr(ops, name.removeprefix("on_")))


class Tagger(paddle.nn.Layer):
    """Takes its batch by keyword, and returns its loss among other things."""

    def __init__(self, activation, sparse):
        super().__init__()
        self.embedding = paddle.nn.Embedding(20, WIDTH, sparse=sparse)
        self.net = Net(activation)

    def forward(self, tokens, mask, labels):
        logits = self.net((self.embedding(tokens) * mask.unsqueeze(-1)).sum(axis=1))
        return {"logits": logits, "loss": F.cross_entropy(logits, labels)}


def padded(samples, length=None):
    length = length or max(len(each["tokens"]) for each in samples)
    tokens = np.array([np.pad(s["tokens"], (0, length - len(s["tokens"]))) for s in samples])
    labels = np.array([[each["label"]] for each in samples])
    return {"tokens": tokens, "mask": (tokens > 0).astype("float32"), "labels": labels}


def scheduled(parameters, gamma=0.5):
    rate = paddle.optimizer.lr.ExponentialDecay(0.2, gamma)
    clip = paddle.nn.ClipGradByGlobalNorm(0.1)
    return paddle.optimizer.Momentum(rate, parameters=parameters, grad_clip=clip)


def tagger(ops, sparse=False):
    """The batches of its first steps differ in length."""
    lengths = [np.random.randint(1, 4 + number // 32) for number in range(128)]
    data = [{"tokens": np.random.randint(1, 20, n), "label": np.random.randint(4)} for n in lengths]
    model = Tagger(ops.eager_relu, sparse)
    return Workload(model=model, optimizer=scheduled, data=data, collate=padded)


def tagger_with_slow_decay(ops):
    return dataclasses.replace(tagger(ops), optimizer=lambda p: scheduled(p, gamma=0.999))


def sparse_tagger(ops):
    return dataclasses.replace(
        tagger(ops, sparse=True), optimizer=lambda p: paddle.optimizer.SGD(0.1, parameters=p)
    )


def dense_tagger(ops):
    return dataclasses.replace(sparse_tagger(ops), model=Tagger(ops.eager_relu, sparse=False))


class OwnOptimizer:
    def __init__(self, parameters, update):
        self.parameters, self.update = parameters, update

    @paddle.no_grad()
    def step(self):
        for parameter in self.parameters:
            parameter.set_value(self.update(parameter, parameter.grad))

    def clear_grad(self):
        for parameter in self.parameters:
            parameter.clear_grad()


def own_optimizer(ops):
    return workload(F.relu, optimizer=lambda p: OwnOptimizer(p, ops.sgd_in_halves))


def dropping(activation):
    model = Net(activation)
    model.head = paddle.nn.Sequential(paddle.nn.Dropout(0.2), model.head)
    return workload(None, model=model)


def with_dropout(ops):
    return dropping(ops.eager_gelu)


def with_sharded_dropout(ops):
    return dropping(ops.eager_relu)


class Centred(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.activation = activation

    def forward(self, x):
        out = self.activation(x)
        return out - 0.5 * out.sum(axis=0) / out.shape[0]


def counts_rows(ops):
    return workload(Centred(ops.one_row_shape))


class Branching(Net):
    def forward(self, x):
        if x.mean() > 0:  # noqa: SIM108
            x = self.blocks[0](x)
        else:
            x = self.blocks[0](-x)
        return self.head(self.blocks[1](x))


def branching(ops):
    return workload(None, model=Branching(ops.eager_relu))


def with_spare_layer(ops):
    plain = workload(ops.eager_relu)
    plain.model.spare = paddle.nn.Tanh()
    return plain


def falls_back(ops):
    paddle.jit.enable_to_static(False)
    return workload(ops.eager_relu)


class Looping(Net):
    def forward(self, x):
        rounds, looped = paddle.zeros([], "int64"), x
        while rounds < 2:
            looped, rounds = self.blocks(looped), rounds + 1
        return self.head(looped)


def looping(ops):
    return workload(None, model=Looping(lambda x: ops.eager_relu(x) + ops.wrapped_steep(x)))


def with_many_losses(ops):
    return workload(ops.eager_relu, loss=lambda out, y: F.cross_entropy(out, y, reduction="none"))
