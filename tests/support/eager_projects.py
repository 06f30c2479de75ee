"""Lays out throwaway repositories around the eager lab, with its kernels or the bundled ones."""

import shutil

from tests.support.paths import KERNELS, SAMPLE_PROJECTS
from tests.support.projects import toml

LAB_OPS = {
    name: {"reference": "eager_refs:relu"} | op
    for name, op in {
        **{name: {} for name in ["eager_relu", "steep", "in_pairs", "one_row_shape"]},
        "eager_gelu": {"reference": "eager_refs:gelu"},
        "steep_once_traced": {"call": "eager_refs:steep_once_traced"},
        "wrapped_steep": {"call": "eager_refs:wrapped_steep"},
        "sgd_in_halves": {"call": "eager_refs:sgd_in_halves", "reference": "eager_refs:sgd"},
    }.items()
}
_UNARY = {"inputs": {"x": ["..."]}}
BUNDLED_OPS = {
    "custom_relu": {"reference": "refs:relu", **_UNARY},
    "custom_tanh": {"reference": "refs:tanh", **_UNARY},
    "custom_gelu": {"reference": "refs:gelu", "sweep": {"approximate": [False, True]}, **_UNARY},
    "custom_rms_norm": {
        "reference": "refs:rms_norm",
        "inputs": {"x": ["...", "d"], "w": ["d"]},
        "attrs": {"eps": 1e-5},
    },
}
BUNDLED_WORKLOADS = {
    "on_custom_relu": {},
    "mixed": {"factory": "bundled_models:mixed"},
    "mixed_and_steep": {"factory": "bundled_models:mixed_and_steep"},
}


def eager_project(root, workloads, comparisons):
    build = {"sources": ["kernels.cc"], "module": "eager_ops"}
    return _project(root, build, LAB_OPS, workloads, comparisons)


def bundled_project(root, workloads, comparisons, dtypes=("float32",)):
    """`workloads` adds to BUNDLED_WORKLOADS, and `dtypes` are those of the op checks."""
    shutil.copytree(KERNELS, root, dirs_exist_ok=True)
    sources = [f"ops/{name.removeprefix('custom_')}.c[cu]" for name in BUNDLED_OPS]
    ops = {name: op | {"dtypes": list(dtypes)} for name, op in BUNDLED_OPS.items()}
    ops["steep_norm"] = {"call": "bundled_models:steep_norm", "reference": "refs:rms_norm"}
    build = {"sources": sources, "module": "bundled_ops"}
    return _project(root, build, ops, BUNDLED_WORKLOADS | workloads, comparisons)


def _project(root, build, ops, workloads, comparisons):
    """A workload's factory has its name. With no `modes`, it serves comparisons alone."""
    shutil.copytree(SAMPLE_PROJECTS / "eager_lab", root, dirs_exist_ok=True)
    lines = [f"build = {toml(build)}", *(f"ops.{name} = {toml(op)}" for name, op in ops.items())]
    for name, workload in workloads.items():
        plain = {"factory": f"eager_models:{name}", "modes": [], "steps": 4, "batch_size": 8}
        lines.append(f"workloads.{name} = {toml(plain | workload)}")
    lines += [f"compare.{name} = {toml(table)}" for name, table in comparisons.items()]
    (root / "opparity.toml").write_text("\n".join(lines))
    return root
