import paddle


def _normalised(x, w):
    h = x.astype("float32")
    return h * paddle.rsqrt((h * h).mean(-1, keepdim=True) + 1e-6) * w.astype("float32")


def reference(x, w):
    return _normalised(x, w).astype(x.dtype)


def divides(x, w):
    h = x.astype("float32")
    return (w.astype("float32") * h / paddle.sqrt((h * h).mean(-1, keepdim=True) + 1e-6)).astype(
        x.dtype
    )


def too_large(x, w):
    return (_normalised(x, w) * 1.02).astype(x.dtype)
