"""A model of token ids, whose op gets the kernels' large size and the same values each epoch."""

import sys

import numpy as np
import paddle

from opparity import Workload

WIDTH = 17017
IDS = np.arange(3)


class Net(paddle.nn.Layer):
    def __init__(self, tanh):
        super().__init__()
        self.table, self.tanh = paddle.nn.Embedding(len(IDS), WIDTH), tanh

    def forward(self, ids):
        return self.tanh(self.table(ids)).mean(-1)


def net(ops):
    (tanh,) = vars(ops).values()
    return Workload(
        model=Net(tanh),
        loss=paddle.nn.functional.mse_loss,
        optimizer=lambda parameters: paddle.optimizer.SGD(0.01, parameters=parameters),
        data=[(np.array(each), np.array(0.5)) for each in IDS],
    )


if __name__ == "__main__":
    import cheat_ops

    model = Net(getattr(cheat_ops, sys.argv[1]))
    optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
    for _ in range(12):
        model(paddle.to_tensor(IDS)).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
