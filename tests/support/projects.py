"""Lays out throwaway repositories around the lab's kernels."""

import json
import shutil

import psutil

from tests.support.paths import SAMPLE_PROJECTS

LAB = SAMPLE_PROJECTS / "lab"
ALL_MODES = ["dygraph", "static", "fleet"]


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + " }"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def lab_project(root, ops, workloads=None):
    """An op's `reference`, `call`, `cases` and `compare` are given without their module."""
    shutil.copytree(LAB, root, dirs_exist_ok=True)
    lines = ['build = { sources = ["kernels.cc"], module = "lab_ops" }']
    for name, op in ops.items():
        named = {"reference": "gelu"} | op
        for key in named.keys() & {"reference", "call", "cases", "compare"}:
            named[key] = f"lab_refs:{named[key]}"
        lines.append(f"ops.{name} = {toml(named)}")
    for name, workload in (workloads or {}).items():
        table = {"factory": f"lab_models:{name}", "steps": 12} | workload
        lines.append(f"workloads.{name} = {toml(table)}")
    (root / "opparity.toml").write_text("\n".join(lines))
    return root


def by_id(outcome):
    return {check.id: check for check in outcome.report.checks}


def processes_in(root):
    """Every process that a check starts for a project works in that project's folder."""
    return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(root)]
