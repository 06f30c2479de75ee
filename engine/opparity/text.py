"""Small pieces of wording that messages share."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 40


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or lists them."""
    choices = sorted(known)
    if close := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean `{close[0]}`?"
    listed = choices if len(choices) <= _MOST_LISTED else [*choices[:_MOST_LISTED], ".."]
    return f"Choose from: {', '.join(listed)}." if choices else "There are none."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def figure(value: float) -> str:
    """A ratio, to the digits that a reader needs."""
    return f"{value:,.0f}" if 10 <= value < 1e7 else f"{value:.2g}"
