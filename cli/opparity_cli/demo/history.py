"""The demo's git repository, made from the bundled kernels."""

import os
import shutil
import subprocess
from pathlib import Path

from opparity.errors import SetupError
from opparity.git.command import git_environment
from opparity.manifest.loader import MANIFEST_NAME


def bundled_kernels() -> Path:
    """Returns the kernels' folder: in the package of a wheel, or at the root of a checkout."""
    package = Path(__file__).parents[1]
    return package / "kernels" if (package / "kernels").is_dir() else package.parents[1] / "kernels"


def start_repository(folder: Path) -> Path:
    """Copies the bundled kernels to a new repository, with no manifest and no commit yet."""
    if shutil.which("git") is None:
        raise SetupError("The demo needs git. Install it, as with `apt install git`.")
    shutil.copytree(bundled_kernels(), folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / MANIFEST_NAME).unlink()
    git(folder, "init", "--quiet")
    git(folder, "symbolic-ref", "HEAD", "refs/heads/main")
    return folder


def commit_all(repository: Path, message: str) -> str:
    git(repository, "add", "--all", "--force")
    git(repository, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(repository, "rev-parse", "HEAD")


def git(repository: Path, *arguments: str) -> str:
    """Runs git without the user's configuration, which may lack a name or insist on signing."""
    return subprocess.check_output(
        ["git", "-c", "user.name=opparity demo", "-c", "user.email=demo@example.com", *arguments],
        cwd=repository,
        env=git_environment(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1"),
        text=True,
    ).strip()
