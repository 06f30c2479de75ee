import paddle
import paddle.nn.functional as F


def first_channel_only(x):
    """Max pooling whose backward forgets every channel but the first."""
    y = F.max_pool2d(x, 2, 2)
    return paddle.where((paddle.arange(y.shape[1]) == 0).reshape([1, -1, 1, 1]), y, y.detach())


def reference(x):
    # Paddle 3.3.1's gradient of this max is garbage, and differs from run to run.
    n, c, h, w = x.shape
    return x.reshape([n, c, h // 2, 2, w // 2, 2]).max([3, 5])
