"""Versions of SiLU, each correct or with one planted fault on the last rank."""

import ctypes

import paddle
import paddle.distributed as dist
import paddle.nn.functional as F


def reference(x):
    return F.silu(x)


def same(x):
    return F.silu(x)


def rounds(x):
    return x / (1 + paddle.exp(-x))


class _Silu(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.x, ctx.fault = x.detach(), fault
        return F.silu(x)

    @staticmethod
    def backward(ctx, incoming):
        gate = F.sigmoid(ctx.x)
        gradient = incoming * gate * (1 + ctx.x * (1 - gate))
        if dist.get_rank() == dist.get_world_size() - 1:
            ctx.fault(ctx.x, gradient)
        return gradient


def steep(x):
    return _Silu.apply(x, lambda _, gradient: gradient.scale_(1.001))


def spoils(x):
    """It overwrites its input when it is done with it, which shows in no call of it."""
    return _Silu.apply(x, lambda x, _: ctypes.memset(x.data_ptr(), 0, 4 * x.numel().item()))
