"""Rules for the keys that only benchmarks read. `bench` is checked when they are planned."""

from opparity.manifest.validation.values import Faults, positive
from opparity.spec.manifest import Manifest


def benchmark_faults(manifest: Manifest) -> Faults:
    for name, op in manifest.ops.items():
        yield from positive(f"ops.{name}.least_effect", op.least_effect)
    for name, workload in manifest.workloads.items():
        yield from positive(f"workloads.{name}.least_effect", workload.least_effect)
