import os
import subprocess
import sys
import time
from contextlib import ExitStack

from opparity.system.stopwatch import Stopwatch


def test_the_wait_for_a_core_is_not_counted_and_sleep_is():
    def started(code):
        process = stack.enter_context(subprocess.Popen([sys.executable, "-c", code]))
        stack.callback(process.kill)
        os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        return process

    with ExitStack() as stack:
        sleeper = started("import time; time.sleep(60)")
        busy, *_ = [started("while True: pass") for _ in range(4)]
        working, sleeping = Stopwatch(busy.pid), Stopwatch(sleeper.pid)
        while sleeping.seconds() < 1:
            time.sleep(0.05)
        assert working.seconds() < 0.75 * sleeping.seconds()


def test_it_goes_on_even_if_some_thread_is_always_waiting(monkeypatch):
    monkeypatch.setattr(Stopwatch, "_read_waits", lambda _: {"thread": 2 * time.monotonic()})
    stopwatch = Stopwatch(os.getpid())
    time.sleep(0.01)
    assert stopwatch.seconds() > 0
