"""A JSON-lines file of checks, which a long benchmark writes as they finish."""

import argparse
import threading
from collections.abc import Sequence
from pathlib import Path

from benchmarks.judging import announce, check, default_cache
from opparity.options import Progress
from opparity.report.models import Check
from opparity.system.home import default_home


def add_options(parser: argparse.ArgumentParser, benchmark: str) -> None:
    parser.add_argument("--only", action="append", metavar="GLOB", help="op names; repeatable")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the checks")
    parser.add_argument(
        "--results",
        type=Path,
        default=default_home() / f"{benchmark}.jsonl",
        metavar="FILE",
        help="the file that each check is appended to (default: %(default)s)",
    )
    parser.add_argument("--resume", action="store_true", help="skip what FILE has a result for")


class Results:
    """The file only grows. `checks` has the latest result of each check, by its id."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        stored = map(Check.model_validate_json, path.read_bytes().splitlines())
        self.checks = {each.id: each for each in stored}
        self._path, self._lock = path, threading.Lock()

    def of(self, op: str) -> list[Check]:
        return [each for each in self.checks.values() if each.subject == op]

    def run(self, root: Path, globs: Sequence[str], seed: int, device: str = "cpu") -> None:
        """Runs the checks of the repository in `root` whose ids match `globs`."""
        check(globs, seed, default_cache(), root, device=device, progress=self._add)

    def _add(self, progress: Progress) -> None:
        if (found := progress.check) is None:
            return
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(found.model_dump_json(exclude_defaults=True) + "\n")
            self.checks[found.id] = found
            announce(f"{progress.done}/{progress.total} {found.verdict} {found.id}")
