"""Queues jobs for the routes, and tells the broker about them."""

from collections.abc import Iterable
from typing import Any

from fastapi import BackgroundTasks

from opparity_db.models import Job, Project
from opparity_db.queue import jobs
from opparity_db.service import Service


def enqueue(service: Service, afterwards: BackgroundTasks, project: Project, **fields: Any) -> Job:
    """Queues the job that a person or a script asks for, or returns the one that it repeats."""
    job, is_new = jobs.submit(service.database, project, service.settings.max_queued_jobs, **fields)
    if is_new:
        announce(service, afterwards, [job])
    return job


def announce(service: Service, afterwards: BackgroundTasks, queued: Iterable[Job]) -> None:
    """Tells the broker about the jobs after the reply is sent, so a slow broker delays nobody."""
    for job in queued:
        if service.broker is not None and not job.held:
            afterwards.add_task(service.broker.announce, job.device, [job.id])
