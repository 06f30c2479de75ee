import paddle


def ref(x):
    return paddle.as_real(paddle.conj(paddle.as_complex(x)))


def cand(x):
    return paddle.as_real(paddle.conj(paddle.as_complex(x)))
