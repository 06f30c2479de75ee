"""An op's coverage in the terminal and in Markdown."""

import io

from rich.console import Console

from opparity.report.coverage import Coverage
from opparity.report.models import Report
from opparity_cli.output.markdown import as_markdown, is_markdown_report
from opparity_cli.output.terminal import print_report
from tests.support.coverage import NEVER_RAN, op_check

REPORT = Report.of(
    [
        op_check(),
        op_check("float64"),
        op_check(op="whole", coverage=Coverage(lines=4, lines_run=4)),
        op_check(op="unknown", coverage=Coverage(not_measured="a GPU does not record it")),
    ],
    {},
)
SUMMARY = "Coverage: 27 of 30 lines of the op's code ran, with the help of 2 steered cases."
LISTING = [
    "ops/a.cc:9-11 never ran:",
    "   9  if (a<b>c) {",
    "  10    ```[/b]",
    "  and 1 more line",
    "ops/a.cc:20 has a branch that was never taken:",
    "  20  u = d ? 8 : 4;",
    "Not listed: 1 more range.",
]


def test_the_terminal_lists_each_ops_code_once():
    console = Console(file=io.StringIO(), force_terminal=False)
    print_report(console, REPORT)
    assert [line for line in console.file.getvalue().splitlines() if "dentical" not in line] == [
        f"  {SUMMARY}",
        *(f"    {line}" for line in LISTING),
        f"  {SUMMARY}",
        "  Coverage: all 4 lines of the op's code ran.",
        "  Coverage: not measured, because a GPU does not record it.",
        "",
    ]


def test_all_lines_are_not_shown_as_all_branches():
    coverage = Coverage(lines=4, lines_run=4, never_ran=NEVER_RAN[1:])
    assert coverage.summary == "all 4 lines of the op's code ran, but not every branch."


def test_markdown_keeps_the_source_inside_its_fence():
    text = as_markdown(REPORT)
    listing = "\n".join(LISTING)
    assert text.endswith(f"|\n\n### Never ran: op/norm/cpu/float32\n\n````text\n{listing}\n````\n")
    assert "not measured" in text
    assert is_markdown_report(text)
