"""Registers temporary folders and process groups with the guard process (`__main__.py`)."""

import contextlib
import json
import os
import secrets
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from opparity.system.cleanup import folders
from opparity.system.confinement import private_folder
from opparity.system.own_python import module_command


class _Guard:
    """This process's handle on the guard process, which runs only while it has work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[int | str] = []
        self._process: subprocess.Popen[bytes] | None = None

    @contextlib.contextmanager
    def holding(self, folder_or_group: int | str) -> Iterator[None]:
        # All that a sandbox holds ends with it.
        if private_folder() is not None:
            yield
            return
        with self._lock:
            self._process = self._process or subprocess.Popen(
                module_command("opparity.system.cleanup"),
                bufsize=0,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._held.append(folder_or_group)
            self._send_list()
        try:
            yield
        finally:
            with self._lock:
                self._held.remove(folder_or_group)
                self._send_list()

    def _send_list(self) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        # If it was killed, the next run still finds the folders by their marks.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(self._held).encode() + b"\n")
        if not self._held:
            with self._process as process:
                process.kill()
            self._process = None


_GUARD = _Guard()


def ending_with_us(process_group: int) -> contextlib.AbstractContextManager[None]:
    """Has the guard kill a process group if this process ends before the block does."""
    return _GUARD.holding(process_group)


@contextlib.contextmanager
def temporary_folder(name: str = "", parent: Path | None = None) -> Iterator[Path]:
    """Gives a new empty folder, and removes it afterwards, even if this process is killed.

    It also removes the folders beside it that a crash of the machine left behind.
    """
    parent_path = os.path.realpath(parent or tempfile.gettempdir())
    holder = os.path.join(parent_path, f"{folders.PREFIX}{name}{secrets.token_hex(4)}")
    with contextlib.ExitStack() as stack:
        # The guard hears of it first, since telling it can take a while.
        stack.enter_context(_GUARD.holding(holder))
        os.mkdir(holder, 0o700)
        stack.callback(folders.remove, holder)
        stack.callback(os.close, folders.mark(holder))
        stack.callback(folders.remove, holder)
        folders.remove_abandoned(parent_path)
        (folder := Path(holder, "tmp")).mkdir()
        yield folder
