import dataclasses
import json

import pytest
from jsonschema import Draft7Validator

from opparity.manifest.loader import tomllib
from opparity.manifest.schema import manifest_schema
from opparity.manifest.schema.descriptions import DESCRIPTIONS
from tests.support.command import opparity
from tests.support.manifests import COMPARE, EVERY_CONTRACT_KEY, OP, WORKLOAD
from tests.support.paths import ROOT

SCHEMA = manifest_schema()


def is_valid(text):
    return Draft7Validator(SCHEMA).is_valid(tomllib.loads(text))


def keys(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {}).items()
    for part in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(part, dict | list):
            yield from keys(part)


def test_the_command_prints_a_valid_schema():
    printed = json.loads(opparity("schema").stdout)
    Draft7Validator.check_schema(printed)
    assert printed == SCHEMA


def test_every_key_is_described_and_no_other():
    assert [key for key, about in keys(SCHEMA) if "description" not in about] == []
    for kind, texts in DESCRIPTIONS.items():
        assert texts.keys() <= {field.name for field in dataclasses.fields(kind)}


@pytest.mark.parametrize("folder", ["kernels", "kernels/packaged", "benchmarks/zoo"])
def test_the_bundled_manifests_fit(folder):
    assert is_valid((ROOT / folder / "opparity.toml").read_text())


def test_the_contracts_manifest_fits():
    assert is_valid(EVERY_CONTRACT_KEY + '[[known]]\ncheck = "op/*"\nreason = "Old."')


@pytest.mark.parametrize(
    "text",
    [
        OP + "refrence = 1",
        OP + 'inputs.x = "FILL IN"',
        OP + "inputs.x = { shape = [1], dtpye = 1 }",
        OP + '[[known]]\ncheck = "op/*"',
        WORKLOAD + 'modes = ["flet"]',
        COMPARE + "candidate.mdoe = 1",
        "[ops.f]",
    ],
)
def test_a_slip_does_not_fit(text):
    assert not is_valid(text)
