"""Finds an op that leaks: one whose process holds more memory however long the op is called."""

import functools
import gc
import os
import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np
import paddle

from opparity.protocol.calls import Call
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.tensors import to_tensor
from opparity.runner.backend.usage import WHOLE_GPU, Usage
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.eager import make_leaves

# Each series of calls is twice as long as the one before.
_FIRST_SERIES, _LAST_SERIES = 8, 16384
_LONGEST_FIRST_SERIES = 512
# A suspect's test ends sooner at these, once it has had its fewest series.
_MOST_BYTES, _FEWEST_SERIES = 512 << 20, 3
_MOST_SECONDS, _FEWEST_CALLS = 10, 128
# In bytes a call. Some of Paddle's Python functions, which a wrapper may use, lose a few dozen.
_LEAST_OF_A_KERNEL, _LEAST_OF_A_WRAPPER = 16, 512
_MOST_ATTRIBUTES, _MOST_ELEMENTS = 4, 1 << 14


class LeakCheck:
    """Keeps a few of an op check's calls, and repeats them to look for a leak."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._largest: dict[str, Call] = {}

    def observe(self, call: Call) -> None:
        """Keeps the largest quick call with each setting of the attributes, which picks a path."""
        # On NaN, an op may raise and still pass.
        if any(np.isnan(array).any() for array in call.inputs.values()):
            return
        kept = self._largest.get(call.attributes)
        if kept is None and len(self._largest) == _MOST_ATTRIBUTES:
            return
        if kept is None or _preference(call) > _preference(kept):
            self._largest[call.attributes] = call

    def leak(self) -> str | None:
        for call in self._largest.values():
            if found := find_leak(self._operator, call.name, functools.partial(self._run, call)):
                return found
        return None

    def _run(self, call: Call) -> None:
        """Runs both passes with none of a check's hooks and copies, which are not the op's."""
        operator = self._operator
        heartbeat.advance("forward", side="candidate", op=operator.name, case_name=call.name)
        leaves = make_leaves(operator, call)
        for name in call.wanted:
            leaves[name].stop_gradient = False
        copies = {k: leaves[k].clone() for k in call.wanted if operator.changes_in_place(k)}
        args, kwargs = call.arguments(leaves | copies)
        outputs = operator.name_outputs(operator.function("candidate")(*args, **kwargs))
        driven = {k: y for k, y in outputs.items() if k in call.incoming and not y.stop_gradient}
        if driven and call.wanted:
            heartbeat.advance("backward", op=operator.name)
            incoming = [
                to_tensor(call.incoming[k], compat.dtype_name(y)) for k, y in driven.items()
            ]
            sources = [leaves[name] for name in call.wanted]
            paddle.grad(list(driven.values()), sources, incoming, allow_unused=True)
        device.synchronize()


def _preference(call: Call) -> tuple[bool, bool, int]:
    is_quick = call.elements <= _MOST_ELEMENTS
    return is_quick, bool(call.incoming), call.elements if is_quick else -call.elements


def find_leak(
    operator: Operator, case: str, run: Callable[[], object], patience: float = 0.0
) -> str | None:
    """Calls `run` again and again, and returns a sentence if memory never stops growing.

    A cache stops once it is full, and so the first series that adds nothing ends the test. That
    series may take `patience` seconds, in which memory that grows in chunks gets to grow.
    """
    if "LD_PRELOAD" in os.environ:
        # The sanitizer holds freed blocks back.
        return None
    least = _LEAST_OF_A_KERNEL if operator.is_registered_op else _LEAST_OF_A_WRAPPER
    seconds, length = min(timeit.repeat(run, repeat=2, number=1)), _FIRST_SERIES
    while length < _LONGEST_FIRST_SERIES and 2 * length * seconds < patience:
        length *= 2
    began, first = time.monotonic(), _settled_usage()
    series, calls, growing = 0, 0, set(first.since(first))
    rates: list[dict[str, int]] = []
    while True:
        series_began = time.monotonic()
        made, grown = _series(run, length)
        if not (growing := {kind for kind in growing if grown[kind] >= least * made}):
            return None
        rates.append({kind: grown[kind] // made for kind in growing})
        series, calls, length = series + 1, calls + made, 2 * length
        is_large = series >= _FEWEST_SERIES and _most_since(first) > _MOST_BYTES
        is_late = calls >= _FEWEST_CALLS and time.monotonic() - began > _MOST_SECONDS
        if length > _LAST_SERIES or is_large or is_late:
            break
    if growing == {WHOLE_GPU} and _gpu_fills_by_itself(time.monotonic() - series_began):
        return None
    kind = min(growing, key=lambda each: (each == WHOLE_GPU, list(grown).index(each)))
    # Python's own growth falls into one series or another.
    rate = statistics.median_low(each[kind] for each in rates)
    return (
        f"{operator.name} leaks about {rate:,} bytes of {kind} with each call, on "
        f"{case}. It was still growing after {calls:,} calls."
    )


def _gpu_fills_by_itself(seconds: float) -> bool:
    """Whether it does so with no call for that long, as when another program loads a model."""
    before = Usage.now()
    time.sleep(min(seconds, _MOST_SECONDS))
    return Usage.now().since(before)[WHOLE_GPU] > 0


def _series(run: Callable[[], object], length: int) -> tuple[int, dict[str, int]]:
    """Returns how many calls were made, and what they added. A large leak cuts it short."""
    before, made = _settled_usage(), 0
    while made < length and _most_since(before) < _MOST_BYTES / _FEWEST_SERIES:
        run()
        made += 1
    return made, _settled_usage().since(before)


def _most_since(earlier: Usage) -> int:
    return max(Usage.now().since(earlier).values())


def _settled_usage() -> Usage:
    # A tensor in a cycle of Python objects is freed only by a collection.
    gc.collect()
    return Usage.now()
