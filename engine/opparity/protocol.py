"""What the engine and the runner say to each other.

Requests go to the runner as pickles. Answers come from a process that ran a commit's code, so
they come back as JSON and arrays, which the engine bounds and validates against these types.
"""

import io
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from opparity.protection.layer import Layer
from opparity.sides import Side, SideSettings
from opparity.spec import Flags, Manifest

RESULT_FILE = "result.json"
ARRAYS_FILE = "arrays.npz"
ERROR_FILE = "error.json"
CASE_FILE = "case.npz"
LOG_FILE = "log.txt"
CAPTURE_FILE = "capture.npz"
# Says that a build needs files which the rank wrote.
KEEP_LAYER_FILE = "keep-layer"

NUDGED_RUNS = 3

Purpose = Literal["train", "probe", "control", "band", "shadow", "step", "evaluate", "review"]
Phase = Literal["forward", "backward", "update", "evaluate"]
PHASES: tuple[Phase, ...] = ("forward", "backward", "update", "evaluate")


def rank_folder(folder: Path, rank: int) -> Path:
    return folder / f"rank{rank}"


def ended_marker(link_folder: Path, role: Side) -> Path:
    return link_folder / f"{role}-ended"


@dataclass(frozen=True)
class Signature:
    """A compiled op as its library registers it. Names are in lower case."""

    inputs: list[str]
    attrs: list[str]
    outputs: list[str]
    optional: list[str]
    in_place: list[str]
    has_grad: bool
    has_double_grad: bool
    backward_in_place: bool
    list_inputs: list[str] = field(default_factory=list)
    attr_types: dict[str, str] = field(default_factory=dict)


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
class Context:
    """What the tasks of one session share.

    Attributes:
        desk: The folder through which a `cpp_extension.load` gets its library from the engine.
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
    desk: Path | None = None
    signatures: dict[str, Signature] = field(default_factory=dict)
    functions: list[str] = field(default_factory=list)
    ops: "Context | None" = None
    replaced_ops: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DescribeTask:
    """Loads the library. Answered by a Description."""

    context: Context


@dataclass(frozen=True)
class Link:
    """Ties two tasks that run at once. The candidate's hands its first weights and its batches to
    the reference's, and with `whole_steps` also what each step came to.
    """

    folder: Path
    whole_steps: bool


@dataclass(frozen=True)
class KnownTexts:
    """A breach in training is known if its summary holds one of `texts`.

    `subject` is what a summary blames for a breach that no single call of an op shows.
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
    | band | Trains from nudged weights | |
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

    context: Context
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

    Answered by Findings. It goes on past a breach whose summary holds a text in `known`. With
    `start`, it resumes after a known failure, and only looks for a breach from that case on.
    """

    context: Context
    op: str
    dtype: str
    skip: frozenset[int] = frozenset()
    export: int | None = None
    known: tuple[str, ...] = ()
    start: int = 0


@dataclass(frozen=True)
class ReplayTask:
    """Judges a saved case, and saves a smaller one that still fails. Answered by Findings."""

    context: Context
    case: Path
    shrink: bool


@dataclass(frozen=True)
class OpSideTask:
    """One side of a comparison of an op, through files in `folder`. Answered by Findings.

    The reference's side writes the cases and its results, and the candidate's adds those of its
    own results that differ. The reference's side then judges them. `known` is as in OpTask.
    """

    context: Context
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

    context: Context
    op: str
    dtype: str
    case: str
    file: Path | None


@dataclass(frozen=True)
class TimeTask:
    """Times an op on the saved `case`, or else a workload, whenever it is given a turn.

    `opparity.turns` describes the pipes in the folder `turns`, and the answer.
    """

    context: Context
    subject: str
    side: SideSettings
    turns: Path
    case: Path | None
    lists_code: bool


Task = DescribeTask | TrainTask | OpTask | OpSideTask | ReplayTask | TimedCaseTask | TimeTask


@dataclass(frozen=True)
class Request:
    """`patience` is how many seconds a task may go without progress. `layer` takes its writes."""

    task: Task
    ranks: int
    patience: float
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


@dataclass
class Position:
    """Where a process last said that it was."""

    phase: str = "start"
    side: Side = "reference"
    step: int | None = None
    op: str | None = None
    layer: str | None = None
    route: str | None = None
    case: int | None = None
    case_name: str | None = None
    lenient: bool = False


@dataclass(frozen=True)
class Raised:
    """`paddle_call` is the call into Paddle that raised, with the place that made it."""

    message: str
    kind: Literal[
        "unavailable",
        "setup",
        "self-comparison",
        "library",
        "other side",
        "no kernel",
        "ours",
        "other",
    ]
    paddle_call: str | None = None


@dataclass(frozen=True)
class Ending:
    """How a task's processes ended. If badly, `rank` is the one to blame."""

    status: Literal["finished", "raised", "crashed", "exited", "hung"]
    longest_silence: float
    rank: int = 0
    code: int = 0
    position: Position = field(default_factory=Position)


