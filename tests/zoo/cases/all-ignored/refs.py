import paddle


def all_ignored(x, label, ignore_index):
    kept = label != ignore_index
    picked = paddle.take_along_axis(
        x, (label * kept.astype(label.dtype)).unsqueeze(1), axis=1
    ).squeeze(1)
    weight = kept.astype(x.dtype)
    return ((paddle.logsumexp(x, axis=1) - picked) * weight).sum() / weight.sum().clip(min=1)
