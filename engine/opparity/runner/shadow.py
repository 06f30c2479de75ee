"""The shadow: each real call of an op in training, against its reference on the same values."""

import dataclasses
import itertools

import numpy as np

from opparity.arrays import Array, same_values
from opparity.calls import Call, Key, save_call
from opparity.judge.comparison import BOUNDLESS
from opparity.judge.error_map import ErrorRecorder
from opparity.judge.known_faults import KnownCalls, Place
from opparity.protocol import CASE_FILE, PHASES, Breach, Findings, TrainTask
from opparity.runner import compat, heartbeat
from opparity.runner.checkpoints import evaluation_batches
from opparity.runner.evaluation import Evaluation
from opparity.runner.examiner import Examiner
from opparity.runner.modes import trainer_class
from opparity.runner.operators import Operator
from opparity.runner.randomness import RandomState
from opparity.runner.recorder import Recorded
from opparity.runner.seat import Seat
from opparity.runner.training import each_batch, side_operators


class Shadow:
    def __init__(self, task: TrainTask, seat: Seat, operators: dict[str, Operator]) -> None:
        self.findings = findings = Findings()
        self._steps, self._seat = task.steps, seat
        self._examiners = {k: Examiner(op, findings, seat.ranks) for k, op in operators.items()}
        self._op_errors = np.zeros(task.steps + 1)
        self._recorder = ErrorRecorder()
        self._known = KnownCalls(task.known)
        # Unless some are known, a call's first breach is all that is needed.
        self._most_per_call = None if task.known else 1

    @property
    def may_stop(self) -> bool:
        """With several ranks, each trains to the end, or its peers would wait for it."""
        return self.findings.breach is not None and self._seat.ranks == 1

    def judge(self, index: int, calls: list[Recorded]) -> None:
        """The index after the last step's stands for evaluation."""
        if self.findings.breach is None:
            step = max(min(index, self._steps - 1), 0)
            with compat.eager_mode():
                self._judge_step(step, calls)
            self._op_errors[index] = self.findings.relative_error

    def conclude(self) -> Findings:
        """Saves `op_errors`: the largest relative error accepted up to each index."""
        self._seat.save_arrays(op_errors=self._op_errors)
        self.findings.errors = self._recorder.errors()
        return self.findings

    def _judge_step(self, step: int, calls: list[Recorded]) -> None:
        found: list[tuple[tuple[int, int], Breach, Call]] = []
        compared: set[Place] = set()
        for order, record in enumerate(calls):
            if (call := self._to_judge(step, record)) is None:
                continue
            examiner, random = self._examiners[call.op], record.random or RandomState()
            every = examiner.breaches(call, _evaluation(record), random)
            breaches = list(itertools.islice(every, self._most_per_call))
            where = f" in layer {record.layer}" if record.layer else ""
            for tensor, share in _as_judged(examiner.shares, breaches).items():
                self._recorder.add(step, f"{call.op}'s {tensor}{where}", share)
                compared.add((call.op, record.layer, tensor))
            for breach in breaches:
                when = (PHASES.index(breach.phase), -order if breach.phase == "backward" else order)
                placed = dataclasses.replace(breach, step=step, layer=record.layer)
                found.append((when, placed, call))
        new = self._known.new_among([breach for _, breach, _ in found], compared)
        if new:
            entries = (entry for entry in found if entry[1] in new)
            _, self.findings.breach, call = min(entries, key=lambda entry: entry[0])
            save_call(call, self._seat.folder / CASE_FILE)
        elif not all(breach.ratio and breach.ratio < BOUNDLESS**0.5 for _, breach, _ in found):
            # A NaN or an overwritten input has no size by which a step's allowance could grow.
            self.findings.relative_error = BOUNDLESS

    def _to_judge(self, step: int, record: Recorded) -> Call | None:
        findings = self.findings
        call = dataclasses.replace(record.call, name=f"step {step}", static=record.random is None)
        if _has_nan(call.inputs):
            findings.note(f"Only whole steps were judged where an input of {call.op} held NaN.")
            return None
        # Hooks that fired twice saw a sum of first and second derivatives. The step test has those.
        if record.differentiated_twice or _has_nan(call.incoming):
            call = dataclasses.replace(call, incoming={})
        heartbeat.advance("judge", side="reference", op=call.op, layer=record.layer)
        if call.static and self._examiners[call.op].reference.draws_random_numbers(call):
            findings.unseen_ops = sorted({*findings.unseen_ops, call.op})
            return None
        return call


def run_shadow(task: TrainTask, seat: Seat) -> Findings:
    operators = side_operators(task, seat)
    trainer = trainer_class(task.side.mode)(task, seat, operators, isolate=True)
    shadow = Shadow(task, seat, operators)
    for index, batch in each_batch(task, trainer):
        shadow.judge(index, trainer.step(batch).calls)
        if shadow.may_stop:
            break
    else:
        for size, batch in evaluation_batches(task, seat, trainer):
            if size in task.sizes:
                heartbeat.advance("evaluate", side=task.side.role)
                shadow.judge(task.steps, trainer.predict(batch).calls)
    return shadow.conclude()


def _as_judged(shares: dict[str, float], breaches: list[Breach]) -> dict[str, float]:
    """A user's `compare` overrules the allowance, and a wrong shape has no size of error."""
    judged = {tensor: share for tensor, share in shares.items() if share <= 1}
    for breach in breaches:
        share = shares.get(breach.tensor, 0.0)
        judged[breach.tensor] = share if share > 1 else BOUNDLESS
    return judged


def _has_nan(arrays: dict[str, Array]) -> bool:
    return any(np.isnan(array).any() for array in arrays.values())


def _evaluation(record: Recorded) -> Evaluation:
    found = Evaluation(differentiable=set(record.results))
    for name, array in record.outputs.items():
        found.add(Key("output", name), array, record.output_dtypes[name])
    for name, array in record.after.items():
        if not same_values(array, record.call.inputs[name]):
            found.add(Key("updated input", name), array, record.call.dtypes[name])
    for name, array in record.gradients.items():
        dtype = record.call.dtypes[name]
        found.add(Key("gradient", name), array, dtype if dtype == "bfloat16" else str(array.dtype))
    return found
