"""The flags that Paddle's `cpp_extension` gives to the compilers."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from opparity.protection.layer import Layer
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import Installation

_BOTH = ["-w", "-DPADDLE_WITH_CUSTOM_KERNEL", "-D_GLIBCXX_USE_CXX11_ABI=1"]
# Paddle 2.6 asks for C++14, in which neither CUDA 13's headers nor a source for 3.x would build.
STANDARD = "-std=c++17"
WITH_CUDA = "-DPADDLE_WITH_CUDA"
NO_PYTHON = "-DPADDLE_NO_PYTHON"

CXX = [STANDARD, "-fPIC", "-DNDEBUG", *_BOTH]
# As in Paddle's build there is no NDEBUG, so a kernel's asserts stay in.
NVCC = [WITH_CUDA, "-DEIGEN_USE_GPU", "-DNVCC", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC"]
NVCC += _BOTH

# Not Paddle's. Otherwise an unrelated edit can push a loop across a cache line, and so slow it.
ALIGNED = ["-falign-functions=64", "-falign-loops=64"]
RELEASE = ["-O3", "-fwrapv", *ALIGNED]
# -fwrapv would hide signed overflow, and Paddle's own classes fail the vptr check.
SANITIZE = ["-O1", "-g1", "-fno-wrapv", "-fsanitize=address,undefined", "-fno-sanitize=vptr"]
SANITIZE += ["-fno-sanitize-recover=all", "-fno-omit-frame-pointer"]

_WRITES_NOTHING = re.compile(
    r"-[DUILl].+|-[Og]\w?|-w|-W[\w=-]+|-m[\w=.+-]+|--?std=[\w+]+|-pthread"
    r"|-f(no-)?(openmp|PIC|fast-math|unroll-loops|visibility=\w+)|-Wl,--(no-)?as-needed"
    r"|--use_fast_math|--expt-[a-z-]+|-arch=\w+|-gencode(=[\w=,]+)?|arch=[\w=,]+"
)

_PADDLE_INCLUDES = [
    "include",
    "include/third_party",
    "include/paddle/phi/api/include/compat",
    "include/paddle/phi/api/include/compat/torch/csrc/api/include",
]


def includes(build: BuildSpec, installation: Installation) -> list[str]:
    paddles = (installation.paddle / folder for folder in _PADDLE_INCLUDES)
    return [
        *(f"-I{as_operand(folder)}" for folder in build.include_dirs),
        *(f"-I{folder}" for folder in paddles if folder.is_dir()),
        f"-I{installation.python_include}",
    ]


def extension_name(build: BuildSpec) -> str:
    return f"-DPADDLE_EXTENSION_NAME={build.library.rpartition('.')[2]}"


def search(folders: Iterable[Path]) -> list[str]:
    """Makes both the linker and the loader look for libraries in `folders`."""
    return [flag for folder in folders for flag in (f"-L{folder}", *_run_path(str(folder)))]


def _run_path(folder: str) -> list[str]:
    return ["-Xlinker", "-rpath", "-Xlinker", folder]


def may_write_files(build: BuildSpec) -> bool:
    """Whether a flag could make a tool write beside the sources, as -Wl,-Map= does."""
    flags = (*build.cxx_flags, *build.nvcc_flags, *build.link_flags)
    return not all(map(_WRITES_NOTHING.fullmatch, flags))


def run_paths(link_flags: Sequence[str], root: Path, layer: Layer | None = None) -> list[str]:
    """The flags that let the loader find a third party's library where the linker did."""
    following = [*link_flags[1:], ""]
    named = [
        f[2:] or after for f, after in zip(link_flags, following, strict=False) if f[:2] == "-L"
    ]
    named += [os.path.dirname(f) for f in link_flags if re.fullmatch(r"[^-].*\.so[.\d]*", f)]
    # The loader must never find CUDA's stubs, which stand in for the driver.
    folders = [root / folder for folder in named if Path(folder).name != "stubs"]
    # Only for the loader. The linker is inside the layer, and an overlay hides its own folder.
    stored = [layer.stored(os.path.realpath(each)) for each in folders] if layer else []
    loading = [flag for each in stored for flag in _run_path(each)]
    return [*loading, *search(folders)]


def as_operand(path: str) -> str:
    """Spells a path so that a file called -o.cc or @x.cc is not read as an option."""
    return f"./{path}" if path.startswith(("-", "@")) else path
