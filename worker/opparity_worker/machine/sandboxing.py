"""Makes the sandbox's policy from the worker's settings, and checks that a sandbox can start."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import make_url

from opparity.devices.registry import DEFAULT_DEVICE
from opparity.errors import SetupError
from opparity.sandbox.mounts import make_policy
from opparity.sandbox.policy import Policy, SandboxLimits, default_memory_mb
from opparity.sandbox.process import Sandbox
from opparity.system.project_env import ProjectEnvironment
from opparity_db.settings import Settings

_started: list[Policy] = []


def sandbox_limits(settings: Settings) -> SandboxLimits:
    return SandboxLimits(
        settings.sandbox_memory_mb or default_memory_mb(),
        settings.sandbox_disk_mb,
        settings.sandbox_processes,
        settings.sandbox_seconds,
    )


def sandbox_policy(
    settings: Settings, device: str, project_env: ProjectEnvironment | None = None
) -> Policy:
    return make_policy(
        sandbox_limits(settings),
        device,
        project_env or ProjectEnvironment(),
        settings.named_runtimes.values(),
        shown=[path for path in settings.sandbox_paths.split(":") if path],
        hidden=[*_own_folders(settings)],
    )


def find_sandbox_fault(settings: Settings) -> str | None:
    """Starts a sandbox, and returns the reason if that fails."""
    try:
        if (policy := sandbox_policy(settings, DEFAULT_DEVICE)) not in _started:
            Sandbox(policy).end()
            _started.append(policy)
    except SetupError as error:
        return str(error)
    return None


# Cached, so that a worker that began with a sandbox never falls back to running without one.
sandbox_fault = functools.cache(find_sandbox_fault)


def _own_folders(settings: Settings) -> Iterator[Path]:
    """Yields the service's own folders, which a sandbox must not see."""
    yield from (settings.home, Path(tempfile.gettempdir()))
    if (settings.database_url or "").startswith("sqlite"):
        yield Path(make_url(settings.database_url or "").database or "").absolute().parent
    if "://" not in (folder := (settings.artifacts_url or "://").removeprefix("file://")):
        yield Path(folder).expanduser().absolute()
