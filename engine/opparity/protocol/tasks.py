"""The tasks that the engine sends to the runner."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.protection.layer import Layer
from opparity.protocol.results import (
    Signature,
)
from opparity.spec.manifest import Flags, Manifest
from opparity.spec.sides import SideSettings

PERTURBED_RUNS = 3

# Ways to save and load a model, each with the batch size at which it failed, or 0 for any.
SkippedRoutes = frozenset[tuple[str, int]]


@dataclass(frozen=True)
class BuiltLibrary:
    """A compiled library of the run. `names` are those under which the user's code imports it.

    It `lacks_cuda` if its CUDA sources were left out, and has no `path` if it has no others. Once
    it has been described, `protos` has Paddle's definitions of its ops, in hexadecimal. It
    `has_fast_math` if nvcc was told to divide or to take square roots approximately.
    """

    path: Path | None
    names: list[str]
    lacks_cuda: bool = False
    protos: list[str] | None = None
    has_fast_math: bool = False


@dataclass(frozen=True)
class TaskContext:
    """What the tasks of one side share.

    Attributes:
        build_server: The folder through which `cpp_extension.load` gets its library.
        functions: What the libraries export through pybind11.
        ops: Another tree, whose libraries and `call`s are judged in place of this one's.
        replaced_ops: Ops with a known fault, whose references the candidate calls in their place.
        gpus: The UUIDs of the GPUs that the ranks may use. With none, they see all.
        launcher: The command under which each rank runs, such as compute-sanitizer.
    """

    root: Path
    manifest: Manifest
    seed: int
    device: str = DEFAULT_DEVICE
    flags: Flags = field(default_factory=dict)
    libraries: list[BuiltLibrary] = field(default_factory=list)
    build_server: Path | None = None
    signatures: dict[str, Signature] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)
    ops: "TaskContext | None" = None
    replaced_ops: frozenset[str] = frozenset()
    gpus: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()


@dataclass(frozen=True)
class DescribeTask:
    """Loads the library. Its result is a Description."""

    context: TaskContext


@dataclass(frozen=True)
class Link:
    """Ties two tasks that run at once, through a shared folder.

    The candidate's task hands its first weights and its batches to the reference's. With
    `whole_steps`, it also hands over the result of each step. It runs at most `steps_ahead` steps
    before the reference, so that a long run needs no more disk than a short one.
    """

    folder: Path
    whole_steps: bool
    steps_ahead: int


@dataclass(frozen=True)
class KnownTexts:
    """A mismatch in training is known if its summary holds one of `texts`.

    `subject` is what a summary blames for a mismatch that no single call of an op shows.
    """

    texts: tuple[str, ...]
    subject: str
    ranks: int


@dataclass(frozen=True, kw_only=True)
class WorkloadTask:
    """Something that one side does with a workload. Each subclass is one purpose.

    Attributes:
        other: The side that this one is compared with.
        layers: The layers whose outputs are captured.
    """

    # The task's name in a report's `timings`.
    purpose: ClassVar[str]

    context: TaskContext
    workload: str
    side: SideSettings
    other: SideSettings
    steps: int
    layers: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TrainTask(WorkloadTask):
    """Trains, captures each step, and saves the model. Its result is a Trace.

    Attributes:
        skip: The routes that the reference could not save the model by.
        most_model_bytes: It does not train a larger model, but raises LargeModel.
    """

    purpose = "train"

    keep_activations: bool = False
    link: Link | None = None
    skip: SkippedRoutes = frozenset()
    most_model_bytes: int | None = field(default=None, compare=False)


class ProbeTask(WorkloadTask):
    """Trains until a gradient has passed through each op. Its result is a Trace."""

    purpose = "probe"


class ControlTask(WorkloadTask):
    """Trains, only to show that this side can. It has no result."""

    purpose = "control"


class BandTask(WorkloadTask):
    """Trains the reference from perturbed weights. Its result is the array `losses`."""

    purpose = "band"


@dataclass(frozen=True, kw_only=True)
class ShadowTask(WorkloadTask):
    """Trains, and compares each call of an op with its reference. Its result is Findings.

    Attributes:
        sizes: The batch sizes on which the trained model is then evaluated in the same way.
        screens: Only the calls that the call screen does not clear are judged in full.
    """

    purpose = "shadow"

    sizes: frozenset[int]
    known: KnownTexts | None
    screens: bool = False


@dataclass(frozen=True, kw_only=True)
class StepTestTask(WorkloadTask):
    """Retakes each step of the linked candidate with the reference. Its result is Findings.

    Attributes:
        op_errors: The largest relative error that the shadow accepted in any op, up to each step.
        stops_at_power: It takes only as many steps as it needs to state its power.
    """

    purpose = "step"

    link: Link
    op_errors: list[float]
    known: KnownTexts | None
    stops_at_power: bool = False


class StepScreenTask(StepTestTask):
    """Clears the linked candidate's steps cheaply. Its result is Findings, perhaps with a doubt."""

    purpose = "screen"


