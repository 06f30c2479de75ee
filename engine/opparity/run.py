"""The engine's entry points: from a folder with a manifest to a report."""

import platform
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from opparity import __version__
from opparity.arrays import is_float
from opparity.build.toolchain import FAST_MATH
from opparity.checks.artifacts import ArtifactCollector
from opparity.checks.coverage import with_coverage
from opparity.checks.dispatch import run_check
from opparity.checks.failures import failure
from opparity.checks.op_verdict import conclude_op
from opparity.checks.resources import RunResources
from opparity.checks.side_runner import CheckResult
from opparity.checks.simulation import with_proof_of_launches
from opparity.checks.training.prefetch import ReferencePrefetcher
from opparity.devices.lock import holding_device
from opparity.devices.registry import DEVICES, find_device
from opparity.errors import SetupError
from opparity.manifest.known import mark_known
from opparity.manifest.loader import load_manifest
from opparity.manifest.plan import PlannedCheck, plan_checks
from opparity.manifest.terms import with_terms
from opparity.options import Progress, RunOptions
from opparity.protocol.calls import load_call
from opparity.protocol.results import Findings
from opparity.protocol.tasks import TaskContext
from opparity.report.models import Check, Report, Verdict
from opparity.report.run_result import RunResult
from opparity.spec.manifest import Manifest
from opparity.spec.sides import SideSettings
from opparity.system.cleanup.guard import temporary_folder
from opparity.system.confinement import NO_ISOLATION
from opparity.system.installation import own_installation
from opparity.system.processes import usable_cores
from opparity.text import nearest


def run_checks(root: Path, options: RunOptions) -> RunResult:
    """Runs the checks of the manifest in `root`.

    Whatever goes wrong comes back as a report. Raises Stopped if `options.stop` is set.
    """
    device, only, tell = options.device, options.only, options.progress
    began, environment = time.monotonic(), base_environment(device, options.seed)
    collector = ArtifactCollector(options.artifact_dir)
    try:
        manifest = load_manifest(root, options.lent_manifest)
        environment |= require_device(device)
        planned = plan_checks(manifest, device, only)

        def announce(text: str) -> None:
            tell(Progress(text, 0, len(planned)))

        with (
            holding_device(device, options.stop, announce, alone=False),
            RunResources.open(
                TaskContext(root.resolve(), manifest, options.seed, device),
                options,
                checks_ops=any(check.kind == "op" for check in planned),
            ) as resources,
            ReferencePrefetcher(resources, planned, options.cache_dir) as hand_over,
        ):
            start = {"start": round(time.monotonic() - began, 3)}
            with ThreadPoolExecutor(1) as pool:
                canary = pool.submit(resources.try_gpus)
                library = resources.own_library(announce)
                canary.result()
            by_length = hand_over(library)
            environment |= library.environment
            environment |= {"gpus_left_out": faults} if (faults := resources.gpus.faults) else {}
            with library.timings.of("checks"):
                by_check = _run_all(resources, by_length, collector, tell)
            results = [by_check[check] for check in planned]
            ran = with_coverage(results, (resources.context.ops or resources.context).root)
    except (SetupError, OSError) as error:
        return RunResult(Report.of_error(describe_error(error), environment))
    checks = mark_known(library.checks + ran, manifest.known)
    checks += [] if only else _unchecked_ops(manifest, checks, results, device)
    curves = [curve for result in results for curve in result.curves]
    report = Report.of(checks, environment).with_timings(start | library.timings.rounded())
    return RunResult(report, curves, collector.files)


def replay_case(root: Path, case: Path, options: RunOptions) -> Report:
    """Runs a saved case against the ops as they now are in `root`."""
    device = options.device
    environment = base_environment(device, 0)
    try:
        call, manifest = load_call(case), load_manifest(root, options.lent_manifest)
        if call.op not in manifest.ops:
            raise SetupError(
                f"{case.name} is a case of {call.op}, which this folder's manifest does not have. "
                f"Replay it in its own repository. {nearest(call.op, manifest.ops)}"
            )
        checked = (d for d in call.dtypes.values() if d in manifest.ops[call.op].dtypes)
        dtype = next(checked, next(filter(is_float, call.dtypes.values()), "float32"))
        planned = PlannedCheck("op", call.op, device, dtype)
        environment |= require_device(device)
        context = TaskContext(root.resolve(), manifest, call.seed, device)
        with (
            holding_device(device, options.stop, lambda _: None, alone=False),
            RunResources.open(context, options, checks_ops=True) as resources,
        ):
            library = resources.own_library()
            environment |= library.environment
            with library.timings.of("checks"):
                checks = [_replay(resources, planned, case)] if library.context else library.checks
    except (SetupError, OSError) as error:
        return Report.of_error(describe_error(error), environment)
    return Report.of(checks, environment).with_timings(library.timings.rounded())


