"""Shows the commits that a bisection looked at."""

from rich.console import Console
from rich.text import Text

from opparity.report.models import Report, Visit
from opparity.report.speed_text import interval
from opparity.text import plain

_STYLES = {"good": "green", "bad": "bold red", "untested": "dim"}


def print_trail(report: Report) -> None:
    if report.bisect and report.bisect.trail:
        for line in [*map(_visit_line, report.bisect.trail), Text()]:
            Console().print(line, soft_wrap=True)


def _visit_line(visit: Visit) -> Text:
    details = [
        visit.ratio and f"{interval(visit.ratio)} times the good commit's time",
        visit.reused and "stored result",
    ]
    line = Text.assemble(
        (f"{visit.state:8}", _STYLES[visit.state]),
        f"  {plain(visit.commit[:8])}  {plain(visit.subject)}",
    )
    if remarks := "; ".join(detail for detail in details if detail):
        line.append(f"  [{remarks}]", "dim")
    if visit.state == "untested":
        line.append(f"\n{'':10}{' '.join(plain(visit.summary).split())[:300]}", "dim")
    return line
