"""The zoo's kernels, read from the list at the top of each family's source."""

import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

ZOO = Path(__file__).parent / "zoo"

_ENTRY = re.compile(r'^  X\((\w+), (\w+),[\s\\]+"(.+)"\)', re.MULTILINE)


class Label(Enum):
    CORRECT = "correct"
    FAULTY = "faulty"
    FAULTY_IN_FLOAT64 = "faulty_in_float64"
    # The manifest gives these no inputs, so that a training check has to find them.
    FAULTY_IN_TRAINING = "faulty_in_training"


@dataclass(frozen=True)
class Kernel:
    """One kernel of the zoo. Its family is the op that it implements, and its file's name."""

    name: str
    family: str
    label: Label
    description: str

    @property
    def correct(self) -> bool:
        return self.label is Label.CORRECT

    @property
    def dtypes(self) -> list[str]:
        """The dtypes to check: two for a correct kernel, and one for a faulty kernel."""
        if self.correct:
            return ["float32", "float64"]
        return ["float64" if self.label is Label.FAULTY_IN_FLOAT64 else "float32"]

    @property
    def checks(self) -> str:
        """The glob of the checks that judge it."""
        kind = "training" if self.label is Label.FAULTY_IN_TRAINING else "op"
        return f"{kind}/{self.name}/*"


def kernels() -> list[Kernel]:
    return [
        Kernel(name, source.stem, Label(label), description)
        for source in sorted(ZOO.glob("ops/*.cc"))
        for name, label, description in _ENTRY.findall(source.read_text(encoding="utf-8"))
    ]
