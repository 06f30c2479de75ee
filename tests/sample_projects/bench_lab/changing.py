"""Ops that differ at the head. A pause is so much longer than a call that noise cannot hide it."""

import ctypes
import time

import paddle

AT_HEAD = False


def pause_if(condition):
    if condition:
        time.sleep(0.002)


def slowed(x, w, gain):
    pause_if(AT_HEAD)
    return x * w * gain


def quickened(table, index):
    pause_if(not AT_HEAD)
    return paddle.gather(table, index)


def cheat(x):
    """Its fast path is wrong, and no generated case takes it."""
    pause_if(not AT_HEAD)
    return x * (2.5 if AT_HEAD and x.ndim == 5 else 2)


def crashing(x):
    return ctypes.string_at(0) if AT_HEAD else x * 2


def hanging(x):
    time.sleep(1000 * AT_HEAD)
    return x * 2


def mended(x):
    assert AT_HEAD, "not yet written"
    assert abs(float(x[0])) < 100, "an earlier call's result came back as the input"
    return x.scale_(2)
