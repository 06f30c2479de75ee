"""Measures how far each tensor of one step is from the plain reference's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opparity.arrays import Array, rms, same_values
from opparity.judge.perturbations import error_of, error_ratio, median_error
from opparity.protocol.results import Phase


@dataclass(frozen=True)
class StepResult:
    """What one side computed in one step. An update is the change in a weight."""

    loss: Array
    gradients: dict[str, Array]
    updates: dict[str, Array]
    activations: dict[str, Array] = field(default_factory=dict)

    def tensors(self) -> dict[str, Array]:
        """Returns all but the updates, under the names that `Gap.tensor` uses."""
        activations = {f"output of {name}": values for name, values in self.activations.items()}
        gradients = {f"gradient of {name}": values for name, values in self.gradients.items()}
        return activations | {"loss": self.loss} | gradients


@dataclass(frozen=True)
class Gap:
    """One tensor's distance from the plain reference: the candidate's `error`, and the `noise`.

    Attributes:
        wrong: For an update, the elements that have been wrong too often for a flip, if any.
        since: The step at which the first of those was first wrong.
    """

    tensor: str
    phase: Phase
    found: Array
    expected: Array
    error: float
    noise: float
    wrong: Array | None = None
    since: int | None = None

    @property
    def parameter(self) -> str:
        return "" if self.phase == "forward" else self.tensor.partition(" of ")[2]

    @property
    def relative(self) -> float:
        return float(np.fmin(np.divide(self.error, rms(self.expected)), 1.0))

    def is_outside(self, allowed: float) -> bool:
        return not (self.error <= allowed * self.noise or same_values(self.found, self.expected))

    def share(self, allowed: float) -> float | None:
        """Returns the error as a share of the tolerance, or None if it could not be measured."""
        if self.is_outside(allowed):
            return error_ratio(self.error, allowed * self.noise)
        if not np.isfinite([self.error, self.noise]).all():
            return None
        return self.error / (allowed * self.noise) if self.error else 0.0


def measure_gaps(
    candidate: StepResult, reference: StepResult, perturbed: Sequence[StepResult], unit: float
) -> Iterator[Gap]:
    """Measures the activations, the loss and the gradients, in the order of computation."""

    def gap(
        tensor: str, phase: Phase, found: Array, expected: Array, runs: list[Array], size: float
    ) -> Gap:
        noise = max(median_error(runs, expected), unit * size)
        return Gap(tensor, phase, found, expected, error_of(found, expected), noise)

    for name, expected in reference.activations.items():
        if (found := candidate.activations.get(name)) is not None:
            runs = [run.activations.get(name, expected) for run in perturbed]
            yield gap(f"output of {name}", "forward", found, expected, runs, rms(expected))
    # A small loss is a difference of larger numbers, and rounds at their size.
    size, runs = max(rms(reference.loss), 1.0), [run.loss for run in perturbed]
    yield gap("loss", "forward", candidate.loss, reference.loss, runs, size)
    # A gradient that is 0 in theory is all rounding, at the size of the others.
    size = max(map(rms, reference.gradients.values()), default=0.0)
    for name, expected in reversed(reference.gradients.items()):
        found = candidate.gradients.get(name, np.zeros_like(expected))
        runs = [run.gradients.get(name, expected) for run in perturbed]
        yield gap(f"gradient of {name}", "backward", found, expected, runs, size)
