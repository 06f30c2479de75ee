"""Turns builds into checks: the manifest's build, and those that the user's `load` asks for."""

import dataclasses
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opparity.build.library import Builder, BuildResult
from opparity.build.tools import CompileError
from opparity.devices.cuda import Cuda
from opparity.errors import SetupError, Stopped
from opparity.executor.task_result import MAX_JSON_BYTES, parser
from opparity.manifest.plan import PlannedCheck
from opparity.protocol.build_requests import (
    POLL_SECONDS,
    REPLY,
    REQUEST,
    BuildReply,
    BuildRequest,
    post,
)
from opparity.report.models import Check, Verdict
from opparity.text import counted

_MAX_BUILD_LOG = 16_000


@dataclass
class BuildRecord:
    """What the builds of one tree add to the report."""

    checks: list[Check] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)

    def add(self, check: Check) -> None:
        self.checks = [*(each for each in self.checks if each.id != check.id), check]

    def attempt(
        self, planned: PlannedCheck, build: Callable[[], BuildResult]
    ) -> BuildResult | None:
        try:
            built = build()
        except CompileError as error:
            summary, log = f"The build failed: {str(error)[:600]}", error.log[:_MAX_BUILD_LOG]
            self.add(planned.conclude(Verdict.FAILED, summary, log=log))
            return None
        self.environment.update(built.tools)
        if built.left_out:
            files = counted(len(built.left_out), "CUDA file")
            summary = f"Not built or checked, because this run is for the CPU: {files}."
            for_gpu = dataclasses.replace(planned, device=Cuda.name)
            self.add(for_gpu.conclude(Verdict.SKIPPED, summary))
        return built


class BuildServer:
    """Answers the build requests in `folder` until it is closed.

    A failure also becomes a check of `record`, since the user's code may catch what `load` raises.
    """

    def __init__(self, folder: Path, builder: Builder, record: BuildRecord, device: str) -> None:
        self.folder = folder
        self._builder, self._record, self._device = builder, record, device
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="build_server", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _serve(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            for request in sorted(self.folder.glob(f"*{REQUEST}")):
                try:
                    if not (reply := request.with_suffix(REPLY)).exists():
                        post(reply, self._build(request))
                except OSError:
                    # That ends the rank's wait too.
                    request.unlink(missing_ok=True)

    def _build(self, request: Path) -> BuildReply:
        planned = PlannedCheck("build", "ops", self._device)
        try:
            with request.open("rb") as file:
                extension = parser(BuildRequest).validate_json(file.read(MAX_JSON_BYTES))
            if not re.fullmatch(r"\w[\w.-]{0,99}", extension.name):
                raise SetupError(f"load() needs a Python name, and got {extension.name[:100]!r}.")
            planned = dataclasses.replace(planned, subject=extension.name)
            built = self._record.attempt(
                planned, lambda: self._builder.build_for_load(extension, self.folder)
            )
        except Stopped:
            return BuildReply(fault="The run was stopped.")
        except Exception as error:
            # Whatever went wrong, a rank is waiting.
            fault = str(error) if isinstance(error, SetupError) else f"load() failed: {error}"
            self._record.add(planned.conclude(Verdict.ERROR, fault[:2000]))
            return BuildReply(fault=fault[:2000])
        if built is None:
            return BuildReply(fault=self._record.checks[-1].summary, is_the_sources_fault=True)
        return BuildReply(str(built.library) if built.library else None, bool(built.left_out))
