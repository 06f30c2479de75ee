"""Runs the perturbed references of the band and the step test as replicas of a script."""

import collections
import itertools
from typing import Any

import numpy as np

from opparity.arrays import Array
from opparity.judge.steps.gaps import StepResult
from opparity.protocol.results import Findings
from opparity.protocol.tasks import PERTURBED_RUNS, BandTask, StepTestTask, WorkloadTask
from opparity.runner.exchange import Peers, Received, Receiver
from opparity.runner.ports import free_ports
from opparity.runner.rank_context import RankContext
from opparity.runner.script.replicas import Replica, ReplicaSetup, StepReply, StepRequest
from opparity.runner.training.step_test import StepTest

# A step may owe something to those just before it: a hidden state, or another model's output.
_STEPS_RETAKEN = 4
# Each try of a search is a further run of the script. Most searches need no more than these.
_SEARCHERS_KEPT = 4


class _Replicas:
    """Starts and ends replicas. Every rank must do so for the same ones, in the same order."""

    def __init__(self, task: WorkloadTask, rank_context: RankContext, setup: ReplicaSetup) -> None:
        self._task, self._rank_context, self._setup = task, rank_context, setup
        self._peers = Peers(rank_context.folder.parent, rank_context)
        self._numbers = itertools.count()
        self._running: list[Replica] = []

    def __enter__(self) -> "_Replicas":
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        if error is None:
            self._peers.wait_for_all()
        for replica in self._running:
            replica.send(None)
        for replica in self._running:
            replica.close()

    def start(self) -> Replica:
        ports = self._peers.gather(np.array(free_ports(self._rank_context.ranks)))[0].tolist()
        replica = Replica(self._task, self._rank_context, self._setup, next(self._numbers), ports)
        self._running.append(replica)
        return replica

    def end(self, replica: Replica) -> None:
        self._peers.wait_for_all()
        self._running.remove(replica)
        replica.close()


def _step_together(replicas: list[Replica], requests: list[StepRequest]) -> list[StepReply]:
    for replica, request in zip(replicas, requests, strict=True):
        replica.send(request)
    return [replica.reply() for replica in replicas]


def run_band(task: BandTask, rank_context: RankContext, setup: ReplicaSetup) -> None:
    losses = np.empty((PERTURBED_RUNS, task.steps))
    with _Replicas(task, rank_context, setup) as replicas:
        runs = [replicas.start() for _ in range(PERTURBED_RUNS)]
        for index in range(task.steps):
            replies = _step_together(runs, [StepRequest(units=0 if index else 1)] * PERTURBED_RUNS)
            losses[:, index] = [reply.result.loss for reply in replies]
    rank_context.save_arrays(losses=losses)


def run_step_test(task: StepTestTask, rank_context: RankContext, setup: ReplicaSetup) -> Findings:
    with _Replicas(task, rank_context, setup) as replicas:
        receiver, findings = Receiver(task, rank_context), Findings()
        test = StepTest(
            task, rank_context, receiver, _ScriptReferences(replicas, findings), findings
        )
        test.run(receiver.first_weights())
    return findings


class _ScriptReferences:
    """The step test's references as replicas, each of which reads its own data.

    A script cannot go back a step, so each try of a search needs another replica.
    """

    def __init__(self, replicas: _Replicas, findings: Findings) -> None:
        self.untrained: set[str] = set()
        self._replicas, self._findings = replicas, findings
        self._followers = [replicas.start() for _ in range(1 + PERTURBED_RUNS)]
        self._searchers: list[Replica] = []
        self._recent: collections.deque[dict[str, Array] | None]
        self._recent = collections.deque(maxlen=_STEPS_RETAKEN)
        self._index = 0

    def shared(self, weights: dict[str, Array]) -> dict[str, Array]:
        """Keeps all, since a script may add a model at any step. Each replica takes what it has."""
        return weights

    def take_step(
        self, index: int, weights: dict[str, Array], received: Received
    ) -> list[StepResult]:
        # Before the first step, a script may still load its weights. Both sides' are the same.
        self._recent.append(weights if index else None)
        self._index = index
        requests = [
            StepRequest(self._recent[-1], units, True) for units in [0, *[1] * PERTURBED_RUNS]
        ]
        plain, *perturbed = _step_together(self._followers, requests)
        self.untrained.clear()
        self.untrained.update(weights.keys() - set(plain.trained))
        self._findings.drew_random_numbers |= plain.drew_random_numbers and not index
        return [reply.result for reply in (plain, *perturbed)]

    def search(self, units: float) -> StepResult:
        searcher = next((s for s in self._searchers if s.steps_taken <= self._index), None)
        searcher = searcher or self._replicas.start()
        while True:
            behind = self._index - searcher.steps_taken
            is_recent = behind < len(self._recent)
            searcher.send(
                StepRequest(self._recent[-1 - behind], units, not behind)
                if is_recent
                else StepRequest()
            )
            reply = searcher.reply()
            if not behind:
                break
        if searcher not in self._searchers:
            if len(self._searchers) < _SEARCHERS_KEPT:
                self._searchers.append(searcher)
            else:
                self._replicas.end(searcher)
        return reply.result
