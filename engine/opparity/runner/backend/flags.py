"""Makes sure that a side's Paddle flags are in force."""

import re

import paddle

from opparity.errors import SetupError, Unavailable
from opparity.spec.manifest import Flags

# Paddle refuses these on a CPU just as it refuses a misspelt flag.
_OF_GPU_BUILDS = re.compile(r"cinn|cublas|cuda|cudnn|fast_math|gpu|nccl|tf32|deterministic")


def require_flags(flags: Flags) -> None:
    """Sets the flags, and raises for an unknown one, which Paddle ignores in the environment."""
    for name, value in flags.items():
        try:
            found = paddle.get_flags(name)[name]
        except ValueError:
            lacking = f"This Paddle ({paddle.__version__}) has no {name}."
            if _OF_GPU_BUILDS.search(name) and not paddle.is_compiled_with_cuda():
                raise Unavailable(f"{lacking} It belongs to builds for a GPU.") from None
            raise SetupError(f"{lacking} Check its spelling in opparity.toml.") from None
        if found != value:
            try:
                paddle.set_flags({name: value})
            except (TypeError, ValueError):
                raise SetupError(
                    f"opparity.toml: {name} cannot be set to {value!r}. It is now {found!r}."
                ) from None
