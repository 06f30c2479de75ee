"""The manifest's JSON Schema, made from the types that read it, so that it has every key."""

import json
from typing import Any

from pydantic import TypeAdapter

from opparity.manifest.schema.descriptions import DESCRIPTIONS
from opparity.spec import manifest

SCHEMA_NAME = "opparity.schema.json"


def manifest_schema() -> dict[str, Any]:
    """Gives the schema in draft 7, which more editors support than the later drafts."""
    schema = TypeAdapter(manifest.Manifest).json_schema(ref_template="#/definitions/{model}")
    tables = schema.pop("$defs")
    for name, table in [("Manifest", schema), *tables.items()]:
        _describe(table, getattr(manifest, name))
    # `x = ["n"]` is short for `x = { shape = ["n"] }`.
    tables["InputSpec"] = {
        "anyOf": [tables["InputSpec"]["properties"]["shape"], tables["InputSpec"]]
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "opparity.toml"}
    return head | schema | {"definitions": tables}


def schema_text() -> str:
    return json.dumps(manifest_schema(), indent=2) + "\n"


def _describe(table: dict[str, Any], kind: type) -> None:
    """The classes' own names and docstrings are for developers, so they go."""
    for name in ("title", "description"):
        table.pop(name, None)
    table["additionalProperties"] = False
    texts = {k: v for base in reversed(kind.__mro__) for k, v in DESCRIPTIONS.get(base, {}).items()}
    for key, value in table["properties"].items():
        value.pop("title", None)
        # TOML has no null: such a key is left out.
        if value.get("default", ...) is None:
            del value["default"]
        choices = [each for each in value.pop("anyOf", []) if each != {"type": "null"}]
        value |= {"anyOf": choices} if len(choices) > 1 else next(iter(choices), {})
        if "$ref" in value:
            # Draft 7 ignores all that stands beside a reference.
            value["allOf"] = [{"$ref": value.pop("$ref")}]
        if key in texts:
            value["description"] = texts[key]
