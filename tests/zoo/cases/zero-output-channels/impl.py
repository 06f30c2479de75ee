import paddle


def op(x, w):
    return paddle.nn.functional.conv1d(x, w)


def reference(x, w):
    return paddle.matmul(w[:, :, 0], x)
