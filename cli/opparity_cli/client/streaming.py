"""Uploads a run's record while it is written."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opparity.errors import SetupError
from opparity_cli.client.display import tell

# The server takes a run for interrupted after 30 seconds of silence.
_EVERY_SECONDS = 3
_LAST_WAIT_SECONDS = 15


@contextmanager
def streaming(folder: Path, project: str) -> Iterator[None]:
    """Uploads the record in the background while the block writes it, if OPPARITY_URL is set.

    No fault of the server or the network reaches the block. At its end, it waits a few seconds for
    the rest to go up.
    """
    if not os.environ.get("OPPARITY_URL", "").strip():
        yield
        return
    ended, is_whole = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=_stream, name="uploader", args=(folder, project, ended, is_whole), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(_LAST_WAIT_SECONDS)
        if not is_whole.is_set():
            _tell(
                "The server does not have the whole record. Send the rest with "
                f"`opparity runs upload {project}/{folder.name}`."
            )


def _stream(folder: Path, project: str, ended: threading.Event, is_whole: threading.Event) -> None:
    # Only here, so that no command waits for them before it starts.
    from opparity_cli.client.server import connected
    from opparity_cli.client.uploads import Uploader

    told = None

    def tell_once(news: str) -> None:
        nonlocal told
        if told != (told := news):
            _tell(news)

    try:
        with connected(timeout=0) as server:
            uploader = Uploader(server, folder, project, folder.name)
            while True:
                is_last = ended.is_set()
                try:
                    uploader.send(is_running=not is_last)
                except (SetupError, OSError) as error:
                    tell_once(f"The record is kept on disk, and is not going up for now. {error}")
                else:
                    tell_once(f"The run's page is {uploader.page}")
                    if is_last:
                        is_whole.set()
                if is_last:
                    return
                ended.wait(_EVERY_SECONDS)
    except SetupError as error:
        tell_once(f"The record is kept on disk, and is not uploaded. {error}")


def _tell(news: str) -> None:
    # The terminal may be gone, and the run goes on.
    with suppress(OSError, ValueError):
        tell(f"opparity: {news}")
