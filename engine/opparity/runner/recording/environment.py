"""Describes a training process's environment, by what may change its bits. It keeps no secret."""

import contextlib
import os
import platform
import re
import sys

from opparity.system.hardware import find_processor
from opparity.text import is_secret_name

# Only these variables are kept: any other could hold a secret under an innocent name.
_KEPT_VARIABLE = re.compile(
    "(FLAGS|NCCL|GLOO|CUDA|CUBLAS|CUDNN|OMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN)_.+"
    "|NVIDIA_TF32_OVERRIDE|PYTHONHASHSEED|LD_PRELOAD|PADDLE_DISTRI_BACKEND|PADDLE_TRAINERS_NUM"
)
_PACKAGE = re.compile(r"([\w.]+)-([^-]+)(-py[\d.]+)?\.(dist-info|egg-info|egg)")
_LONGEST_VALUE = 300


def describe_process() -> dict[str, str]:
    machine = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "libc": os.confstr("CS_GNU_LIBC_VERSION") or "",
        "processor": find_processor().model,
        "cores": str(len(os.sched_getaffinity(0))),
    }
    return machine | _packages() | kept_variables(dict(os.environ))


def kept_variables(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: value[:_LONGEST_VALUE]
        for name, value in variables.items()
        if _KEPT_VARIABLE.fullmatch(name) and not is_secret_name(name)
    }


def _packages() -> dict[str, str]:
    """Reads the versions from the names of folders, as `importlib.metadata` takes far longer."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for match in filter(None, map(_PACKAGE.fullmatch, sorted(os.listdir(folder or ".")))):
                found.setdefault(f"package {match[1].lower()}", match[2])
    return found
