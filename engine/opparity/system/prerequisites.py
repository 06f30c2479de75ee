"""Finds Paddle and the compilers without importing or running them."""

import importlib.util
import os
import shutil
from pathlib import Path

from opparity.errors import SetupError

USUAL_NVCC = "/usr/local/cuda/bin/nvcc"


def find_paddle() -> Path:
    """The folder of the installed `paddle` package."""
    spec = importlib.util.find_spec("paddle")
    if spec is None or spec.origin is None:
        raise SetupError(
            "PaddlePaddle is not installed. Install opparity with its [cpu] extra, or run "
            "`pip install paddlepaddle`."
        )
    return Path(spec.origin).parent


def find_compiler() -> str:
    name = os.environ.get("CXX") or "g++"
    if path := shutil.which(name):
        return os.path.abspath(path)
    raise SetupError(
        f"The C++ compiler `{name}` was not found. Install g++ (on Debian or Ubuntu, "
        "`apt-get install g++`), or set CXX to its path."
    )


def find_nvcc() -> str:
    home = os.environ.get("CUDA_HOME")
    in_wheels = [f"{folder}/bin/nvcc" for folder in wheel_toolkits()]
    for name in [*([f"{home}/bin/nvcc"] if home else []), "nvcc", USUAL_NVCC, *in_wheels]:
        if path := shutil.which(name):
            return os.path.abspath(path)
    raise SetupError(
        "A build for the GPU needs nvcc, which was not found. Install the CUDA toolkit, or set "
        "CUDA_HOME to its folder."
    )


def wheel_toolkits() -> list[str]:
    """Where NVIDIA's wheels, which the [cuda-sim] extra installs, would have put their toolkit."""
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else None
    return [f"{folder}/cu13" for folder in folders or ()]


def require_prerequisites() -> None:
    """Raises SetupError, which says what to install."""
    find_paddle()
    find_compiler()
