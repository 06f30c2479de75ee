"""What a manifest must satisfy beyond its types."""

import contextlib

from opparity import limits
from opparity.cases.timed import entry_faults
from opparity.devices.registry import DEVICES
from opparity.errors import SetupError
from opparity.manifest.benchmark_plan import plan_benchmarks
from opparity.manifest.plan import plan_checks
from opparity.manifest.validation.benchmarks import benchmark_faults
from opparity.manifest.validation.build import build_faults
from opparity.manifest.validation.comparisons import compare_faults
from opparity.manifest.validation.known import known_faults
from opparity.manifest.validation.ops import op_faults
from opparity.manifest.validation.sizes import size_faults
from opparity.manifest.validation.values import Faults, id_part, within
from opparity.manifest.validation.workloads import workload_faults
from opparity.spec.manifest import Manifest


def broken_rules(manifest: Manifest) -> Faults:
    """Yields the key and the fault for each rule that is broken."""
    # Checks can be planned only from sound tables.
    if faults := [*_table_faults(manifest), *size_faults(manifest), *benchmark_faults(manifest)]:
        yield from faults
        return
    by_device = [_check_ids(manifest, device) for device in DEVICES]
    if faults := [*within("its checks", len(by_device[0]), limits.CHECKS)]:
        yield from faults
        return
    ids = sorted({f"record/{op}" for op in manifest.ops}.union(*by_device))
    for index, entry in enumerate(manifest.known):
        faults += known_faults(f"known[{index}]", entry, ids)
    if faults:
        # An entry may match nothing only because the benchmarks could not be planned.
        yield from entry_faults(manifest)
        yield from faults


def _check_ids(manifest: Manifest, device: str) -> list[str]:
    ids = []
    with contextlib.suppress(SetupError):
        ids += [planned.id for planned in plan_checks(manifest, device, ())]
    with contextlib.suppress(SetupError):
        ids += [planned.id for planned in plan_benchmarks(manifest, device, ())]
    return ids


def _table_faults(manifest: Manifest) -> Faults:
    if not manifest.ops and not manifest.compare:
        yield "ops", 'name at least one op, as in [ops.my_op] with reference = "refs:my_op".'
    if build := manifest.build:
        yield from build_faults(build)
    for name, op in manifest.ops.items():
        if not name.isidentifier():
            yield f"ops.{name}", "an op's name must be a Python name, to be called as ops.<name>."
        if op.call is None and manifest.build is None:
            yield f"ops.{name}", "needs either `call` or a [build] table with its sources."
        yield from op_faults(f"ops.{name}", op)
    for name, workload in manifest.workloads.items():
        yield from id_part(f"workloads.{name}", name)
        yield from workload_faults(f"workloads.{name}", workload)
        if not workload.modes and name not in (c.workload for c in manifest.comparisons.values()):
            yield f"workloads.{name}.modes", "expected at least one, since no comparison uses it."
    for name, compare in manifest.compare.items():
        yield from id_part(f"compare.{name}", name)
        yield from compare_faults(f"compare.{name}", compare, manifest)
