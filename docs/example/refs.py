import paddle


def gelu(x):
    return paddle.nn.functional.gelu(x)
