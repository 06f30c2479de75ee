"""Reads the metrics of jobs, workers and artifacts from the database at each scrape.

So workers need no port, and a restart resets no count. No label names a project, ref or worker.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from sqlalchemy import extract, func, select
from sqlalchemy.orm import Session

from opparity import __version__
from opparity.devices.registry import DEVICE_NAMES
from opparity.report.models import Verdict
from opparity_db.database import Database, database_time
from opparity_db.models import BENCHMARK, BISECT, EQUIVALENCE, Artifact, Job
from opparity_db.queue import workers

_KINDS = (EQUIVALENCE, BENCHMARK, BISECT)
_RESULTS = (*(verdict.value for verdict in Verdict if verdict is not Verdict.SKIPPED), "cancelled")
_SECONDS = (10, 30, 60, 120, 300, 600, 1800, 3600)


class StateMetrics(Collector):
    """Collects them. Every series starts at zero, or `increase` would miss its first event."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        version = GaugeMetricFamily("opparity_info", "The server's version.", labels=["version"])
        version.add_metric([__version__], 1)
        yield version
        with self._database.read() as session:
            for measure in (_open_jobs, _longest_wait, _ended, _durations, _workers, _artifacts):
                yield measure(session)


def _open_jobs(session: Session) -> Metric:
    query = select(Job.state, Job.held, Job.device, func.count()).where(
        Job.state.in_(["queued", "running"])
    )
    counts = Counter[tuple[str, str]]()
    for state, held, device, count in session.execute(
        query.group_by(Job.state, Job.held, Job.device)
    ):
        counts["held" if held else state, device] += count
    family = GaugeMetricFamily(
        "opparity_jobs", "Jobs that have not ended.", labels=["state", "device"]
    )
    for labels in itertools.product(("queued", "held", "running"), DEVICE_NAMES):
        family.add_metric(labels, counts[labels])
    return family


def _longest_wait(session: Session) -> Metric:
    family = GaugeMetricFamily(
        "opparity_oldest_queued_seconds",
        "The age of the oldest job that waits for a worker.",
        labels=["device"],
    )
    now = database_time(session)
    for device in DEVICE_NAMES:
        query = select(func.min(Job.created_at)).filter_by(
            state="queued", held=False, device=device
        )
        oldest = session.scalar(query) or now
        family.add_metric([device], max(0, (now - oldest).total_seconds()))
    return family


def _ended(session: Session) -> Metric:
    by = (Job.kind, Job.device, func.coalesce(Job.verdict, Job.state))
    query = select(*by, func.count()).where(Job.finished_at.is_not(None)).group_by(*by)
    counts = {(kind, device, result): n for kind, device, result, n in session.execute(query)}
    family = CounterMetricFamily(
        "opparity_jobs_ended", "Jobs that have ended.", labels=["kind", "device", "result"]
    )
    for labels in itertools.product(_KINDS, DEVICE_NAMES, _RESULTS):
        family.add_metric(labels, counts.get(labels, 0))
    return family


def _durations(session: Session) -> Metric:
    seconds = extract("epoch", Job.finished_at) - extract("epoch", Job.started_at)
    counts = [*(func.count().filter(seconds <= bound) for bound in _SECONDS), func.count(seconds)]
    query = select(Job.kind, Job.device, func.sum(seconds), *counts).where(Job.state == "done")
    rows = session.execute(query.group_by(Job.kind, Job.device))
    found = {(kind, device): figures for kind, device, *figures in rows}
    family = HistogramMetricFamily(
        "opparity_job_seconds", "How long a job's last attempt ran.", labels=["kind", "device"]
    )
    bounds = [*(str(float(bound)) for bound in _SECONDS), "+Inf"]
    for labels in itertools.product(_KINDS, DEVICE_NAMES):
        total, *within = found.get(labels, [0] * (1 + len(bounds)))
        family.add_metric(labels, list(zip(bounds, within, strict=True)), float(total or 0))
    return family


def _workers(session: Session) -> Metric:
    taking = [worker for worker in workers.live(session) if not worker.draining]
    family = GaugeMetricFamily(
        "opparity_workers", "Live workers that take this device's jobs.", labels=["device"]
    )
    for device in DEVICE_NAMES:
        family.add_metric([device], sum(device in worker.devices for worker in taking))
    return family


def _artifacts(session: Session) -> Metric:
    size = session.scalar(select(func.sum(Artifact.size)).where(Artifact.expired_at.is_(None)))
    return GaugeMetricFamily(
        "opparity_artifact_bytes", "The size of the artifacts that are kept.", float(size or 0)
    )
