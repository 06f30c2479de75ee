"""Makes a Python process read the user's files as they are, and list those that it opens.

Ranks and the setup driver call `prepare`, and a Python that they start imports this file as
`sitecustomize`. opparity may not be installed there, so it imports only the standard library.
"""

import contextlib
import importlib.machinery
import itertools
import os
import re
import sys
from typing import Any

LIST_FILE = "files-opened"
# Each entry of that list begins with one of these, and ends with a zero byte.
READ, WRITTEN = b"r", b"w"

_VARIABLE = "_OPPARITY_TASK_FOLDER"
_HERE = os.path.dirname(__file__)
_PACKAGES = re.compile("/(site|dist)-packages/")
_READING = ("os.listdir", "os.scandir", "ctypes.dlopen", "sqlite3.connect")
_USES = {os.O_RDONLY: [READ], os.O_WRONLY: [WRITTEN], os.O_RDWR: [READ, WRITTEN]}


def prepare(folder: str) -> None:
    """Sets this process, and each Python that it starts, up for the user's code.

    `folder` is the task's own. Opened files are listed only if it has a `LIST_FILE`.
    """
    _ignore_cached_bytecode()
    if os.path.exists(file := os.path.join(folder, LIST_FILE)):
        _list_opened(file)
    os.environ["PYTHONPATH"] = ":".join(filter(None, [_HERE, os.environ.get("PYTHONPATH")]))
    os.environ[_VARIABLE] = folder
    # For a Python that is given another PYTHONPATH. It then compiles all that it imports.
    os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(folder, "bytecode")


def _ignore_cached_bytecode() -> None:
    """Makes Python compile the user's modules anew. Installed packages keep their bytecode.

    Python trusts a `__pycache__` entry if its source has the same size and second as before, and
    some entries without any look at the source.
    """
    standard_library = os.path.join(os.path.dirname(os.__file__), "")
    cached_code = importlib.machinery.SourceFileLoader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, name: str) -> object:
        path = os.fspath(self.get_filename(name))
        if path.startswith(standard_library) or _PACKAGES.search(path):
            return cached_code(self, name)
        return self.source_to_code(self.get_data(path), path)

    importlib.machinery.SourceFileLoader.get_code = get_code  # type: ignore[assignment]


def _list_opened(file: str) -> None:
    """Appends each path that this process opens to `file`, at once, since it may crash."""
    listed = set()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        uses = [READ]
        if event == "subprocess.Popen":
            # The program is not watched, but it is usually told which files to read.
            paths = [args[0], *args[1]]
        elif event == "import":
            # An extension module comes with its file.
            paths = [args[1]]
        elif event == "open" and args[0] != file:
            paths, uses = [args[0]], _USES.get(args[2] & os.O_ACCMODE, [])
        elif event in _READING:
            paths = [args[0]]
        else:
            return
        for use, path in itertools.product(uses, paths):
            with contextlib.suppress(OSError, TypeError, ValueError):
                if (entry := use + os.path.join(os.getcwdb(), os.fsencode(path))) not in listed:
                    listed.add(entry)
                    with open(file, "ab") as stream:
                        stream.write(entry + b"\0")

    sys.addaudithook(audit)


def _start() -> None:
    sys.path[:] = [each for each in sys.path if each != _HERE]
    if folder := os.environ.get(_VARIABLE):
        sys.pycache_prefix = None
        prepare(folder)
    # The one that this file hides. Python's `site` expects the ImportError if there is none.
    del sys.modules[__name__]
    __import__(__name__)


if __name__ == "sitecustomize":
    _start()
