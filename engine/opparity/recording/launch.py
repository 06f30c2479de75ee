"""One `opparity record` on one node: from the command to the report."""

import contextlib
import hashlib
import os
import platform
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import opparity
from opparity.protection.layers import Layers
from opparity.protocol.recording import SETTINGS_VARIABLE, RecordSettings
from opparity.protocol.tasks import TaskContext
from opparity.recording.command import Command
from opparity.recording.judging import Judging
from opparity.recording.source import MOST_PATCH_BYTES, describe_source, without_secrets
from opparity.recording.tally import Tally
from opparity.records import layout
from opparity.records.events import Ended, Launched, Mismatched, Noted
from opparity.records.reader import FolderFiles, Record
from opparity.records.writer import EventWriter
from opparity.spec.manifest import Manifest
from opparity.system.home import make_private_folder
from opparity.system.locks import locked

_STARTUP = Path(opparity.__file__).parent / "runner/recording/startup"


class Launch:
    """Records a command in the folder `run`. `tell` gets what the user should hear at once.

    Attributes:
        fault: Why the record is missing or incomplete, if a write failed.
    """

    def __init__(
        self, root: Path, manifest: Manifest, run: Path, tell: Callable[[Mismatched | str], None]
    ) -> None:
        self.fault: OSError | None = None
        self._context, self._run, self._tell = TaskContext(root, manifest, 0), run, tell
        self._folder = run / layout.new_stamp()

    def run(self, command: Sequence[str]) -> int:
        """Returns the command's exit code. If nothing can be written, the command still runs."""
        with contextlib.ExitStack() as stack:
            try:
                events = self._begin(stack, command)
                tally = Tally(events, self._context.manifest.known, self._tell)
                layers = stack.enter_context(Layers.open(self._context.root))
                judging = Judging(self._context, layers, tally.add)
            except OSError as error:
                self.fault = error
                self._tell(f"The command runs unrecorded: {error}.")
                return Command(command, os.environ).wait()
            running = Command(command, self._environment(judging.spool.folder))
            judging.start()
            code = running.wait()
            judging.finish(is_interrupted=lambda: bool(running.signals))
            tally.finish()
            events.add(Ended(time.time(), code))
            return code

    def record(self) -> Record:
        """This launch and its ranks' earlier attempts, without other nodes that share the disk."""
        processes, own = Record(FolderFiles(self._run)).processes, self._folder.name
        ranks = {each.rank for each in processes if each.launch == own}
        earlier = {each.launch for each in processes if each.rank in ranks and each.launch < own}
        return Record(FolderFiles(self._run, {own, *earlier}))

    def _begin(self, stack: contextlib.ExitStack, command: Sequence[str]) -> EventWriter:
        make_private_folder(self._folder)
        # The lock tells readers that the launch is alive. Some clusters' file systems have none.
        with contextlib.suppress(OSError):
            stack.enter_context(locked(self._folder))
        events = EventWriter(self._folder, self._cannot_write)
        stack.callback(events.close)
        source, shown = describe_source(self._context.root), without_secrets(command)
        changes = hashlib.sha256(source.patch).hexdigest()[:12] if source.patch else None
        environment = {
            "opparity": opparity.__version__,
            "command": shlex.join(shown),
            "commit": source.commit,
            "uncommitted changes": changes,
        }
        events.add(
            Launched(
                format=layout.FORMAT,
                project=self._run.parent.name,
                run=self._run.name,
                time=time.time(),
                host=platform.node(),
                command=shown,
                ops=list(self._context.manifest.ops),
                environment={key: value for key, value in environment.items() if value},
                commit=source.commit,
                branch=source.branch,
                has_changes=bool(source.patch),
            )
        )
        if len(source.patch) > MOST_PATCH_BYTES:
            events.add(
                Noted(f"Uncommitted changes of over {MOST_PATCH_BYTES >> 20} MiB were not kept.")
            )
        elif source.patch:
            (self._folder / layout.PATCH_FILE).write_bytes(source.patch)
        return events

    def _cannot_write(self, error: OSError) -> None:
        self.fault = error

    def _environment(self, spool: Path) -> dict[str, str]:
        root, manifest = self._context.root, self._context.manifest
        settings = RecordSettings(
            launch=str(self._folder),
            spool=str(spool),
            calls={name: op.call for name, op in manifest.ops.items()},
            folders=[os.path.normpath(root / each) for each in (".", *manifest.import_folders)],
        )
        path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        return {**os.environ, "PYTHONPATH": path, SETTINGS_VARIABLE: settings.to_json()}