@dataclass(frozen=True, kw_only=True)
class EvaluateTask(WorkloadTask):
    """Loads a saved model by each route, and evaluates it. Its result is Evaluated.

    Attributes:
        trained: The folder of the TrainTask that saved the model.
        batches: The folder of the reference's EvaluateTask, whose batches this one reuses.
        skip: The routes that failed with the reference.
        sizes: The batch sizes that the reference could evaluate.
        metric: What to measure on all the evaluation data, in place of keeping outputs.
    """

    purpose = "evaluate"

    trained: Path
    batches: Path | None = None
    skip: SkippedRoutes
    sizes: frozenset[int] = frozenset()
    metric: str | None = None


@dataclass(frozen=True, kw_only=True)
class OutputTestTask(WorkloadTask):
    """Compares the saved candidate's outputs with the reference's. Its result is Findings.

    Attributes:
        trained: The folder of the TrainTask whose last weights the reference is given.
        batches: The folder of the reference's EvaluateTask.
        outputs: The folder of the candidate's EvaluateTask.
        op_error: The largest relative error that the shadow accepted in any op.
        finds_power: Whether to find the test's power, which takes twelve more perturbed runs.
    """

    purpose = "review"

    trained: Path
    batches: Path
    outputs: Path
    op_error: float
    finds_power: bool
    known: KnownTexts | None


@dataclass(frozen=True)
class OpTask:
    """Checks one op on its cases, or only tries the reference on case `export` and saves that.

    Its result is Findings. It goes on past a mismatch whose summary holds a text in `known`. With
    `start`, it resumes after a known failure, and only looks for a mismatch from that case on.
    If case `export` is a steered one, `steered` has its description from the Position.
    """

    context: TaskContext
    op: str
    dtype: str
    skip: frozenset[int] = frozenset()
    export: int | None = None
    known: tuple[str, ...] = ()
    start: int = 0
    steered: str | None = None


@dataclass(frozen=True)
class HugeTask:
    """Checks one op on a tensor of over 2^31 elements. Its result is Findings."""

    context: TaskContext
    op: str
    dtype: str


@dataclass(frozen=True)
class ReplayTask:
    """Judges a saved case, and saves a smaller one that still fails. Its result is Findings."""

    context: TaskContext
    case: Path
    shrink: bool


@dataclass(frozen=True)
class JudgeTask:
    """Judges the samples that a recorded command puts in `spool`, until the spool says to end.

    It throws away those of the ops that are `given_up`, whose references keep ending the process.
    """

    context: TaskContext
    spool: Path
    given_up: frozenset[str]


@dataclass(frozen=True)
class OpSideTask:
    """One side of a comparison of an op, through files in `folder`. Its result is Findings.

    The reference's side writes the cases and its results, and the candidate's adds those of its
    own results that differ. The reference's side then judges them. `known` is as in OpTask.
    """

    context: TaskContext
    op: str
    side: SideSettings
    other: SideSettings
    folder: Path
    purpose: Literal["record", "judge"]
    exact: bool = False
    known: tuple[str, ...] = ()


@dataclass(frozen=True)
class TimedCaseTask:
    """Makes one of an op's benchmark cases, and saves it as `file` for the timed processes.

    Without a file, it runs a `test` of the op on that case. "values" judges it as an op check
    would and "leak" seeks a leak, and both give Findings. "audit" gives an Audit.
    """

    context: TaskContext
    op: str
    side: SideSettings
    dtype: str
    case: str
    file: Path | None = None
    test: Literal["values", "audit", "leak"] = "values"


@dataclass(frozen=True)
class TimeTask:
    """Times an op on the saved `case`, or else a workload, whenever it is given a turn.

    `opparity.protocol.timing` describes the pipes in the folder `turns`, and the answer. With a
    `test`, a workload takes no turns. Its ops get that test instead, which gives a WorkloadAudit.
    """

    context: TaskContext
    subject: str
    side: SideSettings
    turns: Path
    case: Path | None
    lists_code: bool
    test: Literal["audit", "leak"] | None = None


# The tasks that run on one side of a comparison.
SideTask = WorkloadTask | OpSideTask | TimedCaseTask | TimeTask
Task = DescribeTask | OpTask | HugeTask | ReplayTask | JudgeTask | SideTask


@dataclass(frozen=True)
class Request:
    """A task as it is sent to the runner, with where and how long it may run.

    `timeout` is how many seconds the task may go without progress. `layer` takes its writes.
    """

    task: Task
    ranks: int
    timeout: float
    folder: Path
    layer: Layer

    @property
    def only_starts_scripts(self) -> bool:
        """Its ranks run none of the user's code, and give each run of the script its own layer."""
        task = self.task
        if not isinstance(task, BandTask | StepTestTask):
            return False
        return task.context.manifest.workloads[task.workload].script is not None

    def pickled(self) -> bytes:
        stream = io.BytesIO()
        _PortablePickler(stream, protocol=5).dump(self)
        return stream.getvalue()


class _PortablePickler(pickle.Pickler):
    """The runner may be another Python version, and those keep Path in different modules."""

    def reducer_override(self, obj: Any) -> Any:
        return (_path, (str(obj),)) if isinstance(obj, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
