"""The tasks that the engine sends to the runner."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from opparity.protection.layer import Layer
from opparity.protocol.results import (
    Signature,
)
from opparity.spec.manifest import Flags, Manifest
from opparity.spec.sides import SideSettings

PERTURBED_RUNS = 3

Purpose = Literal["train", "probe", "control", "band", "shadow", "step", "evaluate", "review"]


@dataclass(frozen=True)
class BuiltLibrary:
    """`names` are those under which the user's code imports it.

    It `lacks_cuda` if its CUDA sources were left out, and has no `path` if it has no others.
    Once it has been described, `protos` has Paddle's definitions of its ops, in hexadecimal.
    """

    path: Path | None
    names: list[str]
    lacks_cuda: bool = False
    protos: list[str] | None = None


@dataclass(frozen=True)
class TaskContext:
    """What the tasks of one session share.

    Attributes:
        build_server: The folder through which a `cpp_extension.load` gets its library from the engine.
        functions: What the libraries export through pybind11.
        ops: Another tree, whose libraries and `call`s are judged in place of this one's.
        replaced_ops: Ops with a known fault, whose references the candidate calls in their place.
    """

    root: Path
    manifest: Manifest
    seed: int
    device: str = "cpu"
    flags: Flags = field(default_factory=dict)
    libraries: list[BuiltLibrary] = field(default_factory=list)
    build_server: Path | None = None
    signatures: dict[str, Signature] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)
    ops: "TaskContext | None" = None
    replaced_ops: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DescribeTask:
    """Loads the library. Answered by a Description."""

    context: TaskContext


@dataclass(frozen=True)
class Link:
    """Ties two tasks that run at once. The candidate's hands its first weights and its batches to
    the reference's, and with `whole_steps` also what each step came to.
    """

    folder: Path
    whole_steps: bool


@dataclass(frozen=True)
class KnownTexts:
    """A mismatch in training is known if its summary holds one of `texts`.

    `subject` is what a summary blames for a mismatch that no single call of an op shows.
    """

    texts: tuple[str, ...]
    subject: str
    ranks: int


@dataclass(frozen=True)
class TrainTask:
    """Runs a workload on one side.

    | Purpose | Does | Answer |
    | train | Trains freely, and saves | Trace |
    | probe | Trains until a gradient has passed through each op, or only predicts | Trace |
    | control | Trains, to show that it can | |
    | band | Trains from perturbed weights | |
    | shadow | Judges each call of an op | Findings |
    | step | Judges the linked candidate's steps | Findings |
    | evaluate | Loads what `trained` saved, and evaluates it | Evaluated |
    | review | Judges `reviewed`, by the weights that `trained` ended with | Findings |

    Attributes:
        op_errors: The largest relative error that the shadow accepted in any op, up to each step.
        trained: The folder of a finished `train` task.
        evaluated: The folder of the reference's `evaluate` task, whose batches are taken.
        reviewed: That of the candidate's.
        skip: Routes that the reference could not take, each with a batch size or 0 for any.
        sizes: The batch sizes that the reference could evaluate.
        known: The faults that a task which judges leaves out of its answer.
    """

    context: TaskContext
    workload: str
    side: SideSettings
    other: SideSettings
    steps: int
    purpose: Purpose
    layers: list[str] = field(default_factory=list)
    keep_activations: bool = False
    link: Link | None = None
    op_errors: list[float] = field(default_factory=list)
    trained: Path | None = None
    evaluated: Path | None = None
    reviewed: Path | None = None
    skip: frozenset[tuple[str, int]] = frozenset()
    sizes: frozenset[int] = frozenset()
    metric: str | None = None
    known: KnownTexts | None = None


@dataclass(frozen=True)
class OpTask:
    """Checks one op on its cases, or only tries the reference on case `export` and saves that.

    Answered by Findings. It goes on past a mismatch whose summary holds a text in `known`. With
    `start`, it resumes after a known failure, and only looks for a mismatch from that case on.
    """

    context: TaskContext
    op: str
    dtype: str
    skip: frozenset[int] = frozenset()
    export: int | None = None
    known: tuple[str, ...] = ()
    start: int = 0


@dataclass(frozen=True)
class ReplayTask:
    """Judges a saved case, and saves a smaller one that still fails. Answered by Findings."""

    context: TaskContext
    case: Path
    shrink: bool


@dataclass(frozen=True)
class OpSideTask:
    """One side of a comparison of an op, through files in `folder`. Answered by Findings.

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

    Without a file, it judges the op on that case, and is answered by Findings.
    """

    context: TaskContext
    op: str
    dtype: str
    case: str
    file: Path | None


@dataclass(frozen=True)
class TimeTask:
    """Times an op on the saved `case`, or else a workload, whenever it is given a turn.

    `opparity.protocol.timing` describes the pipes in the folder `turns`, and the answer.
    """

    context: TaskContext
    subject: str
    side: SideSettings
    turns: Path
    case: Path | None
    lists_code: bool


Task = DescribeTask | TrainTask | OpTask | OpSideTask | ReplayTask | TimedCaseTask | TimeTask


@dataclass(frozen=True)
class Request:
    """`timeout` is how many seconds a task may go without progress. `layer` takes its writes."""

    task: Task
    ranks: int
    timeout: float
    folder: Path
    layer: Layer

    @property
    def only_starts_scripts(self) -> bool:
        """Its ranks run none of the user's code, and give each run of the script its own layer."""
        task = self.task
        if not isinstance(task, TrainTask) or task.purpose not in ("band", "step"):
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
