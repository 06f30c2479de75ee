"""Runs the references of the step screen as replicas of a script."""

from functools import cached_property

from opparity.arrays import Array
from opparity.judge.steps.distances import MeasuredStep
from opparity.judge.steps.screen import Samples
from opparity.protocol.results import Findings
from opparity.protocol.tasks import StepTestTask
from opparity.runner.exchange import START, Received, Receiver
from opparity.runner.modes.trainer import Step
from opparity.runner.rank_context import RankContext
from opparity.runner.script.references import StepRequest
from opparity.runner.script.replicas import Replica, ReplicaRun, Replicas, ReplicaSetup
from opparity.runner.training.screened_steps import PerturbedSteps, PlainSteps, SentStep
from opparity.runner.training.step_screen import screen_steps


def run_step_screen(task: StepTestTask, rank_context: RankContext, setup: ReplicaSetup) -> Findings:
    with Replicas(task, rank_context, setup) as replicas:
        receiver, findings = Receiver(task, rank_context), Findings()
        references = _ScriptReferences(replicas)
        first = receiver.open(START)[0][0]["weights"]
        screen_steps(task, receiver, references, first).conclude(findings)
    return findings


class _PlainRun(ReplicaRun):
    """A replica that answers the candidate's step with how far that is from its own."""

    @cached_property
    def _steps(self) -> PlainSteps:
        assert isinstance(self._task, StepTestTask)
        return PlainSteps(self._task, self._state)

    def _begin_step(self, request: SentStep) -> None:
        self._steps.sent = request

    def on_gradients(self, gradients: dict[str, Array]) -> None:
        self._steps.on_gradients(gradients)

    def _reply(self, step: Step) -> MeasuredStep:
        return self._steps.finish(step.loss, step.activations)


class _PerturbedRun(ReplicaRun):
    """A replica without optimizers, which answers a StepRequest with samples of its results."""

    def _begin_step(self, request: StepRequest) -> None:
        self._loop.skips_updates = True
        self._steps = PerturbedSteps(self._task, self._state, self._rng)
        if request.units:
            self._steps.begin(request.weights or self._state.weight_views(), request.units)

    def on_gradients(self, gradients: dict[str, Array]) -> None:
        self._steps.on_gradients(gradients)

    def _reply(self, step: Step) -> Samples:
        return self._steps.finish(step.loss, step.activations)


class _ScriptReferences:
    """The screen's references. A script cannot go back a step, so a searcher tries each once."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._plain, self._follower = replicas.start(_PlainRun), replicas.start(_PerturbedRun)
        self._searcher: Replica | None = None

    def take_step(self, sent: SentStep, received: Received) -> MeasuredStep:
        self._sent = sent
        self._plain.send(sent)
        measured: MeasuredStep = self._plain.reply()
        return measured

    def follow(self) -> Samples:
        return self._step_perturbed(self._follower, 1.0)

    def search(self, units: float) -> Samples:
        if self._searcher and self._searcher.steps_taken > self._sent.index:
            self._replicas.end(self._searcher)
            self._searcher = None
        searcher = self._searcher = self._searcher or self._replicas.start(_PerturbedRun)
        while searcher.steps_taken < self._sent.index:
            searcher.send(StepRequest())
            searcher.reply()
        return self._step_perturbed(searcher, units)

    def _step_perturbed(self, replica: Replica, units: float) -> Samples:
        # Before the first step, a script may still load its weights. Both sides' are the same.
        replica.send(StepRequest(self._sent.before if self._sent.index else None, units))
        samples: Samples = replica.reply()
        return samples
