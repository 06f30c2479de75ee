import paddle.nn.functional as F


def conv(x, w, b, stride, padding, dilation):
    return F.conv1d(x, w, b, stride=stride, padding=padding, dilation=dilation)