def _replay(resources: RunResources, planned: PlannedCheck, case: Path) -> Check:
    side_runner = resources.side_runner(
        planned, SideSettings(role="candidate", device=planned.device)
    )
    task_result = resources.layers.retrying(
        lambda: side_runner.replay(planned.subject, case.absolute(), shrink=False)
    )
    if task_result.finished:
        check = conclude_op(planned, task_result.read(Findings))
        return with_proof_of_launches(check, task_result)
    return failure(planned, task_result)


def describe_error(error: SetupError | OSError) -> str:
    """Gives the report's summary for an error that ended the whole run."""
    if isinstance(error, SetupError):
        return str(error)
    return f"{error}. Check that OPPARITY_HOME and the temporary folder are writable and have room."


def base_environment(device: str, seed: int) -> dict[str, Any]:
    """Gives the part of a report's `environment` that is known before anything runs."""
    return {
        "opparity": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": device,
        "threads": SideSettings.threads,
        "seed": seed,
        "isolation": NO_ISOLATION,
    }


def require_device(device: str) -> dict[str, Any]:
    """Returns what the report's environment says of it."""
    return find_device(device).require(own_installation())


def prove_device(device: str, stop: threading.Event) -> list[str]:
    """Raises SetupError unless checks can run on it. On a GPU, that includes the canary.

    Returns why each GPU that checks would leave out cannot be used.
    """
    require_device(device)
    if not DEVICES[device].has_gpu_place:
        return []
    with temporary_folder() as folder:
        options = RunOptions(cache_dir=folder / "cache", device=device, stop=stop)
        with RunResources.open(TaskContext(folder, Manifest(), 0, device), options) as resources:
            resources.try_gpus()
    return resources.gpus.faults


def _run_all(
    resources: RunResources,
    planned: list[PlannedCheck],
    collector: ArtifactCollector,
    tell: Callable[[Progress], None],
) -> dict[PlannedCheck, CheckResult]:
    finished: list[PlannedCheck] = []
    library = resources.own_library()

    resources.send_update = lambda text: tell(
        Progress(text, len(finished), len(planned), is_update=True)
    )

    def run(check: PlannedCheck) -> CheckResult:
        tell(Progress(check.id, len(finished), len(planned)))
        began = time.monotonic()
        result = run_check(resources, check)
        seconds = round(time.monotonic() - began, 3)
        result.check = collector.keep(result).model_copy(update={"seconds": seconds})
        manifest, fast_math = resources.context.manifest, FAST_MATH in library.environment
        result.check = with_terms(result.check, manifest, result.ops_called, fast_math)
        finished.append(check)
        tell(Progress(check.id, len(finished), len(planned), result.check))
        return result

    with ThreadPoolExecutor(len(resources.gpus.working) or min(usable_cores(), 8)) as pool:
        return dict(zip(planned, pool.map(run, planned), strict=True))


def _unchecked_ops(
    manifest: Manifest, checks: list[Check], results: list[CheckResult], device: str
) -> list[Check]:
    """An op that nothing exercised must not look covered by the report's verdict."""
    if any(check.effective_verdict in (Verdict.FAILED, Verdict.ERROR) for check in checks):
        return []
    called = {op for result in results for op in result.ops_called}
    summary = "No workload calls it, and it has neither `inputs` nor `cases`."
    return [
        PlannedCheck("op", name, device, op.dtypes[0]).conclude(Verdict.SKIPPED, summary)
        for name, op in sorted(manifest.ops.items())
        if not op.has_op_checks and name not in called
    ]
