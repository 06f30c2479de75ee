"""Performs a JudgeTask: compares the sampled calls of a recorded command with the references.

It runs in a process of its own, which never loads the ops. So a reference that raises, hangs or
crashes cannot touch the training.
"""

import contextlib
import dataclasses
import functools
import json
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from opparity.protocol.calls import save_call
from opparity.protocol.samples import CandidateCode, Judgement, Sample, SampleName, Spool
from opparity.protocol.tasks import JudgeTask
from opparity.runner import heartbeat
from opparity.runner.failures import describe
from opparity.runner.loading.libraries import Libraries
from opparity.runner.rank_context import RankContext
from opparity.runner.recording.sampled_op import SampledOp

_POLL_SECONDS = 0.05
# A real call may be a thousand times as large as the cases for which timeouts are set.
_SECONDS_PER_BYTE, _SAVING_SECONDS = 5e-7, 600


def run_judge(task: JudgeTask, rank_context: RankContext) -> None:
    # If memory runs out, the kernel ends this process and not the training.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    spool, libraries = Spool(task.spool), Libraries(task.context, "reference", rank_context.folder)
    judge = _Judge(spool, functools.partial(SampledOp, task.context, libraries))
    while True:
        has_ended = spool.end.exists()
        names = sorted(os.listdir(spool.waiting))
        for name in names:
            judge.judge(name, is_given_up=SampleName.parse(name).op in task.given_up)
        if has_ended:
            return
        heartbeat.wait()
        time.sleep(0 if names else _POLL_SECONDS)


class _Judge:
    """Each rank has comparators of its own, so that its bias is not lost among the others."""

    def __init__(self, spool: Spool, make_op: Callable[[str, CandidateCode], SampledOp]) -> None:
        self._spool, self._make_op = spool, make_op
        self._ops: dict[tuple[int, str, str], SampledOp] = {}
        self._saved: set[tuple[int, str, str]] = set()

    def judge(self, file: str, is_given_up: bool) -> None:
        spool, name, began = self._spool, SampleName.parse(file), time.process_time()
        current = (spool.waiting / file).rename(spool.current / file)
        heartbeat.advance("judge", side="reference", op=name.op, step=name.step)
        if not is_given_up:
            known_ops = len(self._ops)
            with _more_time(int(current.stat().st_size * _SECONDS_PER_BYTE)):
                judgement = self._judge(pickle.loads(current.read_bytes()), name)
            spool.write(spool.judged / file, json.dumps(dataclasses.asdict(judgement)).encode())
            # An op's first sample also pays for imports.
            if len(self._ops) == known_ops:
                cost = time.process_time() - began
                mean = (cost + (spool.cost(name.op) or cost)) / 2
                spool.write(spool.costs / name.op, b"%f" % mean)
        current.unlink()

    def _judge(self, sample: Sample, name: SampleName) -> Judgement:
        try:
            if (key := (name.rank, sample.op, repr(sample.code))) not in self._ops:
                self._ops[key] = self._make_op(sample.op, sample.code)
            with np.errstate(all="ignore"):
                judgement, call = self._ops[key].judge(sample, f"step {name.step}")
        except Exception as error:
            raised = describe(error)
            failure = raised.message.rstrip(".")
            if raised.kind in ("other", "ours", "no kernel"):
                failure = f"Judging {sample.op} at step {name.step} raised {failure}"
            return Judgement(sample.number, failure=f"{failure}.")
        claims = {(name.rank, name.op, each.claim) for each in judgement.mismatches}
        if not claims <= self._saved:
            self._saved |= claims
            with contextlib.suppress(OSError), _more_time(_SAVING_SECONDS):
                save_call(call, self._spool.cases / f"{name}.npz")
        return judgement


@contextlib.contextmanager
def _more_time(seconds: int) -> Iterator[None]:
    """Puts off the moment from which a silence counts as a hang."""
    done = threading.Event()

    def beat() -> None:
        for _ in range(seconds):
            if done.wait(1):
                return
            heartbeat.wait()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
