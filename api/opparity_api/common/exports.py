"""Streams a table as a CSV or JSON download."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal

from fastapi.responses import StreamingResponse

Format = Literal["csv", "json"]
Cell = str | int | float | bool | None
Table = Iterable[Sequence[Cell]]

# A spreadsheet runs a cell that starts this way, and some skip blanks to find out.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_ROWS_AT_ONCE = 500


def export(name: str, form: Format, columns: Sequence[str], rows: Table) -> StreamingResponse:
    """Returns the download.

    `rows` is read after the request's session has closed, so it must open its own.
    """
    pieces, media_type = (_csv, "text/csv") if form == "csv" else (_json, "application/json")
    file_name = f"{re.sub(r'[^A-Za-z0-9._-]+', '-', name)}.{form}"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return StreamingResponse(pieces(columns, rows), headers=headers, media_type=media_type)


def _csv(columns: Sequence[str], rows: Table) -> Iterator[str]:
    for batch in _batches(chain([columns], rows)):
        # Quoted, so that a spreadsheet that splits at semicolons finds no new cell in a text.
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_as_text, row) for row in batch)
        yield text.getvalue()


def _as_text(cell: Cell) -> Cell:
    if isinstance(cell, float) and not math.isfinite(cell):
        cell = _named(cell)
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _json(columns: Sequence[str], rows: Table) -> Iterator[str]:
    yield "["
    for number, batch in enumerate(_batches(rows)):
        records = (dict(zip(columns, map(_named, row), strict=True)) for row in batch)
        yield ("," if number else "") + ",".join(f"\n{json.dumps(each)}" for each in records)
    yield "\n]\n"


def _named(cell: Cell) -> Cell:
    """Spells NaN and Infinity as text. Strict JSON has no number for them, and null means none."""
    return json.dumps(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell


def _batches(rows: Table) -> Iterator[list[Sequence[Cell]]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        yield batch
