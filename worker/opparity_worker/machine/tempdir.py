"""Keeps a worker's temporary files in one folder, which others remove if it is killed."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from opparity.errors import SetupError
from opparity.system.cleanup import folders
from opparity_worker.periodic import repeating

logger = logging.getLogger(__name__)


@contextmanager
def own_temporary_folder(seconds: float) -> Iterator[None]:
    """Makes a folder that is TMPDIR for the rest of this process.

    Every `seconds`, it also removes the folders that killed processes left.
    """
    # Asked for its folder, tempfile would pass over a full one, and fill another disk.
    parent = Path(os.environ.get("TMPDIR") or "/tmp").absolute()
    parent = parent if parent.is_dir() else Path(tempfile.gettempdir())
    folder = str(parent / f"{folders.PREFIX}worker-{os.urandom(4).hex()}.tmp")
    with ExitStack() as held:

        def tend() -> None:
            for removed in folders.remove_abandoned(str(parent)):
                logger.info("Removed %s, which a lost process left", removed)
            # At the start, and after a cleaner of old files has been here.
            if not os.path.exists(folder):
                os.mkdir(folder, 0o700)
                held.callback(os.close, folders.mark(folder))

        try:
            tend()
        except OSError as error:
            raise SetupError(
                f"Cannot make a folder in {parent}: {error.strerror}. Set TMPDIR to a folder "
                "that this user may write to, on a disk with room."
            ) from None
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        try:
            with repeating("clearing of temporary folders", seconds, tend):
                yield
        finally:
            folders.remove(folder)
