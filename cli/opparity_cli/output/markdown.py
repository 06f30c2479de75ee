"""A report as Markdown, for a CI job's summary or a comment on a pull request."""

import re

from opparity.report.markdown import code_block, escaped, table_row
from opparity.report.models import Check, Report
from opparity.text import counted
from opparity_cli.output.terminal import explanation, log_excerpt, never_ran_by_check

# GitHub refuses a comment of over 65,536.
MOST_CHARACTERS = 60_000
_TABLE_HEAD = "| Verdict | Check | Summary |\n|---|---|---|\n"
_BLOCK = re.compile(r"^(`{3,})text\n.*?\n\1$", re.MULTILINE | re.DOTALL)
# A report, once its blocks are cut down to a fence.
_OUTLINE = re.compile(
    r"## opparity: \w+ \((not )?passed\)\n\n.*\n"
    r"(\n|### .*\n\n```\n|\| (Verdict|[a-z_]+) \|.*\|\n|(\|---){3}\|\n|Left out for length: .*\n)*"
)


def as_markdown(report: Report) -> str:
    """What needs attention comes in full, the worst first, and the rest as a table."""
    text = f"## opparity: {report.verdict} ({'passed' if report.passed else 'not passed'})\n\n"
    text += f"{escaped(report.summary)}\n\n" if report.checks else code_block(report.summary)
    checks = sorted(report.checks, key=lambda check: check.effective_verdict.rank)
    pieces = [_section(check) for check in checks if _is_shown_in_full(check)]
    rows = [_row(check) for check in checks if not _is_shown_in_full(check)]
    pieces += [_TABLE_HEAD + rows[0], *rows[1:]] if rows else []
    for shown, piece in enumerate(pieces):
        if len(text) + len(piece) > MOST_CHARACTERS:
            rest = counted(len(pieces) - shown, "more check")
            return f"{text}\nLeft out for length: {rest}. `--json` has them all.\n"
        text += piece
    for name, lines in never_ran_by_check(report).items():
        piece = f"\n### Never ran: {escaped(name)}\n\n" + code_block("\n".join(lines))
        if len(text) + len(piece) > MOST_CHARACTERS:
            return f"{text}\nLeft out for length: code that never ran. `--json` has it.\n"
        text = text.rstrip() + "\n" + piece
    return text.rstrip() + "\n"


def is_markdown_report(text: str) -> bool:
    """Whether `as_markdown` wrote it, and nobody has added notes to it."""
    return _OUTLINE.fullmatch(_BLOCK.sub("```", text)) is not None


def _is_shown_in_full(check: Check) -> bool:
    return check.needs_attention or check.known is not None or check.fixed is not None


def _section(check: Check) -> str:
    verdict = check.verdict if check.known is None else f"known ({check.verdict})"
    lines = [*explanation(check), *(f"| {line}" for line in log_excerpt(check))]
    return f"### {verdict}: {escaped(check.id)}\n\n" + code_block("\n".join(lines))


def _row(check: Check) -> str:
    coverage = [f"Coverage: {check.coverage.summary}"] if check.coverage else []
    summary = " ".join([check.summary, *(f"Note: {note}" for note in check.notes), *coverage])
    return table_row(check.verdict.value, escaped(check.id), escaped(summary))