@dataclass(frozen=True)
class Description:
    paddle: str
    numpy: str
    signatures: dict[str, Signature]
    functions: list[str]
    # For each of the context's libraries.
    protos: list[list[str]]


@dataclass
class OpUse:
    """What one side's training did with one op. It `wraps` compiled ones, or is one."""

    calls: int = 0
    first_step: int = 0
    wraps: list[str] = field(default_factory=list)
    wants_gradient: bool = False
    passed_gradient: bool = False


@dataclass(frozen=True)
class Trace:
    """One rank's run. Its arrays are `losses`, and `digests` with a row for each step.

    Attributes:
        shapes: A digest of the parameters' names and shapes.
        programs: In a graph mode, how often each op appears in each program.
        doubts: The mode's own reasons why this run may have shown nothing.
        unsaved: Why the model could not be saved by a route.
        ended_after: How many steps a script took, if it ended by itself before the task's.
        ignored_amp: The dtypes of the user's own `auto_cast`s that had no effect.
    """

    first_weights: int
    shapes: int
    weights_moved: bool
    dtypes: list[str]
    ops: dict[str, OpUse]
    compiled_ops_run: list[str]
    custom_ops_loaded: list[str]
    programs: dict[str, dict[str, int]]
    doubts: list[str]
    unsaved: dict[str, str]
    notes: list[str] = field(default_factory=list)
    ended_after: int | None = None
    ignored_amp: list[str] = field(default_factory=list)


DIGEST_COLUMNS = (
    "batch",
    "activations",
    "loss",
    "op gradients",
    "gradients",
    "parameters",
    "running state",
)


@dataclass(frozen=True)
class Attempt:
    """One batch through a model that was saved and loaded by one route."""

    route: str
    size: int
    digest: int | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Measure:
    value: float | None
    samples: int
    is_constant: bool


@dataclass(frozen=True)
class Evaluated:
    attempts: list[Attempt]
    measure: Measure | None = None


@dataclass(frozen=True)
class Breach:
    """A result outside its allowance. `claim` completes a sentence that begins with the op."""

    claim: str
    tensor: str
    phase: Phase
    evidence: list[str]
    cause: str | None = None
    ratio: float | None = None
    op: str | None = None
    layer: str | None = None
    step: int | None = None
    rank: int | None = None
    case_name: str | None = None

    def on_its_case(self, op: str) -> str:
        return f"{op}{self.claim} on {self.case_name}."

    def is_known_on_its_case(self, op: str, texts: Iterable[str]) -> bool:
        return any(text in self.on_its_case(op) for text in texts)

    def in_training(self, subject: str, rank: int) -> str:
        when = f" from step {self.step}"
        if self.phase == "evaluate":
            when = " in evaluation" if self.op else ""
        layer = f", layer {self.layer}" if self.layer else ""
        return f"{subject}{self.claim}{when} (rank {rank}{layer})."


@dataclass(frozen=True)
class Errors:
    """Each tensor's error over its allowance, in the first `steps` steps.

    A column has the worst of `width` steps, or None if it was measured at none of them.
    """

    steps: int
    width: int
    rows: dict[str, list[float | None]]


@dataclass
class Findings:
    """What judging came to, up to the first breach."""

    breach: Breach | None = None
    compared: int = 0
    same_bits: bool = True
    used_limit: bool = False
    used_compare: bool = False
    error_ratio: float = 0.0
    relative_error: float = 0.0
    power: dict[str, float] = field(default_factory=dict)
    unseen_ops: list[str] = field(default_factory=list)
    drew_random_numbers: bool = False
    errors: Errors | None = None
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
