"""Fills a database with made-up results. They are for timing pages, and judge nothing."""

import hashlib

import numpy as np
from sqlalchemy import insert, text

from opparity.report.models import Check, Report, Verdict
from opparity.report.run_result import Curve
from opparity_db.database import Database
from opparity_db.history import branches
from opparity_db.history.commit_graph import Graph
from opparity_db.models import Commit, Job, Project, StoredCheck, utc_now
from opparity_db.queue import jobs

TRAINED = "training/mlp/dygraph/cpu/float32"
PULL_REQUEST = 7
_FAILING, _OF_THE_TOPIC, _WITH_THE_OLD_OP = 5, 10, 100


def add_project(database: Database, name: str) -> Project:
    with database.write() as session:
        session.add(project := Project(name=name, repo_url="/none", webhook_secret="", public=True))
    return project


def add_history(database: Database, project: Project, length: int) -> None:
    """`main` fails at its last few commits, `topic` leaves it halfway, and one op is long gone."""
    shas = [hashlib.sha1(str(number).encode()).hexdigest() for number in range(length)]
    main, topic = shas[:-_OF_THE_TOPIC], shas[-_OF_THE_TOPIC:]
    parents, depths = {}, {}
    for line in (main, [*main[: length // 2], *topic]):
        for at, sha in enumerate(line):
            parents[sha], depths[sha] = line[max(at - 1, 0) : at], at + 1
    reports = {
        (first_op, verdict): Report.of(_checks(first_op, verdict), {"paddle": "3"})
        for first_op in ("retired", "relu")
        for verdict in (Verdict.EQUIVALENT, Verdict.DIVERGED)
    }
    rows = {key: [_row(check) for check in report.checks] for key, report in reports.items()}
    commits, finished, checks = [], [], []
    for number, sha in enumerate(shas, 1):
        verdict = Verdict.DIVERGED if sha in main[-_FAILING:] else Verdict.EQUIVALENT
        key = "retired" if number <= _WITH_THE_OLD_OP else "relu", verdict
        shared = {"id": number, "project_id": project.id, "sha": sha}
        about = {"subject": f"Change {number}", "author": "maintainer", "timestamp": number}
        commits.append({**shared, **about, "depth": depths[sha]})
        head = reports[key].model_dump(by_alias=True, exclude={"checks"})
        result = {"state": "done", "verdict": verdict.value, "report_head": head}
        origin = {"ref": sha, "pull_request": PULL_REQUEST if sha in topic else None}
        finished.append({**shared, **result, **origin, "commit_id": number})
        checks += [{**row, "job_id": number} for row in rows[key]]
    with database.write() as session:
        session.execute(insert(Commit), commits)
        session.execute(insert(Job).values(finished_at=utc_now()), finished)
        session.connection().execute(insert(StoredCheck), checks)
        for table in ("commits", "jobs"):
            session.execute(text(f"SELECT setval('{table}_id_seq', {length})"))
    branches.store(
        database, project.id, Graph(parents, {"main": main[-1], "topic": topic[-1]}, "main")
    )
    # As autovacuum would have, while so long a history grew.
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM ANALYZE"))


def add_curves(database: Database, project: Project, steps: int) -> int:
    """Gives the id of a job that trained for so many steps."""
    job, _ = jobs.submit(database, project, ref="main")
    lease = jobs.claim(database, job.id, 600)
    assert lease is not None
    noise = np.random.default_rng(0).normal(size=(2, steps))
    reference = np.geomspace(2, 0.1, steps) * (1 + 0.05 * noise[0])
    named = {
        "reference": reference,
        "candidate": reference + 1e-7 * noise[1],
        "band": 1e-6 * reference,
    }
    check = _training("mlp", "dygraph", Verdict.EQUIVALENT).model_copy(update={"steps": steps})
    curves = [Curve(check.id, name, 0, values) for name, values in named.items()]
    jobs.finish(database, lease, Report.of([check], {}), curves)
    return job.id


def _checks(first_op: str, verdict: Verdict) -> list[Check]:
    """Twenty, of which the first has this verdict."""
    trainings = [
        _training(workload, mode, Verdict.EQUIVALENT)
        for workload in ("mlp", "cnn", "lstm", "gpt")
        for mode in ("dygraph", "static", "fleet")
    ]
    ops = [
        _check(f"op/{op}/cpu/{dtype}", op, Verdict.EQUIVALENT, dtype=dtype)
        for op in (first_op, "gelu", "tanh", "rms_norm")
        for dtype in ("float32", "float64")
    ]
    return [_training("mlp", "dygraph", verdict), *trainings[1:], *ops]


def _training(workload: str, mode: str, verdict: Verdict) -> Check:
    check_id = f"training/{workload}/{mode}/cpu/float32"
    return _check(check_id, workload, verdict, dtype="float32", mode=mode, max_loss_gap=1e-7)


def _check(check_id: str, subject: str, verdict: Verdict, **more: object) -> Check:
    summary = "Every output and gradient was compared with the reference's, in float64."
    fields = {"id": check_id, "kind": check_id.partition("/")[0], "subject": subject}
    return Check.model_validate(
        {**fields, "verdict": verdict, "summary": summary, "error_ratio": 1.2, **more}
    )


def _row(check: Check) -> dict[str, object]:
    columns = check.model_dump(include={"kind", "subject", "mode", "dtype", "max_loss_gap"})
    fields = check.model_dump(exclude_none=True)
    return {**columns, "check_id": check.id, "verdict": check.verdict.value, "fields": fields}
