"""Tells whether a check became easier to pass between two commits.

An approval is stored as a digest of one of these sentences, so rewording one voids its approvals.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from opparity.cases.integers import integer_bounds
from opparity.manifest.terms import Terms
from opparity.report.models import Check
from opparity.spec.manifest import LEADING_SIZES, LEAST_EFFECT
from opparity.text import counted

_LIMITS = ("exact", "rtol", "atol")
_LONGEST_VALUE = 80


@dataclass(frozen=True)
class _Rule:
    """Says which changes of a manifest's key loosen a check. `default` is its value if unset."""

    is_looser: Callable[[Any, Any], bool]
    default: Any = None


def _turned_off(old: Any, new: Any) -> bool:
    return bool(old) and not new


def _set_anew(old: Any, new: Any) -> bool:
    return new is not None


def _rose(old: Any, new: Any) -> bool:
    """A value that was unset counts too: a limit replaces the judge's, and a bound cuts cases."""
    return new is not None and (old is None or float(new) > float(old))


def _fell(old: Any, new: Any) -> bool:
    return new is not None and (old is None or float(new) < float(old))


def _gained(old: Any, new: Any) -> bool:
    """Whether a switch was turned on, or a list has a new entry."""
    return new is True or any(entry not in (old or ()) for entry in new or ())


def _lost(old: Any, new: Any) -> bool:
    return _gained(new, old)


def _varies_less(old: list[Any], new: list[Any]) -> bool:
    before, after = ({size for size in shape if isinstance(size, str)} for shape in (old, new))
    return len(after) < len(before) or LEADING_SIZES in before - after


def _sweeps_less(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return any(_lost(values, new.get(name)) for name, values in old.items())


# By a key's last part. A change of any other key is shown, but is not called a loosening.
_RULES = {
    "exact": _Rule(_turned_off, False),
    "nonfinite": _Rule(_turned_off, False),
    "optional": _Rule(_turned_off, False),
    "ties": _Rule(_turned_off, True),
    "repeatable": _Rule(_turned_off, True),
    "static": _Rule(_turned_off, True),
    "views": _Rule(_turned_off, True),
    "unused_outputs": _Rule(_turned_off, True),
    "dynamic_sizes": _Rule(lambda old, new: new is not None and (old is None or _lost(old, new))),
    "huge": _Rule(_lost),
    "double_grad": _Rule(lambda old, new: old is True or new is False),
    "rtol": _Rule(_rose),
    "atol": _Rule(_rose),
    "limit": _Rule(_rose),
    "least_effect": _Rule(_rose, LEAST_EFFECT),
    "min": _Rule(_rose),
    "max": _Rule(_fell),
    "multiple_of": _Rule(lambda old, new: old % new != 0, 1),
    "count": _Rule(_fell),
    "shape": _Rule(_varies_less),
    "sweep": _Rule(_sweeps_less, {}),
    "ignore": _Rule(_gained, False),
    "sorted": _Rule(_gained, False),
    "no_grad": _Rule(_gained),
    "in_place": _Rule(_gained),
    "layers": _Rule(_lost),
    "compare": _Rule(_set_anew),
    "better": _Rule(_set_anew),
    "amp": _Rule(_set_anew),
    "cases": _Rule(lambda old, new: old is None),
    "metric": _Rule(lambda old, new: old is None),
}


@dataclass(frozen=True)
class TermChanges:
    """How a check's terms changed, in sentences. Only `loosened` makes it easier to pass."""

    loosened: list[str]
    other: list[str]


def term_changes(before: Check, after: Check) -> TermChanges:
    """Compares what one check was held to at two commits."""
    loosened = list(_seen_in_the_checks(before, after))
    other: list[str] = []
    if before.terms is None or after.terms is None:
        # A benchmark's report has no terms. `manifest_changes` compares those.
        return TermChanges(loosened, other)
    for key in sorted(_comparable_keys(before.terms, after.terms)):
        old, new = _value(before.terms, key), _value(after.terms, key)
        if old != new:
            found = loosened if _is_looser(key, before.terms, after.terms) else other
            found.append(f"{key} went from {_shown(old)} to {_shown(new)}.")
    return TermChanges(loosened, other)


def _is_looser(key: str, before: Terms, after: Terms) -> bool:
    table, _, name = key.rpartition(".")
    old, new = _value(before, key), _value(after, key)
    if key.startswith("workloads.") and name in ("limit", "better"):
        # A workload's metric gates only while it has a limit.
        was_gating = f"{table}.limit" in before
        return was_gating and (name == "better" or new is None or _rose(old, new))
    if name == "max" and new is None and _is_plain_integer(table, after):
        # Its whole range is then tried, but its ordinary values shrink to ten.
        return bool(old > integer_bounds(after.get(f"{table}.min"), None)[1])
    rule = _RULES.get(name)
    return rule is not None and _is_in_both(key, before, after) and rule.is_looser(old, new)


def _seen_in_the_checks(before: Check, after: Check) -> Iterator[str]:
    if after.known is not None and before.known is None:
        yield f"It is newly a known fault, and no longer gates: {after.known}"
    old, new = before.terms or {}, after.terms or {}
    counts = {
        "step": (before.steps, after.steps),
        "rank": (before.ranks, after.ranks),
        "case": (old.get("compared"), new.get("compared")),
    }
    for noun, (was, now) in counts.items():
        if was is not None and now is not None and now < was:
            yield f"It covers {counted(now, noun)}, down from {was:,}."
    if old and new.get("fast_math") and not old.get("fast_math"):
        yield "It is newly built with fast math, which widens the tolerance."
    if "calls" in new and (gone := [op for op in old.get("calls", ()) if op not in new["calls"]]):
        yield f"Training no longer calls {', '.join(gone)}."
    routes = [route for route in before.evaluated or () if route not in (after.evaluated or ())]
    if routes and after.verdict.passed:
        yield f"The saved model is no longer evaluated by {', '.join(routes)}."


def _comparable_keys(before: Terms, after: Terms) -> set[str]:
    """Returns the keys to compare. In training, an op's terms matter only if it is called."""
    keys = {key for key in before.keys() | after.keys() if "." in key}
    calls = [set(terms["calls"]) for terms in (before, after) if "calls" in terms]
    if not calls:
        return keys
    called = tuple(f"ops.{op}." for op in set.intersection(*calls))
    return {key for key in keys if key.startswith(called) or not key.startswith("ops.")}


def _value(terms: Terms, key: str) -> Any:
    """Returns a key's effective value. An output without a limit of its own is held to its op's."""
    table, _, name = key.rpartition(".")
    # Integers without a `max` take their whole range, and indices without a `min` take padding.
    if name == "min" and f"{table}.max" in terms and _is_plain_integer(table, terms):
        return integer_bounds(terms.get(key), terms[f"{table}.max"])[0]
    if name in _LIMITS and not any(f"{table}.{limit}" in terms for limit in _LIMITS):
        key = f"{table.partition('.outputs.')[0]}.{name}"
    return terms.get(key, _RULES[name].default if name in _RULES else None)


def _is_plain_integer(table: str, terms: Terms) -> bool:
    """Whether the table describes an integer input that is no index."""
    return "int" in terms.get(f"{table}.dtype", "") and f"{table}.below" not in terms


def _is_in_both(key: str, before: Terms, after: Terms) -> bool:
    """Whether both commits have the key's input. The bounds of a new input narrow nothing."""
    shape = f"{key.rpartition('.')[0]}.shape"
    return (shape in before) == (shape in after)


def _shown(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
