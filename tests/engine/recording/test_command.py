import os
import signal
import subprocess
import sys

import psutil
import pytest

from opparity.errors import SetupError
from opparity.recording.command import Command

PARENT = """
import os, sys
from opparity.recording.command import Command
sys.exit(Command([sys.executable, "-c", sys.argv[1]], os.environ).wait())
"""
COUNTER = """
import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print(flush=True)
signal.sigwait([signal.SIGTERM])
sys.exit(12 if signal.sigtimedwait([signal.SIGTERM], 1) else 11)
"""


def start(child):
    command = [sys.executable, "-c", PARENT, child]
    return subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(send):
    with start(COUNTER) as parent:
        parent.stdout.readline()
        while len(psutil.Process(parent.pid).children()) < 2:
            os.sched_yield()
        send(parent.pid, signal.SIGTERM)
        assert parent.wait(60) == 11


def test_a_signal_that_ends_the_command_gives_the_shells_exit_code():
    with start("import os; os.kill(os.getpid(), 9)") as parent:
        assert parent.wait(60) == 137


def test_a_missing_program_is_named(monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SetupError, match="no-such-program cannot be run: No such file"):
        Command(["no-such-program"], os.environ)
