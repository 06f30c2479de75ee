"""Converts an extension that the user's Python describes into a [build] table."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from opparity.protocol.build_requests import BuildRequest
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import Installation

_CUDA_GUARD = r"(\w*_)?(WITH|USE|ENABLE|HAS|HAVE)_(CUDA|GPU)\w*"
_CUDA_LIBRARY = r"-l(cuda(rt|devrt)?|cu(blas|dnn|fft|rand|solver|sparse)|nccl|nvrtc)(Lt|_static)?"
# Paddle adds these, and so does every build here.
_IMPLIED = ("-w", "-DPADDLE_WITH_CUSTOM_KERNEL", "-l:libpaddle.so")
_AROUND_PADDLE = ("-Wl,--no-as-needed", "-Wl,--as-needed")
_PATH_IN_A_FLAG = re.compile(r"(^-[IL]|^-isystem|^@|^|[,=])([^-,=@][^,=]*)")


def needing_cuda(build: BuildSpec) -> re.Pattern[str]:
    """A pattern for the flags that a build for the CPU leaves out with the CUDA sources."""
    macros = "|".join([_CUDA_GUARD, *build.cuda_macros])
    return re.compile(rf"-D({macros})(=1)?|{_CUDA_LIBRARY}")


def as_build(
    extension: BuildRequest,
    added: BuildSpec,
    installation: Installation,
    *,
    root: Path,
    top: Path,
    cuda: bool,
    exists: Callable[[str], bool] = os.path.exists,
) -> BuildSpec:
    """The [build] table that stands for `extension`, with the manifest's own flags, `added`.

    Paths under `top` become relative to `root`, so that two copies of a tree share cached objects.
    """
    unwanted = re.compile(r"(?!)") if cuda else needing_cuda(added)

    def moved(path: str) -> str:
        whole = os.path.normpath(os.path.join(extension.folder, path))
        return os.path.relpath(whole, root) if Path(whole).is_relative_to(top) else whole

    def move_paths(match: re.Match[str]) -> str:
        is_path = match[1] in ("-I", "-L") or exists(os.path.join(extension.folder, match[2]))
        return match[1] + moved(match[2]) if is_path else match[0]

    def flags(given: Iterable[str]) -> list[str]:
        return [
            flag if flag.startswith(("-D", "-U")) else _PATH_IN_A_FLAG.sub(move_paths, flag)
            for flag in given
            if flag not in _IMPLIED and not unwanted.fullmatch(flag)
        ]

    def is_own(folder: str) -> bool:
        # Given one string in place of a list, Paddle takes each of its letters for a folder.
        is_letter = len(folder) == 1 and not Path(extension.folder, folder).is_dir()
        implied = (installation.paddle, installation.python_include)
        return not is_letter and not any(map(Path(folder).is_relative_to, implied))

    link = [f for f in extension.link_flags if not f.startswith("-L") or is_own(f[2:])]
    link = [] if set(flags(link)) <= set(_AROUND_PADDLE) else flags(link)
    includes = dict.fromkeys(map(moved, filter(is_own, extension.include_dirs)))
    return replace(
        added,
        module=extension.name,
        sources=list(dict.fromkeys(map(moved, extension.sources))),
        include_dirs=[*includes, *added.include_dirs],
        cxx_flags=[*flags(extension.cxx_flags), *added.cxx_flags],
        nvcc_flags=[*flags(extension.nvcc_flags), *added.nvcc_flags],
        link_flags=[*link, *added.link_flags],
    )
