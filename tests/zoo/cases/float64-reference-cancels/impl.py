import paddle


def op(x):
    return paddle.nn.functional.tanhshrink(x)


def reference(x):
    return x - paddle.tanh(x)
