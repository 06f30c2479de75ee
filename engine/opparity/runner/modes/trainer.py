"""Defines `Trainer`, the interface that every mode implements."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import paddle

from opparity.arrays import Array
from opparity.errors import SetupError, Unavailable
from opparity.protocol.results import Shard
from opparity.protocol.tasks import WorkloadTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.randomness import seed_all
from opparity.runner.loading.op_tree import op_tree
from opparity.runner.loading.operators import Operator, import_named
from opparity.runner.modes.group import gather
from opparity.runner.rank_context import RankContext
from opparity.runner.workload.batches import Batch, Batches
from opparity.runner.workload.layers import find_layers
from opparity.runner.workload.objective import Objective
from opparity.runner.workload.recorder import Keeping, RecordedCall, Recorder
from opparity.spec.sides import SideSettings
from opparity.workload import Workload

# A model's outputs for a batch of any size, named as `named_tensors` names them.
Predict = Callable[[Batch], dict[str, Array]]
# Takes a step's gradients by parameter, averaged over the ranks and before any clipping. They may
# share the model's memory, and last only until it returns.
OnGradients = Callable[[dict[str, Array]], None]


@dataclass(frozen=True)
class Step:
    """What one training step produced on one rank.

    Attributes:
        loss: This rank's loss. The mean over the ranks is the step's loss.
        activations: The outputs of the layers that the manifest names.
    """

    loss: Array
    calls: list[RecordedCall]
    activations: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Prediction:
    """A model's outputs on one batch, and the calls of ops that produced them."""

    outputs: dict[str, Array]
    calls: list[RecordedCall]


class TrainingState(Protocol):
    """What can be seen of a side as it trains, be it a `Trainer` or the user's own script."""

    side: SideSettings

    @property
    def parameters(self) -> dict[str, Any]: ...

    @property
    def trained(self) -> list[str]: ...

    def weight_views(self) -> dict[str, Array]: ...

    def set_weights(self, weights: Iterable[tuple[str, Array]]) -> None: ...

    def programs(self) -> dict[str, dict[str, int]]: ...

    def inconclusive_reasons(self) -> list[str]: ...

    def notes(self) -> list[str]: ...

    def shard(self) -> Shard: ...


