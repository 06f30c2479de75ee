"""From a folder with a manifest to a report of benchmarks."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opparity.bench.base import find_base
from opparity.bench.machine import describe_machine
from opparity.bench.measure import Bench
from opparity.checks.resources import Checkout, Library, RunOptions, RunResources
from opparity.devices.lock import holding_device
from opparity.errors import SetupError, Unavailable
from opparity.manifest.benchmark_plan import Benchmark, count_comparisons, plan_benchmarks
from opparity.manifest.known import mark_known
from opparity.manifest.loader import load_manifest
from opparity.protocol.tasks import TaskContext
from opparity.report.models import Check, Report
from opparity.report.run_result import RunResult
from opparity.run import Progress, base_environment, describe_error, require_device
from opparity.spec.sides import SideSettings
from opparity.system.project_env import ProjectEnvironment


def run_benchmarks(
    root: Path,
    *,
    cache_dir: Path,
    device: str = "cpu",
    only: Sequence[str] = (),
    seed: int = 0,
    runtimes: Mapping[str, str] | None = None,
    checkout: Checkout | None = None,
    ops_from: str | None = None,
    project_env: ProjectEnvironment | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> RunResult:
    """Whatever goes wrong comes back as a report. Raises Stopped if `stop` is set.

    The base is what `checkout` gives for "base". If that is Unavailable, each check is `measured`.
    With `ops_from`, the head is `root` with that commit's ops.
    """
    environment = base_environment(device, seed)
    tell = progress or (lambda _: None)
    options = RunOptions(
        cache_dir.absolute(),
        stop or threading.Event(),
        runtimes=runtimes or {},
        checkout=checkout,
        project_env=project_env,
        ops_from=ops_from,
        base_ops_apart=ops_from is not None,
    )
    try:
        manifest = load_manifest(root)
        environment |= require_device(device)
        environment["machine"] = describe_machine(environment.get("gpus", []))
        planned = plan_benchmarks(manifest, device, only)
        total, comparisons = len(planned), count_comparisons(planned, manifest)
        context = TaskContext(root.resolve(), manifest, seed, device)
        with open_bench(
            context, options, comparisons, lambda text: tell(Progress(text, 0, total))
        ) as (bench, library):
            environment |= library.environment
            with library.timings.of("benchmarks"):
                checks = library.checks + _measure_all(bench, planned, tell)
    except (SetupError, OSError) as error:
        return RunResult(Report.of_error(describe_error(error), environment))
    report = Report.of(mark_known(checks, manifest.known), environment)
    return RunResult(report.with_timings(library.timings.rounded()))


@contextlib.contextmanager
def open_bench(
    context: TaskContext, options: RunOptions, comparisons: int, announce: Callable[[str], None]
) -> Iterator[tuple[Bench, Library]]:
    """Takes the device, and builds the head and the base. The library is the head's."""
    with (
        holding_device(context.device, options.stop, announce, alone=True),
        RunResources.open(context, options) as resources,
    ):
        resources.wake(SideSettings(role="candidate", device=context.device, timed=True))
        with contextlib.suppress(Unavailable):
            # First, so that a misspelt ref costs no build.
            resources.base_tree()
        with ThreadPoolExecutor(1) as pool:
            finding = pool.submit(find_base, resources)
            library = resources.own_library(announce)
            with library.timings.of("base"):
                base = finding.result()
        yield Bench(resources, base, comparisons), library


def _measure_all(
    bench: Bench, planned: list[Benchmark], tell: Callable[[Progress], None]
) -> list[Check]:
    checks: list[Check] = []
    for benchmark in planned:
        tell(Progress(benchmark.id, len(checks), len(planned)))
        began = time.monotonic()
        check = bench.measure(benchmark)
        checks.append(check.model_copy(update={"seconds": round(time.monotonic() - began, 3)}))
        tell(Progress(benchmark.id, len(checks), len(planned), checks[-1]))
    return checks
