"""The process that loads the instrumented libraries, and runs the calls that it is sent."""

import ctypes
import functools
import os
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import paddle

from opparity.coverage.trace import Recordings
from opparity.protocol.calls import Call
from opparity.protocol.tasks import TaskContext
from opparity.runner.backend import compat, coverage
from opparity.runner.backend.randomness import seed_all
from opparity.runner.loading.libraries import Libraries
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.eager import CallResult, evaluate_eager

FAULT_FILE = "fault.txt"
_PROBE_BYTES = 3
_SMALL = 1 << 14


@dataclass(frozen=True)
class Reply:
    """What came of a call that ran to its end, or raised.

    Attributes:
        steps: The call's cost, in accesses to memory. None if no instrumented library is loaded.
        result: What it gave. It is sent only if the op has used threads, or the call `is_plain`.
        not_checked: Clauses that say why a library, or all of them, could not be checked.
        recordings: What it ran of the op's code.
    """

    steps: int | None = None
    used_threads: bool = False
    result: CallResult | None = None
    raised: str | None = None
    not_checked: list[str] = field(default_factory=list)
    recordings: Recordings = field(default_factory=dict)


def is_plain(call: Call) -> bool:
    """Whether it is small, and has values on which the compiler's options change little."""
    return (call.ordinary or call.coarse) and not call.keep_ties and call.elements <= _SMALL


def serve(connection: Connection, context: TaskContext, folder: Path, threads: int) -> None:
    """Answers each pair of a Call and its most steps with a Reply. A fault ends the process."""
    # The runtime reads these when it is loaded.
    os.environ.update(OPPARITY_THREADS=str(threads), OPPARITY_FAULT_FILE=str(folder / FAULT_FILE))
    try:
        worker = _Worker(context, folder)
        while True:
            connection.send(worker.run(*connection.recv()))
    except Exception as error:
        reason = f"its instrumented build does not run ({compat.describe_exception(error)})"
        connection.send(Reply(not_checked=[reason]))
        # The rank's call must be read, or its sending would never end.
        connection.recv()


class _Worker:
    def __init__(self, context: TaskContext, folder: Path) -> None:
        self._libraries = Libraries(context, "candidate", folder, prefers_instrumented=True)
        self._operator = functools.cache(lambda name: Operator(context, name, self._libraries))
        self._runtime: ctypes.CDLL | None = None

    def run(self, call: Call, most_steps: int) -> Reply:
        operator = self._operator(call.op)
        # That imports the user's wrapper, which may call `load`.
        operator.function("candidate")
        if runtime := self._find_runtime():
            runtime.opparity_begin_call(ctypes.c_uint64(most_steps))
        seed_all(call.seed)
        result, raised = None, None
        try:
            result = evaluate_eager(operator, "candidate", call)
        except Exception as error:
            raised = compat.describe_exception(error)
        operator.require_libraries()
        not_checked = self._libraries.not_instrumented
        if (runtime := self._find_runtime()) is None:
            return Reply(not_checked=not_checked)
        steps, used_threads = runtime.opparity_end_call(), runtime.opparity_used_threads()
        result = result if used_threads or is_plain(call) else None
        return Reply(steps, used_threads, result, raised, not_checked, coverage.take())

    def _find_runtime(self) -> ctypes.CDLL | None:
        """All the instrumented libraries share one."""
        if self._runtime is None and self._libraries.instrumented:
            self._runtime = runtime = ctypes.CDLL(str(self._libraries.instrumented[0]))
            runtime.opparity_end_call.restype = ctypes.c_uint64
            runtime.opparity_used_threads.restype = ctypes.c_bool
            probe = paddle.empty([_PROBE_BYTES], dtype="uint8")
            if runtime.opparity_size_of(ctypes.c_void_p(probe.data_ptr())) != _PROBE_BYTES:
                raise RuntimeError("this Paddle's allocator hides the bounds of its tensors")
        return self._runtime
