"""A small training script that saves a checkpoint in each step."""

import paddle
from cube import cube

model = paddle.nn.Linear(16, 4)
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
while True:
    cube(model(paddle.randn([8, 16]))).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    paddle.save(model.state_dict(), "output/last.pdparams")
