"""Training checks as a table for a terminal.

Modes are the rows, because eleven of them fit no line. Workloads are the columns, in as many
tables as the width needs.
"""

from collections.abc import Iterator, Sequence

from rich.text import Text

from opparity.report.models import Check
from opparity.report.tables import WorkloadChecks, modes_of, training_matrix
from opparity.text import plain
from opparity_cli.output.text import styled_verdict

_TITLE = "training"
_NOT_ASKED_FOR = Text("-", "dim")
_GAP = 2


def matrix_lines(checks: Sequence[Check], width: int) -> Iterator[Text]:
    """Yields the lines of the tables, each of which starts with an empty one."""
    tables: list[list[WorkloadChecks]] = []
    for workload in training_matrix(checks):
        if tables and max(line.cell_len for line in _table([*tables[-1], workload])) <= width:
            tables[-1].append(workload)
        else:
            tables.append([workload])
    for table in tables:
        yield Text()
        yield from _table(table)


def _table(workloads: list[WorkloadChecks]) -> list[Text]:
    rows = [[Text(plain(name), "bold") for name in [_TITLE, *(w.name for w in workloads)]]]
    if any(workload.dtype for workload in workloads):
        rows.append([Text(), *(Text(plain(workload.dtype or "")) for workload in workloads)])
    for mode in modes_of(workloads):
        checks = [workload.by_mode.get(mode) for workload in workloads]
        cells = [
            styled_verdict(check.effective_verdict) if check else _NOT_ASKED_FOR for check in checks
        ]
        rows.append([Text(plain(mode)), *cells])
    return aligned(rows)


def aligned(rows: list[list[Text]]) -> list[Text]:
    """Joins each row's cells into a line, so that the columns line up."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
    return [_line(row, widths) for row in rows]


def _line(cells: list[Text], widths: list[int]) -> Text:
    line = Text()
    for cell, width in zip(cells, widths, strict=True):
        line.append(cell).append(" " * (width + _GAP - cell.cell_len))
    line.rstrip()
    return line
