"""The engine's handle on one contender's timed processes, which are one for each rank."""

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
    ORDER,
    REPLY,
    TimingReply,
    TimingRequest,
    Work,
    order_pipe,
    reply_pipe,
)
from opparity.report.speed import Contender

_POLL_SECONDS = 0.05
_IDLE_SECONDS = 0.2
_LEAST_SECONDS, _MOST_SECONDS = 1e-10, 1e6


class Dropped(Exception):
    """A contender raised, crashed or hung."""

    def __init__(self, contender: Contender, answer: TaskResult) -> None:
        self.contender: Contender = contender
        self.answer = answer


class TimedProcess:
    def __init__(
        self, contender: Contender, orders: list[int], replies: list[int], task: Future[TaskResult]
    ) -> None:
        self.contender: Contender = contender
        self._orders, self._replies, self._task = orders, replies, task
        self._last_order = time.monotonic()
        self.is_single = len(orders) == 1

    @classmethod
    @contextlib.contextmanager
    def start(
        cls, contender: Contender, ranks: int, folder: Path, run: Callable[[], TaskResult]
    ) -> Iterator["TimedProcess"]:
        """`run` carries out the task whose pipes are in `folder`."""
        with contextlib.ExitStack() as stack:
            orders, replies = (
                [stack.enter_context(_pipe(path(folder, rank))) for rank in range(ranks)]
                for path in (order_pipe, reply_pipe)
            )
            task = stack.enter_context(ThreadPoolExecutor(1)).submit(run)
            process = cls(contender, orders, replies, task)
            try:
                yield process
            finally:
                process.send(TimingRequest(Work.FINISH))

    def send(self, order: TimingRequest) -> None:
        self._last_order = time.monotonic()
        for pipe in self._orders:
            os.write(pipe, ORDER.pack(*order))

    def keep_alive(self) -> None:
        """While it waits for another's turn to end. Only the one whose turn it is can hang."""
        is_due = time.monotonic() - self._last_order > _IDLE_SECONDS
        if is_due and not select.select(self._orders, [], [], 0)[0]:
            self.send(TimingRequest(Work.WAIT))

    def receive(self, meanwhile: Callable[[], None]) -> TimingReply:
        """The slowest rank's reply."""
        replies = []
        for pipe in self._replies:
            while not select.select([pipe], [], [], _POLL_SECONDS)[0]:
                if self._task.done():
                    raise Dropped(self.contender, self._task.result())
                meanwhile()
            replies.append(_checked(os.read(pipe, REPLY.size)))
        return max(replies)

    def answer(self) -> TaskResult:
        """Once it has been told to finish."""
        if not (answer := self._task.result()).finished:
            raise Dropped(self.contender, answer)
        return answer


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
    """A commit's code wrote it."""
    if len(message) == REPLY.size:
        reply = TimingReply(*REPLY.unpack(message))
        if reply.seconds == 0 or _LEAST_SECONDS < reply.seconds < _MOST_SECONDS:
            return reply
    raise SetupError(
        "A timed process gave a time that cannot be right. Check that nothing in the repository "
        "replaces time.perf_counter."
    )
