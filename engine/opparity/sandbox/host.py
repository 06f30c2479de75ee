"""The caller's side of a run in a sandbox. It opens no path that the sandbox names unchecked."""

import contextlib
import dataclasses
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from opparity.build.cache import mark_used, new_draft, using_cache
from opparity.devices.lock import holding_device
from opparity.errors import SetupError, Unavailable
from opparity.executor.task_result import parser
from opparity.options import Progress, RunOptions
from opparity.report.run_result import Curve, RunResult
from opparity.sandbox.channel import Channel
from opparity.sandbox.messages import RunReply, RunRequest, Wanted, to_json
from opparity.sandbox.policy import MIB, Policy
from opparity.sandbox.pool import SANDBOXES
from opparity.sandbox.transfer import receive_files, send_files

_CURVE_BYTES = 1024 * MIB


@dataclass(frozen=True)
class SandboxedRun:
    """One run of the engine in a sandbox, as its caller sees it.

    Attributes:
        subfolder: Where the manifest is in the tree.
        options: Their `cache_dir` stands for the project.
        is_trusted: Whether the tree, and all that `checkout` gives, are the project's own commits.
    """

    policy: Policy
    kind: Literal["check", "bench"]
    subfolder: Path
    options: RunOptions
    is_trusted: bool

    def of(self, root: Path) -> RunResult:
        """Raises Stopped, and SetupError if the sandbox fails or the run passes a limit."""
        began, keeps_files = time.monotonic(), self.options.artifact_dir is not None
        order = RunRequest(self.kind, self.subfolder, self.options, keeps_files)

        def announce(text: str) -> None:
            self.options.progress(Progress(text, 0, 0))

        with (
            holding_device(
                self.options.device, self.options.stop, announce, alone=order.kind == "bench"
            ),
            using_cache(self.options.cache_dir),
        ):
            sandbox = SANDBOXES.take(self.policy, str(self.options.cache_dir), self.is_trusted)
            try:
                with sandbox.running(self.options.stop) as channel:
                    channel.send("order", to_json(order))
                    self._send_tree(channel, (root, *root.parents)[len(order.subfolder.parts)])
                    ending = self._follow(channel)
                    outcome = self._collect(channel, ending)
                # Neither the cache nor the next job is a reason to lose a verdict.
                with (
                    contextlib.suppress(SetupError, OSError),
                    sandbox.running(self.options.stop) as channel,
                ):
                    self._keep(channel, ending.used if self.is_trusted else [])
                    channel.receive("clean")
            finally:
                SANDBOXES.put_back(sandbox, self.is_trusted)
        return _as_seen_from_outside(outcome, time.monotonic() - began)

    @property
    def _most_bytes(self) -> int:
        return self.policy.limits.disk_mb * MIB

    def _send_tree(self, channel: Channel, top: Path) -> None:
        send_files(channel, top, os.listdir(top), self._most_bytes)

    def _follow(self, channel: Channel) -> RunReply:
        while True:
            kind, body = channel.receive("progress", "restore", "checkout", "ending")
            if kind == "ending":
                return parser(RunReply).validate_python(body)
            if kind == "progress":
                self.options.progress(parser(Progress).validate_python(body))
            elif kind == "restore":
                entry = parser(Wanted).validate_python(body).entry
                send_files(
                    channel,
                    self.options.cache_dir,
                    [entry] * mark_used(self.options.cache_dir, entry),
                )
            else:
                self._check_out(channel, parser(str).validate_python(body))

    def _check_out(self, channel: Channel, name: str) -> None:
        with tempfile.TemporaryDirectory(prefix="opparity-", ignore_cleanup_errors=True) as folder:
            try:
                if self.options.checkout is None:
                    raise Unavailable(
                        f'It needs the commit "{name}", and this run has no repository.'
                    )
                tree = self.options.checkout(name, Path(folder))
            except SetupError as error:
                channel.send(
                    "unavailable" if isinstance(error, Unavailable) else "fault", str(error)
                )
            else:
                channel.send("tree", [tree.commit, str(tree.root.relative_to(folder))])
                self._send_tree(channel, Path(folder))

    def _collect(self, channel: Channel, ending: RunReply) -> RunResult:
        if sum(8 * head.length for head in ending.curves) > _CURVE_BYTES:
            raise ValueError(f"its curves have more than {_CURVE_BYTES // MIB:,} MiB")
        curves = [
            Curve(h.check_id, h.name, h.rank, np.frombuffer(b"".join(channel.chunks(8 * h.length))))
            for h in ending.curves
        ]
        if (folder := self.options.artifact_dir) is None:
            channel.receive("end")
            return RunResult(ending.report, curves)
        folder.mkdir(parents=True, exist_ok=True)
        receive_files(channel, folder, self._most_bytes)
        files = {name: folder / name for name in ending.files if (folder / name).is_file()}
        return RunResult(ending.report, curves, files)

    def _keep(self, channel: Channel, used: list[str]) -> None:
        # An interface is the last build's, and the only entry that changes under its key.
        new = [
            n for n in used if not mark_used(self.options.cache_dir, n) or n.endswith(".interface")
        ]
        channel.send("wanted", new)
        with new_draft(self.options.cache_dir) as folder:
            receive_files(channel, folder, self._most_bytes)
            for name in new:
                with contextlib.suppress(OSError):  # Another worker was first.
                    (folder / name).rename(self.options.cache_dir / name)


def _as_seen_from_outside(outcome: RunResult, seconds: float) -> RunResult:
    """The wait for the device and the sandbox counts as the start."""
    report, timings = outcome.report, outcome.report.timings or {}
    if "start" in timings:
        start = max(0, timings["start"] + seconds - sum(timings.values()))
        report = report.model_copy(update={"timings": timings | {"start": round(start, 3)}})
    return dataclasses.replace(outcome, report=report)
