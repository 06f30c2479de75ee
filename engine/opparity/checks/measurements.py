"""What a check has measured so far. It is reported whatever the verdict turns out to be."""

from dataclasses import dataclass, field
from typing import Any

from opparity.report.models import Check, Metric


@dataclass
class Measurements:
    """Each attribute becomes the field of the same name in the report's Check."""

    steps: int | None = None
    ranks: int | None = None
    sides: dict[str, dict[str, Any]] | None = None
    max_loss_gap: float | None = None
    error_ratio: float | None = None
    programs: dict[str, dict[str, int]] | None = None
    digests: dict[str, str] | None = None
    evaluated: list[str] | None = None
    metric: Metric | None = None
    notes: list[str] = field(default_factory=list)

    def added_to(self, check: Check) -> Check:
        """A field that the verdict itself has set keeps its value."""
        given = {name: getattr(check, name) for name in check.model_fields_set}
        return Check.model_validate(vars(self) | given)
