"""Keeps the coverage of an op check: the op's blocks, and those that its judged cases ran."""

import platform
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from opparity.coverage.device_code import kernel_blocks
from opparity.coverage.graph import Graph
from opparity.coverage.machine_code import MachineCode
from opparity.coverage.sources import Line, Sources
from opparity.coverage.trace import Recordings, Site, Trace
from opparity.errors import SetupError
from opparity.protocol.results import LineCoverage
from opparity.runner import heartbeat
from opparity.runner.backend import coverage
from opparity.system.processes import run_program


class OpCoverage:
    """Reads recordings as traces, and adds the code that they ran to `graph`.

    Attributes:
        reached: The sites that judged cases have reached.
        problem: Why some host code could not be read.
    """

    def __init__(self, root: Path) -> None:
        self._sources = Sources(root)
        self.graph = Graph(self._sources.text)
        self.reached: set[Site] = set()
        self.problem: str | None = None
        self._bases: dict[Path, Site] = {}
        self._libraries: dict[Path, MachineCode] = {}
        self._seen: set[Site] = set()

    def traces(self, calls: Sequence[Recordings]) -> list[Trace]:
        """Reads each call's recordings. The host's come first, as its code ran first."""
        placed = [{path: each.at(self._base(path)) for path, each in c.items()} for c in calls]
        for path in self._libraries:
            sites = {s for c in placed if path in c for s in c[path].records["site"].tolist()}
            self._read_host_code(path, sites - self._seen)
            self._seen |= sites
        wanted = np.array(sorted({*self.graph.blocks, *self.graph.comparisons}), np.uint64)
        return [Trace.of(call.values(), wanted) for call in placed]

    def lines(self) -> LineCoverage:
        graph, reached = self.graph, self.reached
        found = (graph.lines(reached), graph.missed_lines(reached), graph.partial_lines(reached))
        ran, missed, partial = map(_by_file, found)
        return LineCoverage(ran, missed, partial, not_measured=self.problem)

    def _base(self, path: Path) -> Site:
        if path not in self._bases:
            base = self._bases[path] = len(self._bases) << 32
            if description := coverage.kernel_description(path):
                self.graph.add(kernel_blocks(description, base, self._sources))
            elif platform.machine() == "x86_64":
                self._libraries[path] = MachineCode(path, base, self._sources, _run_tool)
            else:
                self.problem = "host code can be read only on x86-64"
        return self._bases[path]

    def _read_host_code(self, path: Path, sites: set[Site]) -> None:
        try:
            self.graph.add(self._libraries[path].blocks_around(sites))
        except (OSError, SetupError) as error:
            self.problem = f"binutils could not read the library ({error})"


def _run_tool(command: list[str]) -> str:
    heartbeat.wait()
    result = run_program(command, stop=threading.Event(), seconds=20)
    if result.returncode:
        raise OSError(result.stderr.strip()[:200])
    return result.stdout


def _by_file(lines: Iterable[Line]) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for line in sorted(lines):
        numbers[line.file].append(line.number)
    return dict(numbers)
