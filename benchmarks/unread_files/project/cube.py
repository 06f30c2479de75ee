"""An op whose bits differ from its reference's, so that the check takes all its runs."""

import paddle


def cube(x: paddle.Tensor) -> paddle.Tensor:
    return x * x * x / 3


def reference(x: paddle.Tensor) -> paddle.Tensor:
    return x / 3 * x * x
