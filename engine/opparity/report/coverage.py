"""What an op check ran of the op's C++ and CUDA, and its wording."""

from pydantic import BaseModel, ConfigDict

from opparity.text import counted


class SourceRange(BaseModel):
    """Lines that never ran, or with `partly`, a statement with a branch that was never taken.

    `source_text` has the first of these lines. It is withheld from a public project's visitors.
    """

    model_config = ConfigDict(frozen=True)

    file: str
    first: int
    last: int
    partly: bool = False
    source_text: list[str] = []

    @property
    def title(self) -> str:
        lines = str(self.first) if self.first == self.last else f"{self.first}-{self.last}"
        what = "has a branch that was never taken" if self.partly else "never ran"
        return f"{self.file}:{lines} {what}"

    @property
    def excerpt(self) -> list[str]:
        """The source text with its line numbers."""
        width = len(str(self.last))
        lines = [f"{n:>{width}}  {text}" for n, text in enumerate(self.source_text, self.first)]
        rest = self.last - self.first + 1 - len(lines)
        return [*lines, f"and {counted(rest, 'more line')}"] if lines and rest else lines


class Coverage(BaseModel):
    """The coverage of one op. docs/reference/report.md describes each field."""

    model_config = ConfigDict(frozen=True)

    lines: int | None = None
    lines_run: int | None = None
    steered_cases: int = 0
    never_ran: list[SourceRange] = []
    ranges_left_out: int = 0
    not_measured: str | None = None

    @property
    def summary(self) -> str:
        if self.lines is None or self.lines_run is None:
            return f"not measured, because {self.not_measured}."
        total = counted(self.lines, "line")
        share = f"all {total}" if self.lines_run == self.lines else f"{self.lines_run:,} of {total}"
        text = f"{share} of the op's code ran"
        if self.steered_cases:
            text += f", with the help of {counted(self.steered_cases, 'steered case')}"
        if self.lines_run == self.lines and self.never_ran:
            text += ", but not every branch"
        if self.not_measured:
            text += f". Part of it was not measured, because {self.not_measured}"
        return f"{text}."

    def listing(self, most_ranges: int) -> list[str]:
        """What never ran, as lines of plain text."""
        shown = self.never_ran[:most_ranges]
        lines = [
            line
            for each in shown
            for line in (each.title + ":" * bool(each.excerpt), *(f"  {x}" for x in each.excerpt))
        ]
        rest = len(self.never_ran) - len(shown) + self.ranges_left_out
        return [*lines, f"Not listed: {counted(rest, 'more range')}."] if rest else lines