class Trainer(ABC):
    """Trains one side's copy of a workload in one mode, a step at a time.

    Up to five trainers live in one process and take steps in turn, so they must share no state.

    Attributes:
        ROUTES: The ways in which this mode saves and loads a model, named by their Paddle calls.
        on_gradients: Is called once in each step.
        only_hashes: Its caller keeps nothing of a step, so it need not copy it.
        skips_updates: Its caller sets the weights for each step, so it need not run its optimizer.
    """

    ROUTES: ClassVar[tuple[str, ...]]
    on_gradients: OnGradients | None = None
    only_hashes = skips_updates = False

    def __init__(
        self,
        task: WorkloadTask,
        rank_context: RankContext,
        operators: dict[str, Operator],
        keeps: Keeping = "results",
    ) -> None:
        self.side = task.side
        self._task, self._rank_context = task, rank_context
        self._recorder = Recorder(operators, self.side.functions, keeps)
        heartbeat.advance("setup", side=self.side.role)
        device.require_options(stream=self.side.stream, amp=self.side.amp)
        self._build()

    @classmethod
    @contextlib.contextmanager
    def process(cls, rank_context: RankContext) -> Iterator[None]:
        """Sets up what the mode needs once in each rank's process, such as a process group."""
        yield

    @abstractmethod
    def _build(self) -> None:
        """Calls `_make_workload`, and prepares to train it."""

    @abstractmethod
    def step(self, batch: Batch) -> Step:
        """Trains on one batch. It must end by calling `step_schedule`."""

    def prepared_step(self, batch: Batch) -> Callable[[], object]:
        """Returns a step for a benchmark to time, with nothing in it that a user's loop lacks."""
        return functools.partial(self.step, batch)

    @abstractmethod
    def weights(self) -> dict[str, Array]:
        """Returns copies of all parameters, trained or not, and of the buffers it can reach."""

    def weight_views(self) -> dict[str, Array]:
        """As `weights`, but they may share the model's memory, and so last for one step."""
        return self.weights()

    @abstractmethod
    def set_weights(self, weights: Iterable[tuple[str, Array]]) -> None:
        """Overwrites weights, by the names that `weights` uses, from arrays of any float type."""

    @abstractmethod
    def predict(self, batch: Batch) -> Prediction:
        """Runs the model as it is now, in evaluation mode, on a batch of any size."""

    @abstractmethod
    def save(self, route: str, folder: Path) -> None:
        """Saves the model by one of ROUTES. Every rank calls this with the same folder."""

    @abstractmethod
    def load(self, route: str, folder: Path) -> Predict:
        """Loads what `save` wrote. Every rank of a fresh process calls this on a new trainer."""

    def programs(self) -> dict[str, dict[str, int]]:
        """In a graph mode, how often each op appears in each program, without the recorder's."""
        return {}

    def inconclusive_reasons(self) -> list[str]:
        """Returns a sentence for each thing that the mode was asked to do and silently did not."""
        return []

    def notes(self) -> list[str]:
        """Returns a sentence for each thing it did that is right, but may surprise the user."""
        return []

    def shard(self) -> Shard:
        """Every rank trains the whole model."""
        return Shard()

    def _call_factory(self) -> Workload:
        task, side = self._task, self.side
        key = f"workloads.{task.workload}"
        # A factory that only the candidate has is under test, as the ops are.
        is_tested = side.role == "candidate" and side.factory != task.other.factory
        tree = op_tree(task.context) if is_tested else None
        path = side.factory or (tree or task.context).manifest.workloads[task.workload].factory
        if path is None:
            raise Unavailable(f"It needs a workload with a `factory`, and {key} is a script.")
        paddle.set_default_dtype(side.dtype)
        seed_all(task.context.seed)
        with tree.entered() if tree else contextlib.nullcontext():
            factory = import_named("a side's factory" if side.factory else f"{key}.factory", path)
            # Again, since only the first trainer in a process runs the module's own code.
            seed_all(task.context.seed)
            workload = _checked(factory(self._recorder.ops), path)
        self.factory_called_an_op = bool(self._recorder.calls)
        model = workload.model
        self._recorder.follow_layers(model, find_layers(model, task.layers, f"{key}.layers"))
        return workload

    def _make_workload(self) -> Workload:
        workload, side = self._call_factory(), self.side
        self.objective = Objective(workload)
        self.batches, self.eval_batches = (
            Batches(data, workload.collate, side.batch_size, side.dtype, self._rank_context)
            for data in (workload.data, _first_given(workload.eval_data, workload.data))
        )
        self.parameters = dict(workload.model.named_parameters())
        self.trained = [name for name, p in self.parameters.items() if not p.stop_gradient]
        return workload


def shared_weights(
    trainer: TrainingState, weights: Mapping[str, Array]
) -> Iterator[tuple[str, Array]]:
    """Yields those of another trainer's weights that this one has too.

    Graph modes have no buffers, and any tensor that `forward` assigns to a layer becomes one.
    """
    shapes = {name: values.shape for name, values in trainer.weight_views().items()}
    return ((name, values) for name, values in weights.items() if shapes.get(name) == values.shape)


def make_optimizer(workload: Workload) -> Any:
    assert workload.optimizer is not None
    return workload.optimizer(workload.model.parameters())


def step_schedule(optimizer: Any, loss: Array) -> None:
    """Advances the learning rate. Pass the workload's own optimizer, not a mode's wrapper."""
    schedule = compat.learning_rate_schedule(optimizer)
    if isinstance(schedule, paddle.optimizer.lr.ReduceOnPlateau):
        # On its own loss, each rank would come to another learning rate.
        with compat.eager_mode():
            losses = gather(float(loss))
        schedule.step(sum(losses) / len(losses))
    elif schedule is not None:
        schedule.step()


def _first_given(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


def _checked(workload: Any, path: str) -> Workload:
    if not isinstance(workload, Workload) or not isinstance(workload.model, paddle.nn.Layer):
        raise SetupError(
            f"{path} must return an opparity.Workload whose model is a paddle.nn.Layer."
        )
    if not callable(workload.optimizer):
        raise SetupError(
            f"{path}: `optimizer` must be a function of the parameters, as in "
            "`lambda params: paddle.optimizer.SGD(0.1, parameters=params)`."
        )
    return workload
