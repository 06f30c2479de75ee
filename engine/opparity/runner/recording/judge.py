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
import time
from pathlib import Path

import numpy as np

from opparity.protocol.calls import save_call
from opparity.protocol.results import Findings
from opparity.protocol.samples import Judgement, Sample, SampleName, Spool
from opparity.protocol.tasks import JudgeTask
from opparity.runner import heartbeat
from opparity.runner.backend.memory import poison_memory
from opparity.runner.failures import describe
from opparity.runner.loading.libraries import Libraries
from opparity.runner.rank_context import RankContext
from opparity.runner.recording.sampled_op import SampledOp

_POLL_SECONDS = 0.05


def run_judge(task: JudgeTask, rank_context: RankContext) -> None:
    poison_memory(False)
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
    def __init__(self, spool: Spool, make_op: "functools.partial[SampledOp]") -> None:
        self._spool, self._make_op = spool, make_op
        self._ops: dict[tuple[str, str], SampledOp] = {}
        self._saved: set[tuple[int, str | None, str]] = set()

    def judge(self, file: str, is_given_up: bool) -> None:
        spool, name, began = self._spool, SampleName.parse(file), time.process_time()
        current = (spool.waiting / file).rename(spool.current / file)
        heartbeat.advance("judge", side="reference", op=name.op, step=name.step)
        if not is_given_up:
            sample: Sample = pickle.loads(current.read_bytes())
            is_warm = (name.op, repr(sample.code)) in self._ops
            judgement = self._judge(sample, name)
            content = json.dumps(dataclasses.asdict(judgement)).encode()
            spool.write(spool.judged / file, content)
            if is_warm:
                cost = time.process_time() - began
                mean = (cost + (spool.cost(name.op) or cost)) / 2
                spool.write(spool.costs / name.op, b"%f" % mean)
        current.unlink()

    def _judge(self, sample: Sample, name: SampleName) -> Judgement:
        try:
            if (key := (sample.op, repr(sample.code))) not in self._ops:
                self._ops[key] = self._make_op(sample.op, sample.code)
            with np.errstate(all="ignore"):
                judgement, call = self._ops[key].judge(sample, f"step {name.step}")
        except Exception as error:
            raised = describe(error)
            failure = raised.message.rstrip(".")
            if raised.kind in ("other", "ours", "no kernel"):
                failure = f"Judging {sample.op} at step {name.step} raised {failure}"
            return Judgement(sample.number, Findings(), failure=f"{failure}.")
        claims = {(name.rank, each.op, each.claim) for each in judgement.mismatches}
        if not claims <= self._saved:
            self._saved |= claims
            with contextlib.suppress(OSError):
                save_call(call, self._spool.cases / f"{name}.npz")
        return judgement
