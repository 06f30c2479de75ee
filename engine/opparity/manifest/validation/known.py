"""Rules for [[known]]."""

import fnmatch
from collections.abc import Sequence

from opparity.manifest.validation.values import Faults
from opparity.spec.manifest import KnownSpec
from opparity.text import nearest


def known_faults(key: str, entry: KnownSpec, ids: Sequence[str]) -> Faults:
    """Yields what is wrong with one entry. `ids` are the manifest's checks, on every device."""
    if not entry.reason.strip():
        yield f"{key}.reason", "say why the fault is tolerated, or where it is tracked."
    if entry.match is not None and not entry.match.strip():
        yield f"{key}.match", "expected some words of the check's summary."
    elif entry.verdict == "failed" and entry.match is None:
        example = '"crashed with SIGSEGV"'
        yield f"{key}.match", f"a check can fail in many ways, so quote its summary: {example}."
    matched = fnmatch.filter(ids, entry.check)
    if entry.check.startswith("build/"):
        yield f"{key}.check", "a broken build cannot be known, because nothing is checked then."
    elif not matched:
        yield f"{key}.check", f'"{entry.check}" matches no check. {_advice(entry.check, ids)}'
    elif entry.verdict == "slower" and not any(each.startswith("benchmark/") for each in matched):
        yield f"{key}.verdict", f'only a benchmark can be slower, and "{entry.check}" is none.'


def _advice(pattern: str, ids: Sequence[str]) -> str:
    for wider in (f"{pattern}/*", f"*/{pattern}/*"):
        if fnmatch.filter(ids, wider):
            return f"Did you mean `{wider}`?"
    return nearest(pattern, ids)
