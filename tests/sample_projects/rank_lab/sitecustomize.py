"""Reaches a rank before its group forms, where no code of a workload runs yet."""

import os
import sys


def _audit(event, arguments):
    if event == "os.putenv" and arguments[0] == b"PADDLE_CURRENT_ENDPOINT":
        from rank_faults import strike

        strike()


os.register_at_fork(after_in_child=lambda: sys.addaudithook(_audit))
