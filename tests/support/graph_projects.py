"""Lays out throwaway repositories around the kernels that the graph modes are tested on."""

import shutil

from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import toml

GRAPH_LAB = SAMPLE_PROJECTS / "graph_lab"
REFERENCES = {
    "lab_relu": "relu",
    "paired_relu": "relu",
    "hangs_on_rank_one": "relu",
    "bump": "bump",
    "steep_bump": "bump",
    "third_in_place": "third",
    "relu_scaled_by_rows": "relu",
    "tanh_by_halves": "tanh",
}
WRAPPERS = ["relu_scaled_by_rows", "tanh_by_halves"]
STEPS = 4


def graph_project(root, workloads, compare, with_inputs=()):
    shutil.copytree(GRAPH_LAB, root, dirs_exist_ok=True)
    lines = ['build = { sources = ["kernels.cc"], module = "graph_ops" }']
    for name, reference in REFERENCES.items():
        op = {"reference": f"graph_refs:{reference}"}
        op |= {"call": f"graph_refs:{name}"} if name in WRAPPERS else {}
        op |= {"inputs": {"x": ["n", "d"]}} if name in with_inputs else {}
        lines.append(f"ops.{name} = {toml(op)}")
    for name, workload in workloads.items():
        table = {"factory": f"graph_models:{name}", "steps": STEPS, "batch_size": 8} | workload
        lines.append(f"workloads.{name} = {toml(table)}")
    lines += [f"compare.{name} = {toml(table)}" for name, table in compare.items()]
    (root / "opparity.toml").write_text("\n".join(lines))
    return root
