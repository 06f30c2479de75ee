"""Compiles the runtime and kernels into a folder, for programs that run outside the engine."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opparity.simulator.sources import kernel_flags, kernel_headers, runtime_sources
from opparity.simulator.translator import translate


class CompilerError(Exception):
    """The C++ compiler failed, and this is what it printed."""


def build_runtime(folder: Path, cuda_include: Path, flags: Sequence[str] = ()) -> Path:
    sources = runtime_sources()
    arguments = [*sources.compile_flags, f"-I{cuda_include}", *flags, *map(str, sources.files)]
    inputs = [*sources.files, *sources.headers, cuda_include / "cuda_runtime_api.h"]
    return _build(folder, "runtime", [*arguments, *sources.link_flags], inputs)


def build_kernel(folder: Path, ptx: str, name: str, flags: Sequence[str] = ()) -> Path:
    arguments = [*kernel_flags(), *flags, "-x", "c++", "-"]
    return _build(folder, "kernel", arguments, kernel_headers(), translate(ptx, name))


def _build(
    folder: Path, kind: str, arguments: list[str], inputs: Sequence[Path], text: str = ""
) -> Path:
    command = [os.environ.get("CXX", "g++"), *arguments]
    key = hashlib.sha256(repr((command, text, [path.read_bytes() for path in inputs])).encode())
    library = folder.resolve() / f"{kind}-{key.hexdigest()[:20]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            output = Path(scratch, library.name)
            done = subprocess.run(
                [*command, "-o", str(output)], input=text, capture_output=True, text=True
            )
            if done.returncode:
                raise CompilerError(done.stderr)
            output.replace(library)
    return library
