"""Imports a command only when it is used, so that none waits for another's libraries."""

import functools
import os
import pkgutil
from collections import UserDict
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import typer
from typer.main import get_command, get_group

from opparity.system.imports import importing_quickly

_PLAIN = {str, bool, int, float, type(None)}


class LazyCommands(UserDict[str, Any]):
    """A value is a command, or the `module:name` of a function or of a Typer with several."""

    def __getitem__(self, name: str) -> Any:
        if isinstance(place := self.data[name], str):
            with importing_quickly():
                self.data[name] = _load(name, pkgutil.resolve_name(place))
            convert_only_as_needed(self.data[name])
        return self.data[name]


def _load(name: str, found: Any) -> Any:
    if isinstance(found, typer.Typer):
        return get_group(found)
    holder = typer.Typer(add_completion=False)
    holder.command(name)(found)
    return get_command(holder)


def convert_only_as_needed(command: Any) -> None:
    """Lets a value that has its parameter's type already pass as it is, in subcommands too.

    Typer converts values with Pydantic, whose import would be a third of a client command's time.
    """
    hints = get_type_hints(command.callback) if command.callback else {}
    for parameter in command.get_params(typer.Context(command)):
        # Only --help has none.
        hint = hints.get(parameter.name, bool | None)
        kinds = set(get_args(hint)) if get_origin(hint) in (Union, UnionType) else {hint}
        kinds |= {int} if float in kinds else set()
        if parameter.nargs == 1:
            convert = parameter.process_value
            parameter.process_value = functools.partial(_value, parameter, kinds, convert)
    for each in getattr(command, "commands", {}).values():
        convert_only_as_needed(each)


def _value(
    parameter: Any, kinds: set[Any], convert: Callable[[Any, Any], Any], context: Any, value: Any
) -> Any:
    # Only a default comes as a number, so no limit is passed over.
    is_ready = value.isprintable() if isinstance(value, str) else not parameter.required
    if is_ready and Path in kinds and isinstance(value, str | Path):
        # Typer's one test of a path.
        value, is_ready = Path(value), os.access(value, os.R_OK) or not os.path.exists(value)
    else:
        is_ready &= type(value) in kinds & _PLAIN
    if not is_ready:
        return convert(context, value)
    return parameter.callback(context, parameter, value) if parameter.callback else value
