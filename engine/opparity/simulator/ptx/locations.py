"""Turns `.loc` directives into lines of the user's code."""

import re

from opparity.simulator.ptx.syntax import Location

# Headers of CUDA, of the system and of Paddle. A finding there helps less than one at the caller.
_HEADERS = re.compile(
    r"^/usr/include/|/(cuda[-.\d]*|nvidia/\w+|targets/[\w-]+|paddle)/(bin/+\.\./+)?include/"
    r"|/(cub|thrust)/.*\.(cuh|h|inl)$"
)
_LIBRARIES = re.compile(r"/(cub|thrust|cooperative_groups)/.*\.(cuh|h|inl)$")
_POSITION = re.compile(r"(\d+)\s+(\d+)\s+(\d+)")


class Locations:
    """Follows one function's directives, in order."""

    def __init__(self, files: dict[int, str]) -> None:
        self._files = files
        self._seen: dict[tuple[str, ...], Location] = {}
        self.current = Location()

    def advance(self, directive: str) -> None:
        position, *inlined_at = _POSITION.findall(directive)
        file, line = self._files.get(int(position[0]), ""), int(position[1])
        location = Location(file, line, in_library=bool(_LIBRARIES.search(file)))
        caller = self._seen.get(inlined_at[-1]) if inlined_at else None
        if caller and _HEADERS.search(file):
            if _HEADERS.search(caller.file) and line:  # The whole kernel is a library's.
                caller = Location(file, line, caller.in_library)
            location = Location(caller.file, caller.line, location.in_library or caller.in_library)
        elif line == 0:  # The compiler merged several lines, and the last is the best guess.
            location = Location(
                self.current.file, self.current.line, location.in_library or self.current.in_library
            )
        self.current = self._seen[position] = location
