"""A worker's life between jobs: which one is next, whether it can start, and when to stop."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from opparity.errors import Stopped
from opparity_db.queue import jobs
from opparity_db.service import Service
from opparity_worker.db_retry import retry_on_outage
from opparity_worker.job.run import run_job
from opparity_worker.machine.disk_space import disk_full_reason

logger = logging.getLogger(__name__)


class WorkerLoop:
    """Once `draining`, it takes no more jobs. Once `leaving`, it hands back the running one."""

    def __init__(self, service: Service, devices: Sequence[str]) -> None:
        self.service = service
        self.devices = devices
        self.draining = threading.Event()
        self.leaving = threading.Event()

    def run_queued(self) -> None:
        """Until none is left. Oldest first, so a job that lost its worker keeps its place."""
        database, told = self.service.database, None
        with suppress(Stopped):
            while not self.draining.is_set():
                job_id = retry_on_outage(
                    lambda: jobs.oldest_queued(database, self.devices), self.draining
                )
                if job_id is None or self.draining.is_set():
                    return
                if lack := disk_full_reason(self.service.settings):
                    if told != (told := lack):
                        logger.warning("This worker's jobs wait. %s", lack)
                    self.draining.wait(0.5)
                else:
                    run_job(self.service, job_id, self.devices, self.leaving)

    def leave(self) -> None:
        self.draining.set()
        self.leaving.set()


def on_signal(number: signal.Signals, action: Callable[[], None]) -> None:
    """In a thread, since the code that was interrupted may hold a lock that `action` needs."""
    signal.signal(number, lambda *_: threading.Thread(target=action, daemon=True).start())
