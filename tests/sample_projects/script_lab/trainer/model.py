import numpy as np
import paddle


class Block(paddle.nn.Layer):
    def __init__(self, activation):
        super().__init__()
        self.linear, self.activation = paddle.nn.Linear(16, 16), activation

    def forward(self, x):
        return self.activation(self.linear(x))


class Net(paddle.nn.Layer):
    def __init__(self, activation, outputs=4):
        super().__init__()
        self.blocks = paddle.nn.Sequential(Block(activation), Block(activation))
        self.head = paddle.nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.blocks(x))


class Samples(paddle.io.Dataset):
    def __init__(self, change=lambda x: x):
        self.inputs = np.random.default_rng(0).standard_normal((32, 16), dtype="float32")
        self.change = change

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        augmented = self.inputs[index] * np.float32(np.random.uniform(0.9, 1.1))
        return self.change(augmented), np.array([index % 4])
