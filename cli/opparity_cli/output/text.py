"""Pieces of terminal output. All text goes in as Text, so none of it is read as markup."""

from rich.text import Text

from opparity.report.models import Verdict

_STYLES = {0: "green", 1: "bold red", 2: "bold yellow"}
_OWN_STYLES = {Verdict.SKIPPED: "dim", Verdict.KNOWN: "yellow"}


def styled_verdict(verdict: Verdict) -> Text:
    return Text(verdict.value, _OWN_STYLES.get(verdict, _STYLES[verdict.exit_code]))
