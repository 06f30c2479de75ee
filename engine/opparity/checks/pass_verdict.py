"""The verdict when nothing was outside its tolerance."""

import decimal
from collections.abc import Sequence

from opparity.judge.comparison import GROSS_ERROR
from opparity.protocol.results import Findings
from opparity.text import counted

# A limit of the user's that lets this much through is worth a warning.
_LOOSE_LIMIT = 0.05
_ROUNDING_UP = decimal.Context(prec=2, rounding=decimal.ROUND_UP)


def weakest_power(findings: Sequence[Findings]) -> tuple[str, float] | None:
    """The tensor in which an error must be largest to be seen, on any rank, and that error.

    It is rounded up to the two digits that reports show.
    """
    powers = [item for each in findings for item in each.power.items()]
    if not powers:
        return None
    name, power = max(powers, key=lambda item: item[1])
    return name, float(_ROUNDING_UP.create_decimal(repr(float(power))))


def power_notes(findings: Sequence[Findings]) -> list[str]:
    """Says where the stated power does not hold."""
    places = {name: where for each in findings for name, where in each.beyond_power.items()}
    if not places:
        return []
    name, *others = places
    more = f" The same goes for {counted(len(others), 'other tensor')}." if others else ""
    return [
        f"The stated power does not hold for {name} {places[name]}. An error of "
        f"{GROSS_ERROR:.0%} could pass there.{more}"
    ]


def too_weak(
    weakest: tuple[str, float] | None, used_limit: bool, may_use_metric: bool = False
) -> str | None:
    """Why a pass would show nothing, if so."""
    if weakest is None:
        return "Every result was zero, empty or not finite, so a wrong one could not have shown."
    name, power = weakest
    if used_limit and power >= 1:
        return f"The manifest's limit is vacuous: {name} could be all wrong and pass. Tighten it."
    if not used_limit and power > GROSS_ERROR:
        return (
            f"An error of {min(power, 1):.0%} in {name} would have passed, because rounding alone "
            "moves the reference that much. Give it better-conditioned inputs"
            + (", or compare the sides by a `metric`." if may_use_metric else ".")
        )
    return None


def never_ran(compiled: str) -> str:
    return (
        f"The wrapper never ran the compiled {compiled}. Remove its fallback, or set `module` in "
        "[build] to the name that it imports."
    )


def limit_warnings(weakest: tuple[str, float] | None, used_limit: bool) -> list[str]:
    if weakest is None or not used_limit or not _LOOSE_LIMIT < weakest[1] < 1:
        return []
    name, power = weakest
    return [f"The manifest's limit is nearly vacuous: {name} could be {power:.0%} off and pass."]
