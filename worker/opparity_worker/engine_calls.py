"""The engine, with all that stays the same from one commit to the next."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from opparity.report.run_result import RunResult
from opparity.run import Checkout, Progress, run_checks
from opparity.sandbox.host import SandboxedRun
from opparity.sandbox.messages import RunRequest
from opparity.system.installation import locate_python
from opparity.system.project_env import ProjectEnvironment
from opparity_worker.sandboxing import Sandboxing

Tell = Callable[[Progress], None]


@dataclass(frozen=True)
class EngineClient:
    """Without `sandboxing`, it runs in this process."""

    cache_dir: Path
    device: str
    stop: threading.Event
    runtimes: Mapping[str, str]
    seed: int = 0
    project_env: ProjectEnvironment = field(default_factory=ProjectEnvironment)
    sandboxing: Sandboxing | None = None

    def for_subfolder(self, subfolder: str) -> "EngineClient":
        """The same engine, for a tree that has its manifest in another folder."""
        sandboxing = self.sandboxing and replace(self.sandboxing, subfolder=subfolder)
        return replace(self, sandboxing=sandboxing)

    def check(
        self,
        root: Path,
        checkout: Checkout,
        progress: Tell,
        only: Sequence[str] = (),
        artifact_dir: Path | None = None,
        ops_from: str | None = None,
    ) -> RunResult:
        if self.sandboxing:
            run = self._sandboxed(
                self.sandboxing, "check", checkout, progress, only, artifact_dir, ops_from
            )
            return run.of(root)
        options = self._options(checkout, progress, only)
        return run_checks(root, artifact_dir=artifact_dir, ops_from=ops_from, **options)

    def bench(
        self,
        root: Path,
        checkout: Checkout,
        progress: Tell,
        only: Sequence[str] = (),
        ops_from: str | None = None,
    ) -> RunResult:
        if self.sandboxing:
            run = self._sandboxed(
                self.sandboxing, "bench", checkout, progress, only, None, ops_from
            )
            return run.of(root)
        # It imports SciPy, which no other job should wait for.
        from opparity.bench import run_benchmarks

        return run_benchmarks(root, ops_from=ops_from, **self._options(checkout, progress, only))

    def _options(self, checkout: Checkout, progress: Tell, only: Sequence[str]) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "sandboxing"}
        return own | {"checkout": checkout, "progress": progress, "only": only}

    def _sandboxed(
        self,
        sandboxing: Sandboxing,
        kind: Literal["check", "bench"],
        checkout: Checkout,
        progress: Tell,
        only: Sequence[str],
        artifact_dir: Path | None = None,
        ops_from: str | None = None,
    ) -> SandboxedRun:
        order = RunRequest(
            kind,
            Path(sandboxing.subfolder),
            self.device,
            list(only),
            self.seed,
            # Inside, the home and the current folder are others.
            {name: locate_python(python) or python for name, python in self.runtimes.items()},
            self.project_env,
            keeps_files=artifact_dir is not None,
            ops_from=ops_from,
        )
        return SandboxedRun(
            sandboxing.policy(self.device, self.project_env),
            order,
            self.cache_dir,
            artifact_dir,
            checkout,
            progress,
            sandboxing.is_trusted,
            self.stop,
        )
