"""Collects the checks of the manifests that a run names, and gives pytest their outcomes."""

import contextlib
import copy
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from opparity.devices.registry import DEFAULT_DEVICE, find_device
from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME, load_manifest
from opparity.manifest.plan import plan_checks
from opparity.options import RunSettings
from opparity.report.models import Verdict
from opparity_cli.options import MOST_SEED

if TYPE_CHECKING:
    from opparity_cli.pytest_plugin.running import CheckRunner

# Reports carry it from pytest-xdist's workers, and into the JUnit file.
_PROPERTY = "opparity_check"


class Plugin:
    """The hooks of a run that names a manifest."""

    def __init__(self, config: pytest.Config, manifests: set[Path]) -> None:
        option = config.option
        if not 0 <= option.opparity_seed <= MOST_SEED:
            raise pytest.UsageError(f"--opparity-seed must be from 0 to {MOST_SEED}.")
        try:
            device = find_device(option.opparity_device or DEFAULT_DEVICE).name
        except SetupError as error:
            raise pytest.UsageError(f"--opparity-device: {error}") from None
        self.settings = RunSettings(
            device=device, seed=option.opparity_seed, sanitize=option.opparity_sanitize
        )
        self._config, self._manifests = config, manifests
        self._runners: dict[Path, CheckRunner] = {}
        self._held = contextlib.ExitStack()
        config.add_cleanup(self._held.close)
        self._last_skipped: pytest.TestReport | None = None
        self._has_compared = False

    def runner(self, root: Path) -> "CheckRunner":
        # Not at the top, since a run that only collects should not wait for the engine's import.
        from opparity_cli.pytest_plugin.running import CheckRunner

        base = self._config.option.opparity_base
        return self._runners.setdefault(root, CheckRunner(root, self.settings, base, self._held))

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if file_path.name != MANIFEST_NAME or file_path.resolve() not in self._manifests:
            return None
        return ManifestFile.from_parent(parent, path=file_path, plugin=self)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if _PROPERTY not in dict(report.user_properties):
            return
        if report.skipped and not hasattr(report, "wasxfail"):
            self._last_skipped = report
        elif report.when == "call":
            self._has_compared = True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Iterator[None]:
        """Adds an error to a run whose checks were all skipped, which pytest would pass."""
        yield
        is_worker, last = hasattr(self._config, "workerinput"), self._last_skipped
        if last is not None and not (self._has_compared or is_worker):
            report = copy.copy(last)
            report.when, report.outcome = "teardown", "failed"
            report.longrepr = "Nothing was compared: every selected check of opparity was skipped."
            self._config.hook.pytest_runtest_logreport(report=report)


class ManifestFile(pytest.File):
    """An opparity.toml. Collecting it builds nothing, and runs none of the user's code."""

    def __init__(self, *, plugin: Plugin, **node: Any) -> None:
        super().__init__(**node)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        try:
            planned = plan_checks(load_manifest(self.path.parent), self._plugin.settings.device, ())
        except SetupError as error:
            raise self.CollectError(str(error)) from None
        for check in planned:
            yield CheckItem.from_parent(self, name=check.id, plugin=self._plugin)


class CheckItem(pytest.Item):
    """One check, under its id."""

    def __init__(self, *, plugin: Plugin, **node: Any) -> None:
        super().__init__(**node)
        self._plugin = plugin
        self.add_marker("opparity")
        self.user_properties.append((_PROPERTY, self.name))

    def runtest(self) -> None:
        verdict, text = self._plugin.runner(self.path.parent).run(self.name)
        self.user_properties.append(("opparity_verdict", verdict.value))
        if verdict is Verdict.SKIPPED:
            pytest.skip(text)
        if verdict is Verdict.KNOWN:
            self.add_marker(pytest.mark.xfail(reason=text))
        if verdict is Verdict.KNOWN or not verdict.passed:
            pytest.fail(text, pytrace=False)
        self.add_report_section("call", "opparity", text)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
