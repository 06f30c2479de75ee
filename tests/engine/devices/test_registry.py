"""A device is one module and one entry of the registry, and no other file knows it by name."""

import ast
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opparity
from opparity.build.toolchain import Toolchain
from opparity.devices.base import Device
from opparity.devices.registry import DEFAULT_DEVICE, DEVICES

ENGINE = Path(opparity.__file__).parent
SOURCE_ROOTS = [ENGINE.parents[1] / name for name in ("engine", "db", "api", "worker", "cli")]
QUOTED_NAME = re.compile(rf"""["']({"|".join(DEVICES)})["']""")
# What holds one particular device's name.
CONSTANT = re.compile(
    rf"DEFAULT_DEVICE|({'|'.join(type(each).__name__ for each in DEVICES.values())})\.name"
)


def sources(*suffixes):
    return [
        path
        for root in SOURCE_ROOTS
        for path in root.rglob("*")
        if path.suffix in suffixes and not path.is_relative_to(ENGINE / "devices")
    ]


def lines_that_compare(code):
    """The lines that test for a device by its name, or list several devices' names."""

    def is_a_name(node):
        if isinstance(node, ast.Constant):
            return node.value in DEVICES
        is_a_reference = isinstance(node, ast.Name | ast.Attribute)
        return is_a_reference and CONSTANT.fullmatch(ast.unparse(node)) is not None

    def items(node):
        return getattr(node, "elts", None) or getattr(node, "keys", None) or [node]

    for node in ast.walk(ast.parse(code)):
        tested = []
        if isinstance(node, ast.Compare):
            tested = [item for side in (node.left, *node.comparators) for item in items(side)]
        elif isinstance(node, ast.MatchValue):
            tested = [node.value]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "startswith":
            tested = [item for argument in node.args for item in items(argument)]
        if any(map(is_a_name, tested)) or sum(map(is_a_name, items(node))) > 1:
            yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        'device == "gpu"',
        '"cpu" in spec.devices',
        'device not in ("gpu",)',
        "job.device != DEFAULT_DEVICE",
        "device == Cuda.name",
        'place.startswith("gpu")',
        'Literal["cpu", "gpu"]',
        '{"cpu": 1, "gpu": 2}[device]',
        'match device:\n case "gpu": pass',
    ],
)
def test_a_comparison_is_seen_however_it_is_written(code):
    assert list(lines_that_compare(code))


def test_no_other_source_compares_a_devices_name():
    files = sources(".py")
    assert len(files) > 100
    found = [f"{path}:{line}" for path in files for line in lines_that_compare(path.read_bytes())]
    assert found == [], "Ask the Device for what it can do."


def test_no_page_names_a_device():
    files = sources(".html", ".js", ".svg")
    assert files
    assert [path.name for path in files if QUOTED_NAME.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("device", DEVICES.values(), ids=DEVICES)
def test_each_device_is_complete(device):
    assert [name for name in Device.__annotations__ if not hasattr(device, name)] == []
    assert device.can_host(DEVICES[DEFAULT_DEVICE])
    if device.toolchain:
        methods = {name for name in vars(Toolchain) if not name.startswith("_")}
        assert methods <= set(dir(pkgutil.resolve_name(device.toolchain)))


TOY_DEVICE = """\
from opparity.devices.cpu import Cpu


class Toy(Cpu):
    name = label = "toy-gpu"
    counts_as = "gpu"
    why_no_benchmarks = "Times on toy-gpu mean nothing."
"""

MANIFEST = """\
[ops.for_gpu]
call = "double:by_sum"
reference = "double:by_product"
cases = "double:cases"
static = false
devices = ["gpu"]

[ops.for_cpu]
call = "double:by_sum"
reference = "double:by_product"
cases = "double:cases"
devices = ["cpu"]

[compare.places]
op = "for_both"
devices = ["toy-gpu"]
reference = { device = "cpu" }
candidate = { device = "gpu" }

[ops.for_both]
call = "double:by_sum"
reference = "double:by_product"
cases = "double:cases"
"""

OPS = """\
import numpy as np

def by_sum(x):
    return x + x

def by_product(x):
    return 2 * x

def cases(rng, dtype):
    yield "plain", {"x": rng.normal(size=(4, 3))}
"""


@pytest.fixture(scope="module")
def with_toy(tmp_path_factory):
    """The environment of a copy of the engine that has one more device."""
    folder = tmp_path_factory.mktemp("engine")
    devices = shutil.copytree(ENGINE, folder / "opparity") / "devices"
    (devices / "toy.py").write_text(TOY_DEVICE)
    registry = (devices / "registry.py").read_text().replace("[Cpu(), ", "[Cpu(), Toy(), ")
    registry = registry.replace("\nDEVICES", "\nfrom opparity.devices.toy import Toy\nDEVICES")
    (devices / "registry.py").write_text(registry)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.slow
def test_a_new_device_is_accepted_by_the_manifest_and_the_command(with_toy, tmp_path):
    (tmp_path / "opparity.toml").write_text(MANIFEST)
    (tmp_path / "double.py").write_text(OPS)

    def run(*arguments):
        command = [sys.executable, "-m", "opparity_cli", *arguments, "--device", "toy-gpu"]
        environment = os.environ | with_toy
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    result = run("check", "--only", "op/for_?pu/*", "--only", "compare/*", "--json", "report.json")
    assert result.returncode == 0, result.stdout + result.stderr
    checks = json.loads((tmp_path / "report.json").read_text())["checks"]
    assert {check["id"]: check["verdict"] for check in checks} == {
        "op/for_gpu/toy-gpu/float32": "identical",
        "op/for_cpu/toy-gpu/float32": "skipped",
        "compare/places": "identical",
    }
    result = run("bench")
    assert result.returncode == 2
    assert "Times on toy-gpu mean nothing." in result.stdout


SUBMIT = """\
import sys, httpx
from opparity_cli.server.serve import http_server
from opparity_db.service import open_service
from opparity_db.settings import Settings

with open_service(Settings(home=sys.argv[1])) as service, http_server(service, "token", 0) as url:
    with httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": "Bearer token"}) as api:
        api.post("/projects", json={"name": "ops", "repo_url": sys.argv[1]}).raise_for_status()
        for kind in ("equivalence", "benchmark"):
            body = {"kind": kind, "ref": "main", "device": "toy-gpu"}
            print(api.post("/projects/ops/jobs", json=body).text)
"""


@pytest.mark.slow
def test_a_new_device_is_accepted_by_the_api(with_toy, tmp_path):
    command = [sys.executable, "-c", SUBMIT, str(tmp_path)]
    printed = subprocess.check_output(command, env=os.environ | with_toy, text=True)
    job, refusal = printed.splitlines()
    assert (json.loads(job)["device"], json.loads(job)["state"]) == ("toy-gpu", "queued")
    assert "Times on toy-gpu mean nothing" in refusal
