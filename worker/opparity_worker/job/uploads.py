"""Copies a job's files to the artifact store. No fault of the store may cost the verdict."""

import logging
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path

from opparity.report.models import Check, Report
from opparity_db.artifacts import ArtifactStore
from opparity_db.models import Artifact
from opparity_db.queue.jobs import Lease

logger = logging.getLogger(__name__)


def upload(store: ArtifactStore, lease: Lease, files: Mapping[str, Path]) -> list[Artifact]:
    """Copies the files to the store, and returns a row for each that arrived whole."""
    job, stored = lease.job, []
    for number, (name, file) in enumerate(files.items()):
        # The lease is in the path, so a worker that has lost it overwrites nothing.
        path = f"{job.project.folder}/{job.id}/{store.new_name(lease.key, number)}"
        try:
            store.put(path, file)
            stored.append(Artifact(name=name, path=path, size=file.stat().st_size))
        except Exception:  # Each fsspec backend has its own errors.
            logger.exception("Job %d: cannot store %r", job.id, name)
            discard(store, [path])
    return stored


def discard(store: ArtifactStore, paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(Exception):
            store.remove(path)


def noting_losses(report: Report, lost: Set[str]) -> Report:
    """Adds a note to each check whose file could not be stored."""

    def noted(check: Check) -> Check:
        notes = [
            f"{name} could not be stored. Check OPPARITY_ARTIFACTS_URL and the worker's log."
            for name in [check.replay, *(check.captures or [])]
            if name in lost
        ]
        return check.model_copy(update={"notes": [*check.notes, *notes]})

    return report.model_copy(update={"checks": [noted(check) for check in report.checks]})
