"""The blocks of an op's host code, read from its instrumented library with GNU binutils."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from opparity.coverage.disassembly import Disassembly, MachineBlock, MachineFunction, RunTool
from opparity.coverage.graph import Block
from opparity.coverage.sources import Line, Sources
from opparity.coverage.trace import Site

_BATCH = 20_000
_FRAME = re.compile(r"^(.*):(\d+|\?)", re.MULTILINE)
_ADDRESS = re.compile(r"^0x[0-9a-f]+\n", re.MULTILINE)
_PTX_MODULE = re.compile(rb"\n\.target sm_[^\0]*")
_PTX_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_PTX_LINE = re.compile(r"\.loc\s+(\d+)\s+(\d+)")


class MachineCode:
    """One library's host code. Its sites are its addresses plus `base`."""

    def __init__(self, library: Path, base: Site, sources: Sources, run: RunTool) -> None:
        self._library, self._base, self._sources, self._run = library, base, sources, run
        self._disassembly = Disassembly(library, run, self._users_functions)
        self._done: set[int | None] = {None}
        # For each address, its line and then those that it was inlined into.
        self._frames: dict[int, list[Line | None]] = {}

    def blocks_around(self, sites: Iterable[Site]) -> dict[Site, Block]:
        """The blocks of the functions that hold these sites, and of all that those may call.

        It leaves out the functions that an earlier call has returned.
        """
        functions = []
        starts = {self._disassembly.containing(site - self._base) for site in sites}
        while starts := starts - self._done:
            self._done |= starts
            found = [self._disassembly.function(start) for start in filter(None, starts)]
            functions += (new := list(filter(None, found)))
            starts = {start for f in new for site in f.live for start in f.blocks[site].functions}
        self._locate({at for f in functions for site in f.live for at in f.blocks[site].addresses})
        return {site: block for each in functions for site, block in self._blocks(each).items()}

    def _users_functions(self, starts: list[int]) -> set[int]:
        self._locate(set(starts))
        return set(filter(self._line, starts))

    def _locate(self, addresses: set[int]) -> None:
        ordered, command = sorted(addresses), ["addr2line", "-a", "-i", "-e", str(self._library)]
        batches = (ordered[at : at + _BATCH] for at in range(0, len(ordered), _BATCH))
        printed = "".join(self._run([*command, *map(hex, batch)]) for batch in batches)

        @functools.cache
        def frames(text: str) -> list[Line | None]:
            named = _FRAME.findall(text)
            return [self._sources.find(path, int(n.replace("?", "0"))) for path, n in named]

        self._frames |= zip(ordered, map(frames, _ADDRESS.split(printed)[1:]), strict=True)

    def _blocks(self, function: MachineFunction) -> dict[Site, Block]:
        live = {site: function.blocks[site] for site in function.live}
        checks = {
            self._own_line(block.branch)
            for block in live.values()
            if not function.live.issuperset(block.successors)
        }
        return {
            self._base + site: Block(
                lines=frozenset(filter(None, map(self._line, block.addresses))),
                successors=self._sites(each for each in block.successors if each in live),
                callees=self._callees(block),
                comparisons=self._sites(filter(self._own_line, block.comparisons)),
                condition=self._own_line(block.branch),
                checks=self._own_line(block.branch) in checks - {None},
                launched=self._kernel_lines(function.name if site in function.entries else ""),
            )
            for site, block in live.items()
        }

    def _sites(self, addresses: Iterable[int]) -> tuple[Site, ...]:
        return tuple(self._base + address for address in addresses)

    def _callees(self, block: MachineBlock) -> tuple[Site, ...]:
        functions = filter(None, map(self._disassembly.function, block.functions))
        return self._sites(entry for function in functions for entry in function.entries)

    def _line(self, address: int) -> Line | None:
        """The user's line that an instruction belongs to, or was inlined into."""
        return next(filter(None, self._frames[address]), None)

    def _own_line(self, address: int | None) -> Line | None:
        """Its line, unless it is part of a header's function."""
        return next(iter(self._frames.get(address or 0, [])), None)

    def _kernel_lines(self, name: str) -> frozenset[Line]:
        """nvcc gives a kernel and the host function that launches it the same name."""
        if name not in self._kernels:
            return frozenset()
        files, body = self._kernels[name]
        named = {(files.get(file, ""), int(number)) for file, number in _PTX_LINE.findall(body)}
        return frozenset(filter(None, (self._sources.find(*each) for each in named)))

    @functools.cached_property
    def _kernels(self) -> dict[str, tuple[dict[str, str], str]]:
        """The PTX of each kernel in the library, with the files that its lines refer to."""
        kernels = {}
        for module in _PTX_MODULE.findall(self._library.read_bytes()):
            text = module.decode(errors="replace")
            files = dict(_PTX_FILE.findall(text))
            for entry in text.split(".entry ")[1:]:
                kernels[entry.partition("(")[0]] = (files, entry.partition("\n.func")[0])
        return kernels
