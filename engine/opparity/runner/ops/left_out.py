"""Keeps count of the cases that an op check left out, and tells whether enough remained."""

from collections import Counter

from opparity.cases.generate import Case
from opparity.errors import SetupError
from opparity.protocol.results import Findings
from opparity.runner.loading.operators import Operator
from opparity.text import counted


class LeftOut:
    """The cases of one check that were not compared, by their reason.

    Attributes:
        too_slow: The names of those that would take too long.
        refused: Those on which the op raised, and was allowed to.
        wrong_reference: What was wrong with the reference, on each where it was.
    """

    def __init__(self, operator: Operator, findings: Findings) -> None:
        self.too_slow: list[str] = []
        self.refused: list[str] = []
        self.wrong_reference: list[str] = []
        self._operator, self._findings = operator, findings
        self._rejections: list[str] = []
        self._first_rejection_of: dict[str, str] = {}
        self._ran: Counter[str | None] = Counter()

    def ran(self, case: Case) -> None:
        self._ran.update([None, *self._groups(case)])

    def rejected(self, case: Case, name: str, rejection: Exception) -> None:
        """Records that the reference raised on a case."""
        self._rejections.append(f"{name}: {str(rejection).rstrip('.')}.")
        for group in self._groups(case):
            self._first_rejection_of.setdefault(group, self._rejections[-1])

    def note(self, text: str) -> None:
        self._findings.note(text)

    def conclude(self) -> None:
        """Adds its notes to the findings, and the reason why a pass would show too little."""
        if self._rejections and not self._findings.power:
            raise SetupError(
                f"The reference of {self._operator.name} raised on {self._rejections[0]} It is "
                "called exactly like the op, with tensors or with NumPy arrays."
            )
        if reason := self._too_little():
            self._findings.inconclusive_reasons.append(f"{reason} {self._remedy()}")
        elif self._rejections:
            count = counted(len(self._rejections), "case")
            self.note(
                f"Not run: {count} on which the reference raised, such as {self._rejections[0]}"
            )
        if self.too_slow:
            count = counted(len(self.too_slow), "large case")
            self.note(
                f"Not run: {count} that would take too long. The first is {self.too_slow[0]}."
            )
        if self.refused:
            count, first = counted(len(self.refused), "case"), self.refused[0].rstrip(".")
            self.note(f"Not judged: {count} that the op may refuse, and does, such as {first}.")
        if self.wrong_reference:
            count = counted(len(self.wrong_reference), "case")
            self.note(f"Not judged: {count}. {self.wrong_reference[0]}")

    def _groups(self, case: Case) -> list[str]:
        """Names the groups that a case belongs to. A pass needs a case of each."""
        swept = [key for key in self._operator.spec.sweep if key in case.attrs]
        groups = [f"with {key} = {case.attrs[key]}" for key in swept]
        return groups + ["in static mode"] * (case.recipe.static and not case.recipe.unknown)

    def _too_little(self) -> str | None:
        rejected, ran = len(self._rejections), self._ran[None]
        if rejected > ran:
            return (
                f"The reference raised on {rejected} of {rejected + ran} cases, so too little was "
                f"compared. The first is {self._rejections[0]}"
            )
        for group, rejection in self._first_rejection_of.items():
            if not self._ran[group]:
                return f"The reference raised on every case {group}, such as {rejection}"
        return None

    def _remedy(self) -> str:
        spec = self._operator.spec
        if spec.cases:
            return f"Make {spec.cases} yield cases that the reference takes, above all the first."
        keys = "`sizes`, `sweep`" if spec.sweep else "`sizes`"
        return (
            f"Say what the reference takes with {keys} and each input's `min` and `max`, or write "
            "`cases`."
        )
