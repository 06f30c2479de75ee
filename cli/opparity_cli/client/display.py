"""Prints a server's replies. Their text can neither move the cursor nor begin a line of its own."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.cells import cell_len

from opparity.text import plain

AsJson = Annotated[bool, typer.Option("--json", help="Print the server's reply as JSON.")]


def one_line(value: object) -> str:
    return " ".join(plain(str(value)).split())


def tell(message: str) -> None:
    """Prints on standard error, which leaves standard output to what a script would capture."""
    # By `print`, which a live progress line makes way for.
    print(one_line(message), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def print_record(record: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(record)
    return _print_rows([one_line(name), _cell(name, value)] for name, value in record.items())


def print_table(
    records: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool, if_empty: str
) -> None:
    if as_json:
        return print_json(list(records))
    if rows := [[_cell(name, record.get(name)) for name in columns] for record in records]:
        return _print_rows([[name.upper() for name in columns], *rows])
    return tell(if_empty)


def _print_rows(rows: Iterable[Sequence[str]]) -> None:
    rows = list(rows)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        typer.echo("  ".join(map(str.__add__, row, gaps)).rstrip())


def _cell(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    if name.endswith("_at") and isinstance(value, str):
        value = f"{value[:19]}Z"
    return "-" if value is None else one_line(value) or "-"
