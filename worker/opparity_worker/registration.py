"""Keeps this worker on the list of workers, with whatever stops it from taking jobs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from opparity import __version__
from opparity_db.models import utc_now
from opparity_db.queue import workers
from opparity_worker.loop import WorkerLoop
from opparity_worker.machine.capabilities import isolation
from opparity_worker.machine.disk_space import disk_full_reason
from opparity_worker.periodic import repeating

_NO_BROKER = "It cannot reach the broker. Check that Redis is running."


@contextmanager
def registered(loop: WorkerLoop, lacking: Mapping[str, str] | None = None) -> Iterator[None]:
    """Lists this worker as alive until exit, and keeps its entry current.

    `lacking` has, by device, the reason why it takes no such jobs, where no other worker could.
    """
    service, name = loop.service, workers.own_name()
    seconds = service.settings.lease_seconds
    fixed = {"isolation": isolation(service.settings), "started_at": utc_now()}

    def declare() -> None:
        is_cut_off = service.broker is not None and not service.broker.answers()
        workers.register(
            service.database,
            name,
            seconds,
            version=__version__,
            devices=list(loop.devices),
            draining=loop.draining.is_set(),
            problem=disk_full_reason(service.settings) or (_NO_BROKER if is_cut_off else None),
            **fixed,
        )
        workers.explain_waits(service.database, lacking)

    try:
        with repeating("sign of life", min(2, seconds / 8), declare):
            yield
    finally:
        # If the database is away, the entry expires by itself.
        with suppress(DBAPIError):
            workers.unregister(service.database, name)
