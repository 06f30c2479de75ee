import numpy as np
import paddle

from opparity import Workload


class Net(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.hidden, self.head = paddle.nn.Linear(20, 64), paddle.nn.Linear(64, 3)
        self.activation = activation

    def forward(self, x):
        return self.head(self.activation(self.hidden(x)))


def mlp(ops):
    inputs, labels = np.random.randn(640, 20), np.random.randint(3, size=(640, 1))
    return Workload(
        model=Net(ops.my_gelu),
        loss=paddle.nn.functional.cross_entropy,
        optimizer=lambda params: paddle.optimizer.Adam(1e-2, parameters=params),
        data=list(zip(inputs, labels, strict=True)),
    )
