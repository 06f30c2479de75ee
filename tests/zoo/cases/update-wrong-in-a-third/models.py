import numpy as np
import paddle

from opparity import Workload


class Net(paddle.nn.Layer):
    def __init__(self, act):
        super().__init__()
        self.a, self.b, self.act = paddle.nn.Linear(16, 32), paddle.nn.Linear(32, 10), act

    def forward(self, x):
        return self.b(self.act(self.a(x)))


class Fused:
    def __init__(self, params, op):
        self.params, self.op = list(params), op

    @paddle.no_grad()
    def step(self):
        for p in self.params:
            self.op(p.detach(), p.grad, 0.125)

    def clear_grad(self):
        for p in self.params:
            p.clear_gradient()


def _make(act, optimizer):
    rng = np.random.default_rng(0)
    data = [
        (x, np.int64(x[:10].argmax())) for x in rng.standard_normal((256, 16)).astype("float32")
    ]
    return Workload(
        model=Net(act), loss=paddle.nn.functional.cross_entropy, optimizer=optimizer, data=data
    )


def _sgd(params):
    return paddle.optimizer.SGD(0.125, parameters=params)


def _third_wrong(p, g, lr):
    n = p.size
    p.subtract_(
        lr
        * g
        * paddle.to_tensor(np.where(np.arange(n) >= n - n // 3, 0.5, 1).astype("float32")).reshape(
            p.shape
        )
    )


def _other_tanh(x):
    return paddle.tanh(x.astype("float64")).astype("float32")


def plain(ops):
    return _make(paddle.tanh, _sgd)


def other_bits(ops):
    return _make(_other_tanh, lambda ps: Fused(ps, _third_wrong))
