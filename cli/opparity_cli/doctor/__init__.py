"""`opparity doctor` says what this machine and its settings can run, and how to fix the rest."""

from rich.console import Console
from rich.text import Text

from opparity.report.models import Verdict
from opparity.text import counted, plain
from opparity_cli.doctor.findings import Finding, State
from opparity_cli.doctor.machine import examine_machine
from opparity_cli.doctor.service import examine_service
from opparity_cli.local.signals import stopping_on_signals

_STYLES: dict[State, str] = {
    "ok": "green",
    "note": "dim",
    "warning": "yellow",
    "problem": "bold red",
}


def run_doctor() -> int:
    """Prints each finding as it is made. Returns the exit code."""
    console, problems = Console(soft_wrap=True), []
    with stopping_on_signals() as stop:
        for examine in (examine_machine, examine_service):
            for subject, finding in examine(stop):
                _print(console, subject, finding)
                problems += [subject] if finding.state == "problem" else []
    found = f"{counted(len(problems), 'problem')}: {', '.join(problems)}"
    console.print(Text(f"\n{found if problems else 'No problems'}."))
    return Verdict.ERROR.exit_code if problems else 0


def _print(console: Console, subject: str, finding: Finding) -> None:
    head = Text.assemble((f"{finding.state:<9}", _STYLES[finding.state]), f"{subject:<11}")
    console.print(head + Text(plain(" ".join(finding.text.split()))))
    if finding.remedy:
        console.print(Text(" " * len(head) + finding.remedy))
