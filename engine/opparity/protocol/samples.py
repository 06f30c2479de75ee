"""The calls that a recorded command samples, and the folder in which they wait for the judge."""

import contextlib
import os
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from opparity.arrays import Array
from opparity.protocol.results import Findings, Mismatch, Phase, Signature


@dataclass
class SavedTensor:
    """Takes a tensor's place in a sample's arguments or result.

    Attributes:
        passes_gradient: A gradient could pass through it. For an input, the one that this call
            sent back is known too, even if that was none.
        gradient: What flowed into an output, or what this call alone sent back to an input.
        is_uncertain: A gradient came back to this input, and this call's part of it is not known.
        after: An input as the op left it, if the op changed it.
    """

    values: Array
    dtype: str
    passes_gradient: bool = False
    gradient: Array | None = None
    is_uncertain: bool = False
    after: Array | None = None


@dataclass(frozen=True)
class CandidateCode:
    """What a process knows of the code behind an op, which the judge does not load.

    Attributes:
        signature: Of a registered op that has no wrapper.
        compiled: The ops and pybind11 functions that the process has loaded.
        modules: The names under which it imported their libraries.
        names_used: The names in a wrapper's code.
        defined_at: The file and first line of a wrapper that is a plain function.
    """

    signature: Signature | None
    compiled: list[str]
    modules: list[str]
    names_used: list[str] = field(default_factory=list)
    defined_at: tuple[str, int] | None = None


@dataclass
class Sample:
    """One real call of an op, with all that went in and came out.

    Attributes:
        number: Counts the process's calls of the op, from 1.
        random: The pickled random streams before the call, unless they are a GPU's.
        ran_compiled: Compiled code ran in the call.
    """

    op: str
    number: int
    layer: str | None
    phase: Phase
    code: CandidateCode
    args: list[Any]
    kwargs: dict[str, Any]
    random: bytes | None
    result: Any = None
    ran_compiled: bool = False


@dataclass(frozen=True)
class Judgement:
    """What the judge made of one sample.

    Attributes:
        number: The sample's.
        gradients: The inputs whose gradients were judged. Those in `uncertain` could not be.
        unjudged: Why the op cannot pass if its last sample is like this one.
        failure: Why the reference gave no answer.
    """

    number: int = 0
    findings: Findings = field(default_factory=Findings)
    mismatches: list[Mismatch] = field(default_factory=list)
    gradients: list[str] = field(default_factory=list)
    uncertain: list[str] = field(default_factory=list)
    unjudged: str | None = None
    failure: str | None = None


class SampleName(NamedTuple):
    """What a sample's file is called, so that it can be placed even if it kills the judge."""

    time: int
    process: str
    rank: int
    op: str
    step: int

    @classmethod
    def parse(cls, name: str) -> "SampleName":
        moment, process, rank, op, step = name.split("+")
        return cls(int(moment), process, int(rank), op, int(step))

    def __str__(self) -> str:
        return "+".join(map(str, self))


class Spool:
    """A sample is renamed from `waiting` to `current`, and its Judgement then appears in `judged`.

    Attributes:
        cases: Holds the replay file of a sample that mismatched.
        costs: Holds for each op how many seconds the judge took over its recent samples.
        end: Tells the judge that no more samples will come.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.end = folder, folder / "end"
        self.waiting, self.current = folder / "waiting", folder / "current"
        self.judged, self.cases, self.costs = folder / "judged", folder / "cases", folder / "costs"

    def create(self) -> None:
        for each in (self.waiting, self.current, self.judged, self.cases, self.costs):
            each.mkdir(parents=True)

    def post(self, sample: Sample, process: str, rank: int, step: int) -> Path:
        name = SampleName(time.time_ns(), process, rank, sample.op, step)
        path = self.waiting / str(name)
        with self._writing(path) as file:
            # Straight into the file, which spares a copy of the arrays.
            pickle.dump(sample, file, protocol=5)
        return path

    def write(self, path: Path, content: bytes) -> None:
        with self._writing(path) as file:
            file.write(content)

    def cost(self, op: str) -> float | None:
        with contextlib.suppress(OSError, ValueError):
            return float((self.costs / op).read_bytes())
        return None

    @contextlib.contextmanager
    def _writing(self, path: Path) -> Iterator[BinaryIO]:
        """Makes a file appear whole, or not at all."""
        draft = self.folder / f"draft-{os.getpid()}"
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
