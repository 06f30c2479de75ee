"""Known faults: which checks a manifest's [[known]] entries excuse, and which they no longer do."""

import json
import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase

from opparity.report.models import Check, Verdict
from opparity.spec.manifest import KnownSpec

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
# From here on, a summary says where the fault showed, and no longer what it is.
_WHERE = re.compile(r" on | from step | \(|,|\.$")


def mark_known(checks: Sequence[Check], entries: Sequence[KnownSpec]) -> list[Check]:
    """Sets `known` on each fault that an entry names, and `fixed` on each pass that one names."""
    # What fails for want of a library has not shown the fault that its entry knows.
    is_built = not any(c.kind == "build" and c.verdict is Verdict.FAILED for c in checks)
    # An entry that is still needed for one of its checks is not fixed by another's pass.
    unneeded = [entry for entry in entries if not any(_may_mean(entry, c) for c in checks)]
    return [
        _marked(check, _naming(check, unneeded if check.verdict.passed else entries))
        if check.kind != "build" and (is_built or check.verdict is not Verdict.FAILED)
        else check
        for check in checks
    ]


def is_known(check: Check, entries: Sequence[KnownSpec]) -> bool:
    return mark_known([check], entries)[0].known is not None


def known_divergences(check_id: str, entries: Sequence[KnownSpec]) -> tuple[str, ...]:
    """Gives the texts by which a divergence of this check is recognised as a known one."""
    return tuple(
        _quoted(entry)
        for entry in entries
        if fnmatchcase(check_id, entry.check) and entry.verdict in (None, "diverged")
        if entry.match is not None
    )


def _naming(check: Check, entries: Sequence[KnownSpec]) -> list[KnownSpec]:
    return [entry for entry in entries if fnmatchcase(check.id, entry.check)]


def _may_mean(entry: KnownSpec, check: Check) -> bool:
    is_its_fault = check.verdict == _expected(entry, check) and _quoted(entry) in check.summary
    return is_its_fault and fnmatchcase(check.id, entry.check)


def _excuses(entry: KnownSpec, check: Check) -> bool:
    return _may_mean(entry, check) and not _lacks_match(entry, check)


def _lacks_match(entry: KnownSpec, check: Check) -> bool:
    """A check can diverge in many ways, and without `match` an old one looks like a new one."""
    return entry.match is None and check.verdict == _expected(entry, check) == Verdict.DIVERGED


def _marked(check: Check, entries: list[KnownSpec]) -> Check:
    if check.verdict is Verdict.MEASURED:
        # Without a base, a benchmark cannot show that it is no longer slower.
        entries = [entry for entry in entries if _expected(entry, check) != Verdict.SLOWER]
    if not entries or check.verdict is Verdict.SKIPPED:
        return check
    if check.verdict.passed:
        return check.model_copy(update={"fixed": entries[0].reason})
    for entry in entries:
        if _excuses(entry, check):
            return check.model_copy(update={"known": entry.reason})
    known = " or ".join(dict.fromkeys(_describe(entry, check) for entry in entries))
    note = f"This is not the fault that [[known]] names, which is {known}."
    if any(_lacks_match(entry, check) for entry in entries):
        words = json.dumps(_WHERE.split(check.summary)[0], ensure_ascii=False)
        note = (
            "A [[known]] entry without `match` excuses no divergence, since it would hide new ones "
            f"too. If this is the fault that it means, add `match = {words}` to it."
        )
    return check.model_copy(update={"notes": [*check.notes, note]})


def _quoted(entry: KnownSpec) -> str:
    """Its `match`, without what pasting from a page or a wrapped line does to text."""
    text = " ".join(unicodedata.normalize("NFC", entry.match or "").split())
    return text.translate(_STRAIGHT_QUOTES)


def _expected(entry: KnownSpec, check: Check) -> str:
    return entry.verdict or ("slower" if check.kind == "benchmark" else "diverged")


def _describe(entry: KnownSpec, check: Check) -> str:
    words = f" with {json.dumps(entry.match, ensure_ascii=False)} in its summary"
    return f"`{_expected(entry, check)}`{words if entry.match else ''}"
