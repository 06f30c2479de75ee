"""Parses the runtimes that an operator names: other Pythons with a Paddle, as NAME=PYTHON."""

import re
from collections.abc import Iterable

_ENTRY = re.compile(r"([\w.+-]+)\s*=\s*(.+)")


def parse_runtimes(entries: Iterable[str]) -> dict[str, str]:
    """Maps each runtime's name to its Python program. Raises ValueError."""
    runtimes: dict[str, str] = {}
    for entry in entries:
        if not (match := _ENTRY.fullmatch(entry.strip())):
            raise ValueError(f"'{entry}' is not NAME=PYTHON, as in old=/opt/paddle26/bin/python")
        name, python = match.groups()
        if runtimes.setdefault(name, python) != python:
            raise ValueError(f"'{name}' names two programs")
    return runtimes


def parse_runtime_list(setting: str) -> dict[str, str]:
    """Parses OPPARITY_RUNTIMES, whose entries are separated by commas."""
    return parse_runtimes(entry for entry in setting.split(",") if entry.strip())
