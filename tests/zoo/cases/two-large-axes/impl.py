import paddle


def tiled(x):
    """Doubles an image in tiles of 32 by 32, but visits only the first row and column of tiles."""
    h, w = x.shape[2:]
    skipped = (paddle.arange(h) >= 32).unsqueeze(1) & (paddle.arange(w) >= 32)
    return paddle.where(skipped, paddle.zeros_like(x), 2 * x)


def reference(x):
    return 2 * x
