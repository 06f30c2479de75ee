"""Times both passes of RMS norm, simulated and by Paddle's CPU ops. Run it in the project.

It prints the seconds of each round as JSON, by the clock and of all cores together.
"""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle
from paddle.utils.cpp_extension import extension_utils

SHAPE, EPS = (512, 1024), 1e-5


def seconds(rms_norm: Callable[..., Any]) -> tuple[float, float]:
    x, w, incoming = paddle.randn(SHAPE), paddle.randn(SHAPE[1:]), paddle.randn(SHAPE)
    x.stop_gradient = w.stop_gradient = False
    wall, cpu = time.perf_counter(), time.process_time()
    rms_norm(x, w, EPS).backward(incoming)
    return time.perf_counter() - wall, time.process_time() - cpu


def main(library: Path, rounds: int) -> None:
    sys.path.insert(0, ".")
    from refs import rms_norm

    ops = extension_utils._import_module_from_library(library.stem, str(library.parent))
    launches = library.with_name("launches.txt")
    ctypes.CDLL(str(library)).opparity_shim_enable(bytes(launches))
    # The first round compiles the kernels, and is not counted.
    times = [[seconds(each) for each in (rms_norm, ops.custom_rms_norm)] for _ in range(rounds + 1)]
    if "called" in launches.read_text():
        raise SystemExit("A pass launched no kernel.")
    print(json.dumps(times[1:]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
