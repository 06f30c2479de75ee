"""How a rank gets a library from the engine, when the user's code calls `cpp_extension.load`.

The rank writes a BuildRequest into the build server's folder, and waits for the BuildReply beside
it. The reply stays for the run, so each library is built once however many processes load it.
"""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from opparity.protocol.simulation import KernelRequest

REQUEST, REPLY = ".order", ".delivery"
POLL_SECONDS = 0.02


@dataclass(frozen=True)
class BuildRequest:
    """A library as the user's Python describes it to Paddle. Its paths start at `folder`.

    `layer` is where the files that the same Python wrote are kept, if there are any.
    """

    name: str
    folder: str
    sources: list[str]
    include_dirs: list[str] = field(default_factory=list)
    cxx_flags: list[str] = field(default_factory=list)
    nvcc_flags: list[str] = field(default_factory=list)
    link_flags: list[str] = field(default_factory=list)
    layer: str | None = None


@dataclass(frozen=True)
class BuildReply:
    """The built library, or why there is none.

    With neither a `path` nor a `fault`, the library has only CUDA sources.
    """

    path: str | None = None
    lacks_cuda: bool = False
    has_fast_math: bool = False
    fault: str | None = None
    is_the_sources_fault: bool = False
    is_unsupported: bool = False


def post(path: Path, message: BuildRequest | KernelRequest | BuildReply) -> None:
    """Writes a request or a reply, so that the file appears whole or not at all."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    # Made anew, since a rank may have left a link by that name.
    draft.unlink(missing_ok=True)
    with draft.open("x") as file:
        file.write(json.dumps(dataclasses.asdict(message)))
    draft.rename(path)
