"""One small network, and variants of it that a side can name as its factory."""

import dataclasses
import itertools

import numpy as np
import paddle
import paddle.nn.functional as F

from opparity import Unavailable, Workload

WIDTH = 16
DRAWS_BEFORE = 0


class Net(paddle.nn.Layer):
    def __init__(self, activation, width):
        super().__init__()
        self.first = paddle.nn.Linear(8, width)
        self.head = paddle.nn.Linear(width, 4)
        self.activation = activation

    def forward(self, x):
        return self.head(self.activation(self.first(x)))


def workload(activation, width=WIDTH, **changes):
    paddle.rand([1 + DRAWS_BEFORE])
    np.random.random(DRAWS_BEFORE)
    inputs = np.random.standard_normal((256, 8))
    plain = Workload(
        model=Net(activation, width),
        loss=F.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.3, parameters=parameters),
        data=[(row, row[:4].argmax(keepdims=True)) for row in inputs],
    )
    return dataclasses.replace(plain, **changes)


def plain(ops, **changes):
    return workload(lambda x: 0.1 * ops.cube(F.tanh(x)) + F.gelu(x), **changes)


def __getattr__(name):
    if not name.startswith("on_"):
        raise AttributeError(name)
    return lambda ops: workload(getattr(ops, name.removeprefix("on_")))


def summed(ops):
    return plain(ops, loss=lambda out, y: F.cross_entropy(out, y, reduction="sum") / 16)


def convolving(ops):
    layers = [paddle.nn.Conv2D(1, 16, 3), paddle.nn.Tanh(), paddle.nn.Conv2D(16, 16, 3)]
    images = np.random.standard_normal((64, 1, 6, 6))
    return Workload(
        model=paddle.nn.Sequential(*layers, paddle.nn.Flatten(), paddle.nn.Linear(64, 6)),
        loss=F.cross_entropy,
        optimizer=lambda parameters: paddle.optimizer.Momentum(0.05, parameters=parameters),
        data=[(image, image[0, 0].argmax(keepdims=True)) for image in images],
    )


def convolving_by_onednn(ops):
    paddle.set_flags({"FLAGS_use_onednn": True})
    return convolving(ops)


def with_dropout(ops):
    return workload(lambda x: F.dropout(F.gelu(x), 0.3))


class Descent:
    """Plain SGD, with `spoil` applied to each change."""

    def __init__(self, parameters, spoil):
        self.parameters, self.spoil, self.steps = parameters, spoil, 0

    @paddle.no_grad()
    def step(self):
        for parameter in self.parameters:
            change = self.spoil(0.3 * parameter.grad.numpy(), self.steps)
            parameter.set_value(parameter.numpy() - change / 2 - change / 2)
        self.steps += 1

    def clear_grad(self):
        for parameter in self.parameters:
            parameter.clear_grad()


def own_optimizer(ops):
    return plain(ops, optimizer=lambda p: Descent(p, lambda change, step: change))


def optimizer_misses_one_element_once(ops):
    def spoil(change, step):
        change.flat[-1] *= step != 5
        return change

    return plain(ops, optimizer=lambda p: Descent(p, spoil))


def normalised(ops, momentum=0.9):
    return workload(paddle.nn.BatchNorm1D(WIDTH, momentum))


def normalised_slowly(ops):
    return normalised(ops, momentum=0.95)


def narrowly_normalised(ops, momentum=0.9, finish=F.silu):
    norm = paddle.nn.BatchNorm1D(4, momentum)
    made = workload(lambda x: finish(norm(x)), width=4)
    made.model.norm = norm
    return made


def narrowly_normalised_and_rounded_otherwise(ops, momentum=0.9):
    return narrowly_normalised(ops, momentum, lambda x: x / (1 + paddle.exp(-x)))


def narrowly_normalised_slowly(ops):
    return narrowly_normalised_and_rounded_otherwise(ops, momentum=0.95)


class Remembering(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.seen = paddle.zeros([3])

    def forward(self, x):
        self.seen = x.detach()
        return F.gelu(x)


def remembering(ops):
    return workload(Remembering())


def mislabelled(ops):
    made = workload(F.gelu)
    made.data[40] = (made.data[40][0], np.array([9]))
    return made


def on_a_plateau(ops):
    rate = paddle.optimizer.lr.ReduceOnPlateau(0.05, factor=0.9, patience=0)
    return plain(ops, optimizer=lambda parameters: paddle.optimizer.SGD(rate, parameters))


def unexportable(ops, op=F.gelu):
    return workload(lambda x: op(x) + 0 * float(np.from_dlpack(x.detach()).sum()))


def unexportable_and_wrong(ops):
    return unexportable(ops, ops.wrong_in_float32)


def tabulated(ops):
    table = ops.cube(paddle.linspace(0.5, 1, WIDTH))
    made = workload(lambda x: F.gelu(x) * made.model.table)
    made.model.register_buffer("table", table)
    return made


def tabulated_otherwise(ops):
    made = tabulated(ops)
    made.model.table.scale_(1.01)
    return made


def wrong_in_one_step(ops):
    calls = itertools.count()

    def activation(x):
        y = 0.1 * ops.cube(F.tanh(x)) + F.gelu(x)
        return y + 0.01 * (y - y.detach()) if next(calls) == 7 else y

    return workload(activation)


def on_a_kink(ops, lean=0.0):
    """Two inputs are equal in one sample, so rounding decides which way their ReLU goes."""

    class Gated(Net):
        def forward(self, x):
            hidden = self.first(x)
            gate = F.relu(x[:, :1] - x[:, 1:2] + lean + (hidden - hidden.detach()))
            return self.head(F.gelu(hidden) + gate)

    made = workload(None)
    made.data[70][0][:2] = 0.7
    return dataclasses.replace(made, model=Gated(None, WIDTH))


def over_the_kink(ops):
    return on_a_kink(ops, lean=1e-9)


def wider(ops):
    return plain(ops, width=24)


def climbing(ops):
    return plain(ops, optimizer=lambda p: Descent(p, lambda change, step: -0.1 * change))


def blind(ops):
    return workload(lambda x: 0 * x)


def rounded_weights(ops):
    made = plain(ops)
    for parameter in made.model.parameters():
        parameter.set_value(parameter.numpy().round(2))
    return made


def needs_data(ops):
    raise Unavailable("It needs data that is not here.")


def mean_score(output, label):
    return output.mean()
