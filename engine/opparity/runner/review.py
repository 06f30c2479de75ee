"""Judges what the candidate's loaded model gave, against the reference with the same weights."""

import numpy as np

from opparity.arrays import Array
from opparity.judge.nudges import nudged, rounding_unit
from opparity.judge.outputs import OutputJudge
from opparity.protocol import Findings, TrainTask, rank_folder
from opparity.runner import heartbeat
from opparity.runner.batches import Batch
from opparity.runner.checkpoints import OUTPUTS_FILE, evaluation_batches, final_weights, predicted
from opparity.runner.link import load_tables
from opparity.runner.modes.trainer import shared_weights
from opparity.runner.randomness import RandomState, seed_step
from opparity.runner.seat import Seat
from opparity.runner.training import make_trainer


def run_review(task: TrainTask, seat: Seat) -> Findings:
    assert task.reviewed is not None
    trainer = make_trainer(task, seat)
    weights = final_weights(task)
    sized = dict(evaluation_batches(task, seat, trainer))
    unit, rng = rounding_unit(task.side, task.other), np.random.default_rng(task.context.seed)
    findings = Findings()

    def expect(batch: Batch, units: float) -> dict[str, Array]:
        def nudge(values: Array) -> Array:
            return nudged(values, rng, units * unit)

        trainer.set_weights({k: nudge(v) for k, v in shared_weights(trainer, weights).items()})
        seed_step(task.context.seed, task.steps, "model")
        drawn = RandomState()
        outputs = predicted(task, lambda b: trainer.predict(b).outputs, batch.mapped(nudge))
        findings.drew_random_numbers |= not drawn.is_current()
        return outputs

    ranks = [rank_folder(task.reviewed, rank) for rank in range(task.other.ranks)]
    outputs = [load_tables(folder / OUTPUTS_FILE)[0] for folder in ranks]
    sizes = {int(key.partition(" ")[0]) for key in outputs[0]}
    batches = {size: batch for size, batch in sized.items() if size in sizes}
    op_error = max(task.op_errors, default=0.0)
    judge = OutputJudge(task.other, unit, op_error, batches, expect, task.known)
    for rank, found in enumerate(outputs):
        for key, arrays in found.items():
            size, _, route = key.partition(" ")
            heartbeat.advance("judge")
            findings.breach = findings.breach or judge.judge(route, int(size), rank, arrays)
    findings.power = judge.power
    return findings
