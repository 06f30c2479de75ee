"""One `opparity record` on one node: from the command to the report."""

import contextlib
import hashlib
import os
import platform
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import opparity
from opparity.protection.layers import Layers
from opparity.protocol.recording import SETTINGS_VARIABLE, RecordSettings
from opparity.protocol.samples import Spool
from opparity.recording.command import Command
from opparity.recording.source import MOST_PATCH_BYTES, describe_source, without_secrets
from opparity.records import layout
from opparity.records.events import Ended, Launched, Mismatched, Noted
from opparity.records.writer import EventWriter
from opparity.spec.manifest import Manifest
from opparity.system.home import make_private_folder
from opparity.system.locks import locked

_STARTUP = Path(opparity.__file__).parent / "runner/recording/startup"


class Launch:
    """Records a command in the folder `run`. `tell` gets what the user should hear at once.

    Attributes:
        exit_code: The command's, once it has ended.
        folder: This launch's part of the record.
        fault: Why the record is missing or incomplete, if a write failed.
    """

    def __init__(
        self, root: Path, manifest: Manifest, run: Path, tell: Callable[[Mismatched | str], None]
    ) -> None:
        self.exit_code = 0
        self.fault: Exception | None = None
        self._root, self._manifest, self._run, self._tell = root, manifest, run, tell
        self.folder = run / layout.new_stamp()

    @contextlib.contextmanager
    def running(self, command: Sequence[str]) -> Iterator[None]:
        """Starts the command, even if nothing can be written, and waits for it after the block."""
        with contextlib.ExitStack() as stack:
            try:
                events = self._begin(stack, command)
                layers = stack.enter_context(Layers.open(self._root))
                (spool := Spool(layers.shared / "spool")).create()
            except Exception as error:
                self.fault = error
                self._tell(f"The command runs unrecorded: {error}.")
                with self._waiting_for(Command(command, os.environ)):
                    yield
                return
            with self._waiting_for(running := Command(command, self._environment(spool.folder))):
                # Only now, so that the command does not wait for them.
                from opparity.protocol.tasks import TaskContext
                from opparity.recording.judging import Judging
                from opparity.recording.tally import Tally

                tally = Tally(events, self._manifest.known, self._tell)
                context = TaskContext(self._root, self._manifest, 0)
                (judging := Judging(context, layers, spool, tally.add)).start()
                yield
            judging.finish(is_interrupted=lambda: bool(running.signals))
            tally.finish()
            events.add(Ended(time.time(), self.exit_code))

    @contextlib.contextmanager
    def _waiting_for(self, running: Command) -> Iterator[None]:
        """Waits even after an error, since a scheduler or a container ends the job when we end."""
        try:
            yield
        except Exception as error:
            self._tell(f"The command goes on, but cannot pass, after an error of ours: {error!r}.")
            raise
        finally:
            self.exit_code = running.wait()

    def _begin(self, stack: contextlib.ExitStack, command: Sequence[str]) -> EventWriter:
        make_private_folder(self.folder)
        # The lock tells readers that the launch is alive. Some clusters' file systems have none.
        with contextlib.suppress(OSError):
            stack.enter_context(locked(self.folder))
        events = EventWriter(self.folder, self._cannot_write)
        stack.callback(events.close)
        source, shown = describe_source(self._root), without_secrets(command)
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
                ops=list(self._manifest.ops),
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
            (self.folder / layout.PATCH_FILE).write_bytes(source.patch)
        return events

    def _cannot_write(self, error: OSError) -> None:
        self.fault = error

    def _environment(self, spool: Path) -> dict[str, str]:
        root, manifest = self._root, self._manifest
        settings = RecordSettings(
            launch=str(self.folder),
            spool=str(spool),
            calls={name: op.call for name, op in manifest.ops.items()},
            folders=[os.path.normpath(root / each) for each in (".", *manifest.import_folders)],
        )
        path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        return {**os.environ, "PYTHONPATH": path, SETTINGS_VARIABLE: settings.to_json()}
