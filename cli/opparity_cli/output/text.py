"""Pieces of terminal output. All text goes in as Text, so none of it is read as markup."""

import re

from rich.text import Text

from opparity.report.models import Verdict

# Control characters, and what neither UTF-8 nor XML can hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_STYLES = {0: "green", 1: "bold red", 2: "bold yellow"}
_OWN_STYLES = {Verdict.SKIPPED: "dim", Verdict.KNOWN: "yellow"}


def styled_verdict(verdict: Verdict) -> Text:
    return Text(verdict.value, _OWN_STYLES.get(verdict, _STYLES[verdict.exit_code]))


def plain(text: str) -> str:
    """Replaces each character that could control a terminal or break a file with a space."""
    return _UNPRINTABLE.sub(" ", text)
