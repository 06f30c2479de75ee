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
from opparity.checks.benchmark_plan import Benchmark, count_comparisons, plan_benchmarks
from opparity.checks.workshop import Checkout, Library, Supplies, Workshop
from opparity.device_lock import holding_device
from opparity.engine import Progress, base_environment, describe_error, require_device
from opparity.errors import SetupError, Unavailable
from opparity.known import mark_known
from opparity.manifest import load_manifest
from opparity.outcome import Outcome
from opparity.protocol import Context
from opparity.provisions import Provisions
from opparity.report import Check, Report
from opparity.sides import SideSettings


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
    provisions: Provisions | None = None,
    progress: Callable[[Progress], None] | None = None,
    stop: threading.Event | None = None,
) -> Outcome:
    """Whatever goes wrong comes back as a report. Raises Stopped if `stop` is set.

    The base is what `checkout` gives for "base". If that is Unavailable, each check is `measured`.
    With `ops_from`, the head is `root` with that commit's ops.
    """
    environment = base_environment(device, seed)
    tell = progress or (lambda _: None)
    supplies = Supplies(
        cache_dir.absolute(),
        stop or threading.Event(),
        runtimes=runtimes or {},
        checkout=checkout,
        provisions=provisions,
        ops_from=ops_from,
        base_ops_apart=ops_from is not None,
    )
    try:
        manifest = load_manifest(root)
        environment |= require_device(device)
        environment["machine"] = describe_machine(environment.get("gpus", []))
        planned = plan_benchmarks(manifest, device, only)
        total, comparisons = len(planned), count_comparisons(planned, manifest)
        context = Context(root.resolve(), manifest, seed, device)
        with open_bench(
            context, supplies, comparisons, lambda text: tell(Progress(text, 0, total))
        ) as (bench, library):
            environment |= library.environment
            with library.timings.of("benchmarks"):
                checks = library.checks + _measure_all(bench, planned, tell)
    except (SetupError, OSError) as error:
        return Outcome(Report.of_error(describe_error(error), environment))
    report = Report.of(mark_known(checks, manifest.known), environment)
    return Outcome(report.with_timings(library.timings.rounded()))


@contextlib.contextmanager
def open_bench(
    context: Context, supplies: Supplies, comparisons: int, announce: Callable[[str], None]
) -> Iterator[tuple[Bench, Library]]:
    """Takes the device, and builds the head and the base. The library is the head's."""
    with (
        holding_device(context.device, supplies.stop, announce, alone=True),
        Workshop.open(context, supplies) as workshop,
    ):
        workshop.wake(SideSettings(role="candidate", device=context.device, timed=True))
        with contextlib.suppress(Unavailable):
            # First, so that a misspelt ref costs no build.
            workshop.base_tree()
        with ThreadPoolExecutor(1) as pool:
            finding = pool.submit(find_base, workshop)
            library = workshop.own_library(announce)
            with library.timings.of("base"):
                base = finding.result()
        yield Bench(workshop, base, comparisons), library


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
