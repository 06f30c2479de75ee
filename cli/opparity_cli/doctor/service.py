"""Probes what the server and the workers need. It neither creates a database nor migrates one."""

import dataclasses
import secrets
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select

from opparity.devices.registry import device_label
from opparity.errors import SetupError
from opparity.text import counted
from opparity_cli.doctor.findings import Finding, run_probe
from opparity_cli.doctor.secrecy import address, without_secrets
from opparity_db.artifacts import ArtifactStore
from opparity_db.broker import Broker
from opparity_db.database import alembic_config, database_time, unopened_database
from opparity_db.models import Job, Worker
from opparity_db.queue import workers
from opparity_db.settings import Settings, load_settings

ANSWER_SECONDS = 15.0
# A free worker takes a job within seconds.
_LONG_WAIT = timedelta(minutes=1)


def examine_service(stop: threading.Event) -> Iterator[tuple[str, Finding]]:
    """Runs each probe in turn, and yields its subject and its finding."""
    try:
        settings = load_settings()
    except SetupError as error:
        yield "settings", Finding("problem", str(error))
        yield "service", Finding("note", "Not tried, because of the settings.")
        return
    service = _Service(settings)

    def examine(probe: Callable[[], Finding], url: str | None, remedy: str) -> Finding:
        finding = run_probe(lambda _: probe(), stop, ANSWER_SECONDS, remedy)
        place = f"{without_secrets(address(url), settings)}: " if url else ""
        # Only a problem quotes a driver.
        is_quoted = finding.state == "problem"
        text = without_secrets(finding.text, settings) if is_quoted else finding.text
        return dataclasses.replace(finding, text=place + text)

    running = "Check that it is running, and that {} is right.".format
    url = settings.database_url
    yield "database", examine(service.database, url, running("OPPARITY_DATABASE_URL"))
    if url := settings.artifacts_url:
        remedy = "Check OPPARITY_ARTIFACTS_URL, and that this user may write there."
        yield "artifacts", examine(service.artifacts, url, remedy)
    yield "broker", examine(service.broker, settings.broker_url, running("OPPARITY_BROKER_URL"))
    yield "workers", service.workers()


class _Service:
    """The service's probes. `workers` comes last, since it uses what the others have read."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: dict[str, int] = {}
        self._running = 0
        self._workers: Sequence[Worker] = ()
        self._unanswered = {"broker", "database"}

    def database(self) -> Finding:
        finding = self._read_database()
        self._unanswered.remove("database")
        return finding

    def _read_database(self) -> Finding:
        with closing(unopened_database(self._settings)) as database:
            url = database.engine.url
            is_sqlite = url.drivername == "sqlite"
            own = "" if self._settings.database_url else f"SQLite in {url.database}. "
            if is_sqlite and not (file := Path(str(url.database))).exists():
                if not file.parent.is_dir():
                    raise SetupError("Its folder does not exist. Create it.")
                return Finding("ok", f"{own}`opparity serve` will create it.")
            with database.read() as session:
                revision = MigrationContext.configure(session.connection()).get_current_revision()
                scripts = ScriptDirectory.from_config(alembic_config(session.connection()))
                if revision not in (None, *(each.revision for each in scripts.walk_revisions())):
                    raise SetupError(
                        f"Its schema, {revision}, is not one that this version knows. Upgrade "
                        "opparity, or give it a database of its own."
                    )
                if revision != scripts.get_current_head():
                    change = "update" if revision else "create"
                    return Finding(
                        "ok", f"{own}It answers. The next start will {change} its tables."
                    )
                now, count = database_time(session), select(func.count()).select_from(Job)
                waiting = count.where(Job.state == "queued", Job.created_at < now - _LONG_WAIT)
                rows = session.execute(waiting.add_columns(Job.device).group_by(Job.device))
                self._waiting = {device: number for number, device in rows}
                self._running = session.scalar(count.where(Job.lease_expires_at > now)) or 0
                self._workers = workers.live(session)
        return Finding("ok", f"{own}It answers, and its tables are up to date.")

    def artifacts(self) -> Finding:
        store, name = ArtifactStore(self._settings), f"doctor-{secrets.token_hex(8)}"
        with tempfile.NamedTemporaryFile() as file:
            store.put(name, Path(file.name))
        store.remove(name)
        return Finding("ok", "A file can be stored and removed.")

    def broker(self) -> Finding:
        if self._settings.broker_url is None:
            return Finding(
                "note", "OPPARITY_BROKER_URL is unset, so `opparity serve` runs the jobs."
            )
        with closing(Broker(self._settings.broker_url)) as broker:
            broker.ping()
        self._unanswered.remove("broker")
        return Finding("ok", "It answers.")

    def workers(self) -> Finding:
        for worker in self._workers:
            if worker.problem:
                return Finding("problem", f"{worker.name} takes no jobs.", worker.problem)
        if self._settings.broker_url is None:
            if self._waiting and not self._running:
                jobs = counted(sum(self._waiting.values()), "job")
                remedy = "Start `opparity serve`, on a machine that has their device."
                return Finding("problem", f"Nothing is running the {jobs} in the queue.", remedy)
            return Finding("note", "None are needed without a broker.")
        if self._unanswered:
            return Finding("note", f"Not tried, because of the {min(self._unanswered)}.")
        taking = (worker for worker in self._workers if not worker.draining)
        present = Counter(sorted(device for worker in taking for device in worker.devices))
        same = "with the same OPPARITY_BROKER_URL and OPPARITY_DATABASE_URL."
        for device in sorted(self._waiting.keys() - present.keys()):
            jobs = counted(self._waiting[device], "job")
            text = f"None for the {device_label(device)}, which has {jobs} waiting."
            return Finding("problem", text, f"Start `opparity worker --device {device}` {same}")
        if not present:
            text = "None is listening, so jobs would wait."
            return Finding("problem", text, f"Start `opparity worker` {same}")
        listening = ", ".join(
            f"{n} for the {device_label(device)}" for device, n in present.items()
        )
        return Finding("ok", f"{listening}.")
