"""Shows recorded runs in a terminal: their curves, and what differs between two."""

import shlex
from pathlib import Path

import numpy as np
from rich.table import Table
from rich.text import Text

from opparity.arrays import Array
from opparity.records import layout
from opparity.records.comparison import RunComparison
from opparity.records.reader import Record
from opparity.text import one_line

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 30
_COLUMNS = {"loss": "loss", "gradient norm": "gradient_norm", "seconds a step": "seconds"}
_STYLES = {"identical": "green", "different": "bold red", "inconclusive": "bold yellow"}
_MOST_CURVES = 30

# A curve's steps, and its values.
_Curve = tuple[Array, Array]


def origin_lines(record: Record, folder: Path) -> list[Text]:
    if (launched := record.launched) is None:
        return []
    lines = [f"Record: {folder}", f"Command: {shlex.join(launched.command)}"]
    if launched.commit:
        patch = Path(record.launches[-1].name, layout.PATCH_FILE)
        lines.append(f"Commit: {launched.commit}" + f", with {patch}" * launched.has_changes)
    return [Text(one_line(line)) for line in lines]


def curve_table(records: dict[str, Record]) -> Table:
    """Draws each curve of the runs on one scale. The keys are the runs' labels."""
    table = Table("", "", "steps", "", "first", "last", box=None, pad_edge=False)
    curves = {label: _curves(record) for label, record in records.items()}
    for name in list(dict.fromkeys(k for each in curves.values() for k in each))[:_MOST_CURVES]:
        shown = {label: each[name] for label, each in curves.items() if name in each}
        title = one_line(name)
        for (label, (steps, values)), bars in zip(shown.items(), _bars(shown), strict=True):
            span, ends = f"{steps.min()}-{steps.max()}", [f"{values[at]:.6g}" for at in (0, -1)]
            table.add_row(*map(Text, (title, label, span, bars, *ends)))
            title = ""
    return table


def comparison_lines(comparison: RunComparison) -> list[Text]:
    heading = "The environments differ:" if comparison.environment else "The environments agree."
    lines = [Text(), Text(heading)]
    for key, values in comparison.environment.items():
        first, second = ("nothing" if value is None else value for value in values)
        lines.append(Text("  " + one_line(f"{key}: {first} in A, {second} in B")))
    verdict = (comparison.verdict, _STYLES[comparison.verdict])
    return [*lines, Text(), Text.assemble(verdict, ": ", one_line(comparison.summary))]


def _curves(record: Record) -> dict[str, _Curve]:
    """Each is that of the first rank which has it. The ranks of most runs are much alike."""
    curves: dict[str, _Curve] = {}
    for rank in record.all_ranks:
        if not curves.keys() >= _COLUMNS.keys():
            rows = record.steps(rank)
            for name, column in _COLUMNS.items():
                if not np.isnan(rows[column]).all():
                    curves.setdefault(name, (rows["step"].astype(np.int64), rows[column]))
        for name, logged in record.scalars(rank).items():
            name = f"{name} (logged)" if name in _COLUMNS else name
            curves.setdefault(name, (logged["step"], logged["value"]))
    return curves


@np.errstate(all="ignore")
def _bars(curves: dict[str, _Curve]) -> list[str]:
    """A bar is the mean of its steps. It is blank if it has none, and `!` if it is not finite."""
    first = min(float(steps.min()) for steps, _ in curves.values())
    span = max(float(steps.max()) for steps, _ in curves.values()) - first + 1
    width, counts, means = int(min(span, _WIDTH)), [], []
    for steps, values in curves.values():
        bins = np.minimum((steps - first) * width // span, width - 1).astype(np.int64)
        counts.append(np.bincount(bins, minlength=width))
        means.append(np.bincount(bins, values, width) / counts[-1])
    finite = np.array(means)[np.isfinite(means)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    levels = np.nan_to_num((np.array(means) - low) / (high - low)).clip(0, 1) * (len(_BARS) - 1)
    bars = np.array(list(_BARS))[levels.round().astype(int)]
    bars = np.where(np.array(counts) == 0, " ", np.where(np.isfinite(means), bars, "!"))
    return ["".join(row) for row in bars]
