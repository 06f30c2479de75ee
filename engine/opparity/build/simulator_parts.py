"""Builds the CUDA simulator's own parts through the cache: its runtime, the shim and each kernel.

None of the user's files or flags has a part in these, so they are built outside any layer.
"""

import functools
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opparity import simulator
from opparity.build import flags as paddle_flags
from opparity.build.cache import cached, content_key
from opparity.build.tools import CompileError, run_tool
from opparity.errors import SetupError
from opparity.simulator import paddle_shim
from opparity.simulator.paddle_shim.overlay import overlay_headers
from opparity.simulator.paddle_shim.wrappers import find_wrappers, wrappers_source
from opparity.simulator.translator import Unsupported, translate
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import Installation
from opparity.system.prerequisites import find_compiler
from opparity.system.processes import usable_cores

_RUNTIME = "libopparity_sim.so"
_SHIM = "libopparity_shim.so"
# Each becomes an empty library. The runtime answers for cudart, and the first call of any other
# function ends the check as `skipped`, with that function's name.
_CUDA_LIBRARIES = "cuda cudart cudart_static cudadevrt cublas cublasLt cudnn cufft curand cusolver"
_CUDA_LIBRARIES += " cusparse nccl nvrtc nvidia-ml nvToolsExt"


class SimulatorParts:
    """The simulator's parts for one Paddle. Each is built when it is first asked for."""

    def __init__(self, installation: Installation, cache_dir: Path, stop: threading.Event) -> None:
        self._installation, self._cache_dir, self._stop = installation, cache_dir, stop
        self._compiler = find_compiler()
        self._version = run_tool([self._compiler, "--version"], Path("/"), stop).stdout

    def overlay(self, cuda_headers: Sequence[Path]) -> Path:
        """The include folder that goes ahead of Paddle's. It gets copies of `cuda_headers`."""

        def make(draft: Path) -> None:
            for name, text in overlay_headers(self._installation.paddle / "include").items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_text(text)
            for header in cuda_headers:
                shutil.copy(header, draft)

        ours = [_digest(paddle_shim.FOLDER, pattern) for pattern in ("overlay.py", "headers/*")]
        copied = map(Path.read_bytes, cuda_headers)
        return self._cached([self._installation.paddle_build, *ours, *copied], make)

    def link_flags(self, cuda_flags: Sequence[str], cuda_version: str) -> list[str]:
        """The flags that link an op to the simulator. `cuda_flags` find the toolkit's headers."""
        runtime = self._runtime(cuda_flags, cuda_version)
        shim = self._shim(cuda_flags, cuda_version)
        return [
            *paddle_flags.search([shim, runtime]),
            *(f"-Wl,@{shim}/wrapped", "-Wl,--wrap=__cudaPushCallConfiguration"),
            *("-Wl,--no-as-needed", f"-l:{_SHIM}", f"-l:{_RUNTIME}"),
        ]

    def kernel(self, ptx: str, name: str) -> Path:
        """The shared object of one kernel. Raises Unsupported."""

        def write(draft: Path) -> None:
            try:
                (draft / "kernel.cc").write_text(translate(ptx, name))
            except Unsupported as error:
                (draft / "unsupported").write_text(str(error))

        translator = _digest(simulator.INCLUDE_DIR.parents[1], "*.py")
        translated = self._cached([translator, name, ptx], write)
        if (refusal := translated / "unsupported").exists():
            raise Unsupported(refusal.read_text())
        source, flags = translated / "kernel.cc", simulator.kernel_flags()

        def make(draft: Path) -> None:
            self._run(*flags, str(source), "-o", str(draft / "kernel.so"))

        # By its own text, so that an edit elsewhere in the file need not compile it again.
        key: list[str | bytes] = [*flags, _digest(simulator.INCLUDE_DIR), source.read_bytes()]
        return self._cached(key, make) / "kernel.so"

    def _runtime(self, cuda_flags: Sequence[str], cuda_version: str) -> Path:
        sources = simulator.runtime_sources()
        flags = [*sources.compile_flags, *cuda_flags]
        stamp: list[str | bytes] = [cuda_version, *map(Path.read_bytes, sources.headers)]
        objects = self._objects(sources.files, flags, stamp)

        def make(draft: Path) -> None:
            self._link(objects, draft / _RUNTIME, sources.link_flags)
            for name in _CUDA_LIBRARIES.split():
                (draft / f"lib{name}.a").write_text("!<arch>\n")

        return self._cached([*map(str, objects), *sources.link_flags, _CUDA_LIBRARIES], make)

    def _shim(self, cuda_flags: Sequence[str], cuda_version: str) -> Path:
        installation = self._installation
        stamp = [installation.paddle_build, _digest(paddle_shim.FOLDER)]

        def generate(draft: Path) -> None:
            wrappers = find_wrappers(installation.paddle)
            (draft / "wrappers.cc").write_text(wrappers_source(wrappers))
            (draft / "wrapped").write_text("".join(f"--wrap={each.symbol}\n" for each in wrappers))

        generated = self._cached(["wrappers", *stamp], generate)
        flags = [
            *paddle_flags.CXX,
            *("-O1", "-fvisibility=hidden", "-fno-access-control"),
            *(f"-I{folder}" for folder in (paddle_shim.SOURCE_DIR, simulator.INCLUDE_DIR)),
            *paddle_flags.includes(BuildSpec(), installation),
            *cuda_flags,
        ]
        sources = [generated / "wrappers.cc", *sorted(paddle_shim.SOURCE_DIR.glob("*.cc"))]
        interface = (simulator.INCLUDE_DIR / "opparity_sim.h").read_bytes()
        objects = self._objects(sources, flags, [*stamp, cuda_version, interface])

        def make(draft: Path) -> None:
            # What it leaves undefined is in the libraries that the op's own is linked to.
            self._link(objects, draft / _SHIM, ["-shared", "-Wl,-z,lazy"])
            shutil.copy(generated / "wrapped", draft)

        return self._cached(["shim", *map(str, objects)], make)

    def _objects(
        self, sources: Sequence[Path], flags: Sequence[str], stamp: Sequence[str | bytes]
    ) -> list[Path]:
        """Compiles the sources. `stamp` stands for all that they include."""

        def compile_one(source: Path) -> Path:
            def make(draft: Path) -> None:
                self._run(*flags, "-c", str(source), "-o", str(draft / "object.o"))

            return self._cached([source.read_bytes(), *flags, *stamp], make) / "object.o"

        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(compile_one, sources))

    def _link(self, objects: Sequence[Path], library: Path, flags: Sequence[str]) -> None:
        self._run(*map(str, objects), *flags, f"-Wl,-soname,{library.name}", "-o", str(library))

    def _cached(self, key: Iterable[str | bytes], make: Callable[[Path], None]) -> Path:
        return cached(self._cache_dir, content_key([self._version, *key]), make)

    def _run(self, *arguments: str) -> None:
        try:
            run_tool([self._compiler, *arguments], Path("/"), self._stop)
        except CompileError as error:
            # That is no fault of the user's sources.
            raise SetupError(
                f"A part of the CUDA simulator does not compile: {str(error)[:600]}. It needs g++ "
                "9 or newer; if you have that, please report this."
            ) from None


@functools.cache
def _digest(folder: Path, pattern: str = "*") -> str:
    """Stands for the files of one of opparity's own folders in a key."""
    files = [path for path in sorted(folder.rglob(pattern)) if path.suffix in (".py", ".h", ".cc")]
    return content_key(map(Path.read_bytes, files))
