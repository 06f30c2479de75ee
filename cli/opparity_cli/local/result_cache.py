"""Keeps the results of `opparity bisect` for its next run, in one small file each."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from opparity.report.models import Check
from opparity.system.home import make_private, make_private_folder

KEPT_RESULTS = 2000


@dataclass(frozen=True)
class LocalResults:
    """The stored results that were made under these `conditions`.

    Every error of the folder is ignored, since a result that is lost is only made again.
    """

    folder: Path
    conditions: str | None

    def find(self, wanted: Callable[[str], bool]) -> Sequence[tuple[str, Check]]:
        found = []
        for path in self._oldest_first(f"{self.conditions}-*.json") if self.conditions else ():
            with suppress(OSError, ValueError):
                if wanted((check := Check.model_validate_json(path.read_bytes())).id):
                    found.append((path.name.split("-")[1], check))
        return found

    def keep(self, sha: str, check: Check) -> None:
        if self.conditions is None:
            return
        with suppress(OSError):
            make_private_folder(self.folder)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                draft = Path(scratch, "result")
                draft.write_text(check.model_dump_json(exclude_none=True), encoding="utf-8")
                make_private(draft)
                key = _key(draft)
                draft.replace(self.folder / f"{self.conditions}-{sha}-{key}.json")
            if len(found := self._oldest_first("*.json")) > KEPT_RESULTS:
                for path in [*filter(_is_a_result, found)][:-KEPT_RESULTS]:
                    path.unlink()

    def _oldest_first(self, pattern: str) -> list[Path]:
        dated = []
        for path in self.folder.glob(pattern):
            with suppress(OSError):
                dated.append((path.stat().st_mtime_ns, path))
        return [path for _, path in sorted(dated)]


def _key(result: Path) -> str:
    check = Check.model_validate_json(result.read_bytes())
    base = check.speed and check.speed.base
    return hashlib.sha256(repr((check.id, base, check.sides)).encode()).hexdigest()[:16]


def _is_a_result(path: Path) -> bool:
    """Whether the file's name ends in a hash of what it holds, as none of the user's does."""
    with suppress(OSError, ValueError):
        return path.is_file() and path.stem.endswith(f"-{_key(path)}")
    return False
