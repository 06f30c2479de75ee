"""The step screen: a plain and a perturbed reference retake each step of a large model."""

import functools
from typing import Protocol

import numpy as np

from opparity.judge.perturbations import perturbation_unit, perturbed
from opparity.judge.steps.distances import Arrays, MeasuredStep
from opparity.judge.steps.screen import SEARCH_UNITS, Samples, StepScreen
from opparity.protocol.results import Findings
from opparity.protocol.tasks import StepTestTask
from opparity.runner import heartbeat
from opparity.runner.backend.randomness import RandomState, seed_step
from opparity.runner.exchange import START, Received, Receiver
from opparity.runner.modes.trainer import Trainer, shared_weights
from opparity.runner.rank_context import RankContext
from opparity.runner.training.screened_steps import PerturbedSteps, PlainSteps, SentStep
from opparity.runner.training.setup import reference_maker
from opparity.runner.training.step_test import note_different_start


class ScreenReferences(Protocol):
    """The references of a step screen. The perturbed ones need no optimizer."""

    def take_step(self, sent: SentStep, received: Received) -> MeasuredStep:
        """Takes the candidate's step with the plain reference."""

    def follow(self) -> Samples:
        """Takes the same step with a perturbed reference that has taken all those before it."""

    def search(self, units: float) -> Samples:
        """Takes the same step with perturbations of this many roundings."""


def run_step_screen(task: StepTestTask, rank_context: RankContext) -> Findings:
    receiver, findings = Receiver(task, rank_context), Findings()
    references = _FactoryReferences(task, rank_context, receiver)
    first = receiver.open(START)[0][0]["weights"]
    references.start_from(first, findings)
    screen_steps(task, receiver, references, first).conclude(findings)
    return findings


def screen_steps(
    task: StepTestTask, receiver: Receiver, references: ScreenReferences, weights: Arrays
) -> StepScreen:
    """Screens the steps from these first weights on, until any rank has a doubt."""
    screen = StepScreen(perturbation_unit(task.side, task.other), task.op_errors)
    for index in range(task.steps):
        heartbeat.advance("data", step=index)
        received = receiver.open(index)
        tables = receiver.nearest(received)
        activations = tables["activations"] if task.side.splits_like(task.other) else {}
        loss = receiver.their_loss(received)
        sent = SentStep(index, loss, activations, tables["gradients"], weights, tables["weights"])
        screen.begin(index, references.take_step(sent, received), references.follow())
        for units in SEARCH_UNITS:
            if not receiver.on_any_rank(screen.needs_search):
                break
            screen.explain(references.search(units), units)
        screen.end()
        if receiver.on_any_rank(screen.doubt is not None):
            break
        weights = sent.after
    return screen


class _FactoryReferences:
    """The references as copies of a factory's workload, which are given the candidate's batches."""

    def __init__(self, task: StepTestTask, rank_context: RankContext, receiver: Receiver) -> None:
        self._task, self._receiver = task, receiver
        self._make = reference_maker(task, rank_context)
        self._plain = self._make()
        self._follower, self._searcher = functools.cache(self._make), functools.cache(self._make)
        self._unit = perturbation_unit(task.side, task.other)
        self._rng = np.random.default_rng(task.context.seed)

    def start_from(self, first: Arrays, findings: Findings) -> None:
        note_different_start(self._task, self._plain, first, findings)
        names = {name for name, _ in shared_weights(self._plain, first)}
        self._plain.set_weights(shared_weights(self._plain, first))
        self._steps = PlainSteps(self._task, self._plain, names)
        self._plain.on_gradients = self._steps.on_gradients

    def take_step(self, sent: SentStep, received: Received) -> MeasuredStep:
        self._steps.sent, self._batch = sent, self._receiver.own_batch(received)
        seed_step(self._task.context.seed, sent.index, "model")
        self._drawn = RandomState()
        step = self._plain.step(self._batch)
        heartbeat.advance("judge")
        return self._steps.finish(self._receiver.whole_loss(step.loss), step.activations)

    def follow(self) -> Samples:
        return self._step_perturbed(self._follower(), 1.0)

    def search(self, units: float) -> Samples:
        return self._step_perturbed(self._searcher(), units)

    def _step_perturbed(self, trainer: Trainer, units: float) -> Samples:
        steps = PerturbedSteps(self._task, trainer, self._rng)
        trainer.on_gradients, trainer.skips_updates = steps.on_gradients, True
        steps.begin(self._steps.sent.before, units)
        batch = self._batch.mapped(lambda array: perturbed(array, self._rng, units * self._unit))
        self._drawn.restore()
        step = trainer.step(batch)
        heartbeat.advance("judge")
        return steps.finish(self._receiver.whole_loss(step.loss), step.activations)
