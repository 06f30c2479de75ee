"""Tells timed processes when to run, and reads their times, through named pipes."""

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from opparity.errors import SetupError
from opparity.executor.task_result import TaskResult
from opparity.protocol.timing import (
    REPLY,
    REQUEST,
    TimingReply,
    TimingRequest,
    Work,
    reply_pipe,
    request_pipe,
)
from opparity.report.speed import Contender

_POLL_SECONDS = 0.05
_IDLE_SECONDS = 0.2
_LEAST_SECONDS, _MOST_SECONDS = 1e-10, 1e6


class ContenderFailed(Exception):
    """A contender raised, crashed or hung."""

    def __init__(self, contender: Contender, result: TaskResult) -> None:
        self.contender: Contender = contender
        self.result = result


class TimedProcess:
    """The engine's handle on one contender's processes, of which there is one for each rank."""

    def __init__(
        self,
        contender: Contender,
        requests: list[int],
        replies: list[int],
        task: Future[TaskResult],
    ) -> None:
        self.contender: Contender = contender
        self._requests, self._replies, self._task = requests, replies, task
        self._last_request = time.monotonic()
        self.is_single = len(requests) == 1

    @classmethod
    @contextlib.contextmanager
    def start(
        cls, contender: Contender, ranks: int, folder: Path, run: Callable[[], TaskResult]
    ) -> Iterator["TimedProcess"]:
        """Makes the pipes in `folder`, and calls `run`, which runs the task, in a thread."""
        with contextlib.ExitStack() as stack:
            requests, replies = (
                [stack.enter_context(_pipe(path(folder, rank))) for rank in range(ranks)]
                for path in (request_pipe, reply_pipe)
            )
            task = stack.enter_context(ThreadPoolExecutor(1)).submit(run)
            process = cls(contender, requests, replies, task)
            try:
                yield process
            finally:
                process.send(TimingRequest(Work.FINISH))

    def send(self, request: TimingRequest) -> None:
        self._last_request = time.monotonic()
        for pipe in self._requests:
            os.write(pipe, REQUEST.pack(*request))

    def keep_alive(self) -> None:
        """Pings a process that waits for its turn, so that it is not taken to have hung."""
        is_due = time.monotonic() - self._last_request > _IDLE_SECONDS
        if is_due and not select.select(self._requests, [], [], 0)[0]:
            self.send(TimingRequest(Work.WAIT))

    def receive(self, meanwhile: Callable[[], None]) -> TimingReply:
        """Waits for every rank's reply, and returns the slowest."""
        replies = []
        for pipe in self._replies:
            while not select.select([pipe], [], [], _POLL_SECONDS)[0]:
                if self._task.done():
                    raise ContenderFailed(self.contender, self._task.result())
                meanwhile()
            replies.append(_checked(os.read(pipe, REPLY.size)))
        return max(replies)

    def result(self) -> TaskResult:
        """The task's result, once it has been told to finish."""
        if not (result := self._task.result()).finished:
            raise ContenderFailed(self.contender, result)
        return result


@contextlib.contextmanager
def _pipe(path: Path) -> Iterator[int]:
    os.mkfifo(path)
    # Both ends, so that neither side's `open` waits for the other.
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _checked(message: bytes) -> TimingReply:
    """Parses a reply, which a commit's code wrote, and refuses an impossible time."""
    if len(message) == REPLY.size:
        reply = TimingReply(*REPLY.unpack(message))
        if reply.seconds == 0 or _LEAST_SECONDS < reply.seconds < _MOST_SECONDS:
            return reply
    raise SetupError(
        "A timed process gave a time that cannot be right. Check that nothing in the repository "
        "replaces time.perf_counter."
    )
