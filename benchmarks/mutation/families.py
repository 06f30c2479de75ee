"""The families of kernels, what the manifest says of each, and the sample of their mutants."""

import math
from dataclasses import dataclass
from pathlib import Path

from benchmarks.mutation.mutator import Mutant, is_drawn, mutants

PROJECT = Path(__file__).parent / "project"

# The share of each kind that a draw takes. A line has dozens of wrong operands, and few barriers.
SHARES = {
    "barriers": math.inf,
    "initialisation": math.inf,
    "bounds": 0.5,
    "operators": 0.2,
    "constants": 0.2,
    "operands": 0.025,
}


@dataclass(frozen=True)
class Target:
    """How the kernels in one folder of the project are built and run.

    `weight` scales the SHARES, since a check in the simulator costs several times one on the CPU.
    """

    folder: str
    suffix: str
    device: str
    weight: float


CPU = Target("cpu", ".cc", "cpu", weight=1.1)
CUDA = Target("cuda", ".cu", "cuda-sim", weight=0.7)


@dataclass(frozen=True)
class Family:
    """One correct op. `keys` is its table in the manifest, which all its mutants get too."""

    name: str
    target: Target
    keys: tuple[str, ...]

    @property
    def original(self) -> str:
        """The name of the unmutated op."""
        return f"{self.name}_original"

    @property
    def source(self) -> str:
        return (PROJECT / self.target.folder / f"{self.name}.h").read_text(encoding="utf-8")

    def sample(self, draw: int) -> list[Mutant]:
        every = mutants(self.name, self.source)
        return [m for m in every if is_drawn(m, SHARES[m.kind] * self.target.weight, draw)]


_CPU_KEYS = {
    "attention": (
        'inputs = { q = ["b", "n", "d"], k = ["b", "m", "d"], v = ["b", "m", "d"] }',
        "sizes = { m = { min = 1 }, d = { min = 1 } }",
        "sweep = { causal = [false, true] }",
    ),
    "bilinear": (
        'inputs = { x = ["c", "h", "w"] }',
        "sizes = { h = { min = 1 }, w = { min = 1 } }",
        "attrs = { height = 8, width = 12 }",
        "sweep = { align_corners = [false, true] }",
    ),
    "causal_conv": (
        'inputs = { x = ["b", "c", "t"], w = ["c", "k"], bias = ["c"] }',
        "sizes.k = { min = 1, max = 8 }",
        "sweep = { dilation = [1, 2] }",
    ),
    "cosine": ('inputs = { a = ["...", "d"], b = ["...", "d"] }', "attrs = { eps = 1e-8 }"),
    "decay_scan": (
        'inputs.x = ["b", "t", "c"]',
        'inputs.decay = { shape = ["b", "t", "c"], min = 0, max = 1 }',
        # The reference has no gradient for `decay` on a single step.
        "sizes.t.min = 2",
    ),
    "embedding_bag": (
        'inputs.table = ["n", "d"]',
        'inputs.ids = { shape = ["b", "k"], dtype = "int64", below = "n" }',
        "attrs = { padding = 0 }",
        "repeatable = false",
    ),
    "huber": ('inputs = { x = ["..."], target = ["..."] }', "sweep = { delta = [1.0, 0.25] }"),
    "max_pool": (
        'inputs = { x = ["c", "h", "w"] }',
        "sizes = { h = { min = 3 }, w = { min = 3 } }",
        "sweep = { window = [2, 3], stride = [2, 1] }",
    ),
    "reflect_pad": (
        'inputs = { x = ["...", "t"] }',
        "sizes.t.min = 4",
        "sweep = { left = [3, 0], right = [2, 0] }",
    ),
    "sq_distance": ('inputs = { a = ["n", "d"], b = ["m", "d"] }',),
}
_CUDA_KEYS = {
    "fir": ('inputs = { x = ["...", "t"], w = ["k"] }', "sizes.k = { min = 1, max = 9 }"),
    "prefix_sum": ('inputs = { x = ["...", "t"] }',),
    "prelu": ('inputs = { x = ["n", "c", "s"], alpha = ["c"] }', "repeatable = false"),
    "scatter_mean": (
        'inputs.x = ["n", "d"]',
        'inputs.index = { shape = ["n"], dtype = "int64", max = 31 }',
        "attrs = { buckets = 32 }",
        "repeatable = false",
    ),
    "swap_axes": ('inputs = { x = ["b", "h", "w"] }',),
}
FAMILIES = [
    Family(name, target, keys)
    for target, tables in ((CPU, _CPU_KEYS), (CUDA, _CUDA_KEYS))
    for name, keys in tables.items()
]
