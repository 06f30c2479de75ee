"""Turns a record's bytes into events and rows. What is cut short or malformed is passed over."""

import contextlib
import json
import typing
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from opparity.arrays import Array
from opparity.records import layout
from opparity.records.events import Event

STEP_ROW = np.dtype(layout.STEP_COLUMNS)
SCALAR_ROW = np.dtype([(name, f"<{code}") for name, code in layout.SCALAR_FIELDS.items()])

_KINDS: dict[str, TypeAdapter[Any]] = {
    kind.__name__: TypeAdapter(kind) for kind in typing.get_args(Event)
}


def parse_events(content: bytes) -> Iterator[Event]:
    """Yields the event of each whole line. A kind from a newer opparity is passed over too."""
    for line in content.split(b"\n")[:-1]:
        with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
            fields = json.loads(line)
            yield _KINDS[fields["kind"]].validate_python(fields)


def parse_rows(content: bytes, row: np.dtype[Any]) -> Array:
    """The whole rows in `content`, as a structured array. `row` is STEP_ROW or SCALAR_ROW."""
    return np.frombuffer(content, row, len(content) // row.itemsize)
