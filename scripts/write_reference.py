"""Rewrites the generated tables of docs/reference from the code that they describe.

Usage: .venv/bin/python scripts/write_reference.py

A page asks for a table with `<!-- generated: KIND ARGUMENT -->`, and the table is written between
that line and `<!-- end -->`. The text around it is written by hand.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer.main
from fastapi.routing import iter_route_contexts

from opparity.manifest.schema.descriptions import DESCRIPTIONS
from opparity.spec import manifest
from opparity_api.rest import ROUTERS
from opparity_cli.main import app
from opparity_db.settings import Settings

REFERENCE = Path(__file__).parents[1] / "docs/reference"
_BLOCK = re.compile(r"(<!-- generated: (\w+) ?(.*?) -->\n)(?s:.*?)(<!-- end -->)")


def manifest_keys(class_name: str) -> str:
    """The keys that one class of the manifest describes, without those that it inherits."""
    kind = getattr(manifest, class_name)
    fields, types = {each.name: each for each in dataclasses.fields(kind)}, get_type_hints(kind)
    rows = [
        (f"`{key}`", _key_default(fields[key]), _markdown(text) + _choices(types[key]))
        for key, text in DESCRIPTIONS[kind].items()
    ]
    return _table(("Key", "Default", "Meaning"), rows)


def settings(_: str) -> str:
    """Every field of the service's settings, with its docstring."""
    rows = [
        (f"`OPPARITY_{name.upper()}`", _plain_default(field.default), field.description)
        for name, field in Settings.model_fields.items()
    ]
    return _table(("Variable", "Default", "Meaning"), rows)


def routes(_: str) -> str:
    """Every route of the REST API, with the role that its guards demand and its docstring."""
    rows = [
        (
            f"`{method} {route.path_format}`",
            _role(route.dependencies),
            str(route.status_code or 200),
            inspect.getdoc(route.endpoint),
        )
        for router in ROUTERS
        for route in iter_route_contexts(router.routes)
        for method in sorted(route.methods)
    ]
    return _table(("Route", "Role", "Status", "What it does"), rows)


def commands(_: str) -> str:
    """A section for every command, with the text of its `--help`."""
    return "\n".join(_command_sections(typer.main.get_command(app), "opparity"))


GENERATORS: dict[str, Callable[[str], str]] = {
    "keys": manifest_keys,
    "settings": settings,
    "routes": routes,
    "commands": commands,
}


def regenerated(page: str) -> str:
    """The page's text, with each generated block made anew."""
    return _BLOCK.sub(lambda block: block[1] + GENERATORS[block[2]](block[3]) + block[4], page)


def _table(head: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = ["| " + " | ".join(head) + " |", "|---" * len(head) + "|"]
    for row in rows:
        if not row[-1]:
            raise SystemExit(f"{row[0]} has no description. Give it one in the code.")
        lines.append("| " + " | ".join(" ".join((cell or "").split()) for cell in row) + " |")
    return "\n".join(lines) + "\n"


def _markdown(text: str) -> str:
    """Sets a plain text's TOML values and Paddle flags as code, and escapes its other stars."""

    def convert(found: re.Match[str]) -> str:
        part = found[0]
        return r"\*" if part == "*" else part if part.startswith("`") else f"`{part}`"

    return re.sub(r'`[^`]*`|"[^"]*"|\b(?:true|false)\b|FLAGS_\*|\*', convert, text)


def _key_default(field: dataclasses.Field[Any]) -> str:
    default = field.default
    if field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    if default is dataclasses.MISSING:
        return "required"
    if default is None or dataclasses.is_dataclass(default):
        return ""
    return f"`{json.dumps(default)}`"


def _plain_default(default: object) -> str:
    if isinstance(default, Enum):
        default = default.value
    is_shown = isinstance(default, int | float | str | Path) and not isinstance(default, bool)
    return f"`{default}`" if is_shown and default != "" else ""


def _choices(annotation: Any) -> str:
    values = ", ".join(f"`{value}`" for value in _literals(annotation))
    return f" Choices: {values}." if values else ""


def _literals(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [value for part in get_args(annotation) for value in _literals(part)]


def _role(dependencies: Iterable[Any]) -> str:
    """The highest role among a route's guards, each of which keeps its own as `least`."""
    roles = {
        inspect.getclosurevars(each.dependency).nonlocals.get("least") for each in dependencies
    }
    return next((role for role in ("admin", "submit", "read") if role in roles), "")


def _command_sections(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, subcommand in command.commands.items():
            yield from _command_sections(subcommand, f"{name} {word}")
        return
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    usage = [
        *(_spelling(each) for each in options if each.required),
        *(_spelling(each) if each.required else f"[{_spelling(each)}]" for each in arguments),
    ]
    section = f"### {name}\n\n`{' '.join([name, *usage])}`\n\n{command.help}\n"
    rows = [
        (f"`{_spelling(each)}`", _plain_default(each.default), _markdown(each.help))
        for each in [*arguments, *options]
        if each.help
    ]
    yield section + "\n" + _table(("Argument", "Default", "Meaning"), rows) if rows else section


def _spelling(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return str(value)
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"


if __name__ == "__main__":
    for path in sorted(REFERENCE.glob("*.md")):
        path.write_text(regenerated(path.read_text()))
