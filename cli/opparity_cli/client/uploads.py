"""Sends the service what it lacks of a run's record."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import httpx

from opparity.records import layout
from opparity.records.reader import FolderFiles
from opparity_cli.client.server import Refused, Server, segment

_MOST_BYTES, _LEAST_BYTES = 2**22, 2**14
_MOST_PIECES = 500


def run_route(project: str, run: str) -> str:
    return f"/projects/{segment(project)}/runs/{segment(run)}"


class Uploader:
    """Brings the server's copy of one record up to date, by sending the bytes past its end.

    Attributes:
        damage: What the server finds wrong with a file, by its path.
    """

    def __init__(self, server: Server, folder: Path, project: str, run: str) -> None:
        self.route = run_route(project, run)
        self.page = server.url + self.route
        self.damage: dict[str, str] = {}
        self._server, self._files = server, FolderFiles(folder)
        self._most_bytes = _MOST_BYTES

    def send(self, *, is_running: bool = False) -> int:
        """Sends all that the files hold now, and returns how many bytes the server lacked."""
        wanted, stored = self._sizes(), self._post([], is_running)
        lacking = sum(max(size - stored.get(path, 0), 0) for path, size in wanted.items())
        while pieces := list(self._next_pieces(wanted, stored)):
            try:
                before, stored = stored, self._post(pieces, is_running)
            except Refused as error:
                # The server, or a proxy before it, may take smaller requests only.
                is_too_large = error.status == httpx.codes.REQUEST_ENTITY_TOO_LARGE
                if not is_too_large or self._most_bytes <= _LEAST_BYTES:
                    raise
                self._most_bytes //= 4
            else:
                if stored == before:
                    raise self._server.misunderstood()
        return lacking

    def _sizes(self) -> dict[str, int]:
        """Measures each launch's events first, so that all which they tell of is measured too."""
        of_launches = {path: n for path, n in self._files.sizes().items() if _is_of_a_launch(path)}
        sizes = self._files.sizes()
        return {
            path: of_launches.get(path, 0) if _is_of_a_launch(path) else sizes[path]
            for path in in_upload_order(sizes)
        }

    def _next_pieces(
        self, wanted: dict[str, int], stored: dict[str, int]
    ) -> Iterator[dict[str, Any]]:
        room = self._most_bytes
        behind = [path for path, size in wanted.items() if size > stored.get(path, 0)]
        for path in behind[:_MOST_PIECES]:
            offset = stored.get(path, 0)
            content = self._files.read(path, offset, min(wanted[path] - offset, room))
            yield {"path": path, "offset": offset, "base64": b64encode(content).decode()}
            if not (room := room - len(content)):
                return

    def _post(self, pieces: list[dict[str, Any]], is_running: bool) -> dict[str, int]:
        body = {"pieces": pieces, "running": is_running}
        reply = self._server.call("POST", f"{self.route}/files", json=body)
        if not all(isinstance(reply.get(name), dict) for name in ("sizes", "damage")):
            raise self._server.misunderstood()
        self.damage = reply["damage"]
        return dict(reply["sizes"])


def in_upload_order(paths: Iterable[str]) -> list[str]:
    """Puts the launches' events last. So a copy that shows a launch's end has all the rest."""
    return sorted(paths, key=lambda path: (_is_of_a_launch(path), path))


def _is_of_a_launch(path: str) -> bool:
    return path.partition("/")[2] == layout.EVENTS_FILE
