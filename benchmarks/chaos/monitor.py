"""Watches the job table from outside the service."""

import time
from contextlib import suppress

import psycopg

_JOBS = """
SELECT id, state, started_at, finished_at, verdict, attempts,
       (SELECT count(*) FROM checks WHERE job_id = jobs.id)
FROM jobs
"""


class JobMonitor:
    """Records each job's results, and the longest time for which a job made no progress.

    A job progresses when a worker starts or ends it, and a queued job whenever another does.
    The clock stops while Postgres or Redis is down, and for nothing else.
    """

    def __init__(self, database_url: str) -> None:
        self.longest_stall = 0.0
        self.current_stall = 0.0
        self.rows: dict[int, tuple] = {}
        self.results: dict[int, set[tuple]] = {}
        self._url = database_url
        self._clock, self._polled = 0.0, time.monotonic()
        self._moved: dict[int, float] = {}

    def poll(self, is_down: bool) -> None:
        before, self._polled = self._polled, time.monotonic()
        self._clock += 0 if is_down else self._polled - before
        with suppress(psycopg.OperationalError), psycopg.connect(self._url) as connection:
            self._record({row[0]: row[1:] for row in connection.execute(_JOBS)})
        self.current_stall = self._clock - min(self._moved.values(), default=self._clock)
        self.longest_stall = max(self.longest_stall, self.current_stall)

    def _record(self, rows: dict[int, tuple]) -> None:
        def times(table: dict[int, tuple], job_id: int) -> tuple:
            return table[job_id][1:3] if job_id in table else (None, None)

        moved = {job_id for job_id in rows if times(rows, job_id) != times(self.rows, job_id)}
        for job_id, (_, started_at, finished_at, verdict, _, checks) in rows.items():
            if finished_at is not None:
                self._moved.pop(job_id, None)
                self.results.setdefault(job_id, set()).add((finished_at, verdict, checks))
            elif job_id in moved or job_id not in self._moved or (moved and started_at is None):
                self._moved[job_id] = self._clock
        self.rows = rows
