"""Writes the zoo's manifest: `python -m benchmarks.write_manifest`.

All kernels of a family get the same entry, so that none can be tuned towards a verdict.
"""

from benchmarks.catalogue import ZOO, Kernel, Label, kernels

_HEAD = """\
# Written by `python -m benchmarks.write_manifest`. Edit that, not this.

[build]
sources = ["ops/*.cc"]
cxx_flags = ["-fopenmp"]
link_flags = ["-fopenmp"]
"""

_ELEMENTWISE = ['inputs = { x = ["..."] }']
_ROWS = ['inputs = { x = ["...", "d"] }']

FAMILIES = {
    "add_n": ['inputs.xs = { shape = ["..."], count = 3 }'],
    "gather": [
        'inputs.table = ["n", "d"]',
        'inputs.index = { shape = ["k"], dtype = "int64", below = "n" }',
    ],
    "gelu": _ELEMENTWISE,
    "iou": [
        'inputs = { a = ["n", 4], b = ["m", 4] }',
        'no_grad = ["a", "b"]',
    ],
    "layer_norm": [
        'inputs = { x = ["...", "d"], w = ["d"], b = { shape = ["d"], optional = true } }',
        "attrs = { eps = 1e-5 }",
        "outputs = { mean = { no_grad = true }, rstd = { no_grad = true } }",
    ],
    "leaky": [*_ELEMENTWISE, "sweep = { slope = [0.01, 0.0, 0.2, 1.5] }"],
    "linear": ['inputs = { x = ["m", "k"], w = ["k", "n"], b = ["n"] }'],
    "positives": _ELEMENTWISE,
    "rms": ['inputs = { x = ["...", "d"], w = ["d"] }', "attrs = { eps = 1e-5 }"],
    "rope": [
        'inputs = { q = ["b", "s", "h", "d"], k = ["b", "s", "h", "d"] }',
        "sizes.d = { min = 2, multiple_of = 2 }",
        "attrs = { base = 10000.0 }",
        "sweep = { interleaved = [false, true] }",
    ],
    "row_sum": _ROWS,
    "segment": ['cases = "cases:segments"'],
    "sigmoid": _ELEMENTWISE,
    "softmax": _ROWS,
    "swiglu": ['inputs = { gate = ["...", "d"], up = ["...", "d"] }'],
    "tanh": _ELEMENTWISE,
    "tanh_gelu": _ELEMENTWISE,
    "xent": [
        'inputs.logits = ["n", "c"]',
        'inputs.labels = { shape = ["n"], dtype = "int64", below = "c" }',
    ],
}

MODES = ("dygraph", "static", "fleet")

# Each is KERNEL__RECIPE, as zoo/workloads.py reads it, with its number of steps.
CORRECT_WORKLOADS = {
    "gelu_erfc__chaotic": 300,
    "gelu_in_double__chaotic": 300,
    "tanh_gelu_through_exp__chaotic": 300,
    "gelu_erf__dropout": 60,
    "tanh_gelu_fma__relu": 60,
    "swiglu_two_branches__adam": 60,
    "swiglu_divide__dropout": 60,
    "sigmoid_through_tanh__sgd": 60,
    "tanh_through_expm1__relu": 60,
    "tanh_recomputed__adam": 60,
    "softmax_online__adam": 60,
    "softmax_log_sum_exp__sgd": 60,
    "rms_running__relu": 60,
    "rms_wide__dropout": 60,
    "layer_norm_welford__adam": 60,
    "layer_norm_two_passes__relu": 60,
    "xent_shifted__confident": 300,
    "xent_log_sum_exp__confident": 300,
    "rope_fma__sgd": 60,
    "row_sum_reversed__sgd": 60,
    "linear_fma__relu": 60,
    "add_n_wide__dropout": 60,
}


def _op(kernel: Kernel) -> list[str]:
    lines = [f"[ops.{kernel.name}]", f'reference = "refs:{kernel.family}"']
    if kernel.label is Label.FAULTY_IN_TRAINING:
        recipe = "confident" if kernel.family == "xent" else "adam"
        return [*lines, "", *_workload(kernel.name, f"{kernel.name}__{recipe}", 300, MODES[:1])]
    return [*lines, *FAMILIES[kernel.family], f"dtypes = {_strings(tuple(kernel.dtypes))}"]


def _workload(name: str, factory: str, steps: int, modes: tuple[str, ...]) -> list[str]:
    return [
        f"[workloads.{name}]",
        f'factory = "workloads:{factory}"',
        f"modes = {_strings(modes)}",
        f"steps = {steps}",
    ]


def _strings(values: tuple[str, ...]) -> str:
    return "[" + ", ".join(f'"{value}"' for value in values) + "]"


def manifest() -> str:
    tables = [_op(kernel) for kernel in kernels()]
    tables += [_workload(name, name, steps, MODES) for name, steps in CORRECT_WORKLOADS.items()]
    return _HEAD + "".join("\n" + "\n".join(table) + "\n" for table in tables)


if __name__ == "__main__":
    (ZOO / "opparity.toml").write_text(manifest(), encoding="utf-8")
