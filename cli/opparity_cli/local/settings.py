"""What the local commands take from their arguments and from the environment."""

import os
from pathlib import Path

from opparity.errors import SetupError
from opparity.manifest.loader import MANIFEST_NAME
from opparity.system.home import private_home
from opparity.system.runtimes import parse_runtime_list, parse_runtimes


def manifest_folder(path: Path) -> Path:
    """The folder that a PATH argument means. The user may have named the manifest itself."""
    return (path.parent if path.name == MANIFEST_NAME else path).absolute()


def local_cache() -> Path:
    """The folder of the build cache."""
    return private_home() / "local-cache"


def named_runtimes(flags: list[str]) -> dict[str, str]:
    """The runtimes of OPPARITY_RUNTIMES and of the `--runtime` flags, by name."""
    source = "OPPARITY_RUNTIMES"
    try:
        inherited = parse_runtime_list(os.environ.get(source, ""))
        source = "--runtime"
        return inherited | parse_runtimes(flags)
    except ValueError as error:
        raise SetupError(f"{source}: {error}.") from None
