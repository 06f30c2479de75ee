"""Rules for single values."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from opparity.limits import SizeLimit

Faults = Iterator[tuple[str, str]]


def id_part(key: str, name: str) -> Faults:
    if not re.fullmatch(r"[\w.-]+", name):
        yield key, "use only letters, digits, `_`, `.` and `-` in its name."


def within(key: str, value: int, ceiling: SizeLimit) -> Faults:
    if value > ceiling.most:
        yield key, ceiling.refusal(value)


def import_path(key: str, path: str | None) -> Faults:
    if path is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", path):
        yield key, f'expected "module:name", found "{path}".'


def filled(key: str, values: Sequence[Any]) -> Faults:
    if not values:
        yield key, "expected at least one entry."
    elif len(set(values)) < len(values):
        yield key, "an entry is repeated."


def positive(key: str, value: float | None) -> Faults:
    if value is not None and not 0 < value < math.inf:
        yield key, f"expected a number above 0, found {value}."
