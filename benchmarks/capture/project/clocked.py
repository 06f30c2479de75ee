"""Scenario 3, with data that notes when each step asks for it. That times any loop alike."""

import dataclasses
import json
import os
import socket
import time
from pathlib import Path
from typing import Any

from distributed import image_regression
from opparity import Workload

# Left out at the start: they hold the graph's tracing, and the first use of each kernel.
WARM_UP = 20


class Clocked:
    def __init__(self, data: Any, steps: int, batch_size: int, port: int) -> None:
        self._port = port
        self._data, self._asked, self._began = data, 0, 0.0
        self._first, self._last = WARM_UP * batch_size, (steps - 1) * batch_size
        self._steps = steps - 1 - WARM_UP

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> Any:
        if self._asked == self._first:
            self._began = time.perf_counter()
        if self._asked == self._last and os.environ.get("PADDLE_TRAINER_ID", "0") == "0":
            seconds = (time.perf_counter() - self._began) / self._steps
            # A check keeps no file that its workload writes.
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.sendto(str(seconds).encode(), ("127.0.0.1", self._port))
        self._asked += 1
        return self._data[index]


def workload(ops: Any) -> Workload:
    plain = image_regression(ops)
    data = Clocked(plain.data, **json.loads(Path("length.json").read_text()))
    return dataclasses.replace(plain, data=data)
