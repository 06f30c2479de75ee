from functools import partial

import numpy as np
import pytest
from sqlalchemy import func, select, update
from sqlalchemy.exc import IntegrityError, StatementError

from opparity.report.models import Report
from opparity.report.run_result import Curve
from opparity_db.columns import LONG_TEXT
from opparity_db.models import Commit, Job, StoredCheck, utc_now
from opparity_db.queue import jobs
from tests.support.service import race, store_result, training

EXPIRED = -1
REPORT = Report.of([training("dygraph", "identical")], {})


@pytest.fixture
def database(service):
    return service.database


@pytest.fixture
def new_job(database, project):
    return lambda: jobs.submit(database, project, ref="main")[0].id


def load(database, job_id):
    with database.read() as session:
        return session.get_one(Job, job_id)


def count(database, table):
    with database.read() as session:
        return session.scalar(select(func.count()).select_from(table))


def test_only_one_of_many_claims_wins(database, new_job):
    for _ in range(10):
        job_id = new_job()
        leases = race(*[partial(jobs.claim, database, job_id, 60)] * 6)
        assert sum(lease is not None for lease in leases) == 1
        assert load(database, job_id).attempts == 1


def test_a_renewed_lease_is_left_alone(database, new_job):
    lease = jobs.claim(database, new_job(), EXPIRED)
    assert jobs.renew(database, jobs.Lease(lease.job, lease.key, 60), {"message": "Training"})
    jobs.reclaim_expired(database)
    job = load(database, lease.job.id)
    assert (job.state, job.progress) == ("running", {"message": "Training"})


def test_a_worker_that_lost_its_lease_can_change_nothing(database, new_job):
    job_id = new_job()
    old = jobs.claim(database, job_id, EXPIRED)
    jobs.reclaim_expired(database)
    new = jobs.claim(database, job_id, 60)
    assert not jobs.renew(database, old)
    assert not jobs.finish(database, old, REPORT)
    jobs.release(database, old)
    assert (load(database, job_id).state, count(database, StoredCheck)) == ("running", 0)
    assert jobs.finish(database, new, REPORT)
    assert not jobs.finish(database, new, REPORT)
    assert (load(database, job_id).verdict, count(database, StoredCheck)) == ("identical", 1)


def test_finishing_while_the_sweep_reclaims_leaves_a_whole_result_or_none(database, new_job):
    finished = 0
    for _ in range(20):
        lease = jobs.claim(database, new_job(), EXPIRED)
        stored, _ = race(
            partial(jobs.finish, database, lease, REPORT), partial(jobs.reclaim_expired, database)
        )
        finished += stored
        assert load(database, lease.job.id).state == ("done" if stored else "queued")
        assert count(database, StoredCheck) == finished


def test_a_result_that_fails_halfway_stores_nothing(database, new_job):
    lease = jobs.claim(database, new_job(), 60)
    with pytest.raises(StatementError):
        jobs.finish(database, lease, REPORT, [Curve("id", "reference", 0, ["not a number"])])
    assert (load(database, lease.job.id).state, count(database, StoredCheck)) == ("running", 0)


def test_a_job_that_keeps_losing_its_worker_ends_in_error(database, new_job):
    job_id = new_job()
    for _ in range(jobs.MAX_ATTEMPTS):
        assert jobs.claim(database, job_id, EXPIRED)
        jobs.reclaim_expired(database)
    job = load(database, job_id)
    assert (job.state, job.verdict) == ("done", "error")
    assert "lost its worker 3 times" in job.report_head["summary"]


def test_an_orderly_stop_costs_no_attempt(database, new_job):
    job_id = new_job()
    jobs.release(database, jobs.claim(database, job_id, 60))
    job = load(database, job_id)
    assert (job.state, job.attempts) == ("queued", 0)


def test_a_cancel_is_never_lost_to_a_claim(database, new_job):
    for _ in range(20):
        job_id = new_job()
        lease, _ = race(
            partial(jobs.claim, database, job_id, 60), partial(jobs.cancel, database, job_id)
        )
        if lease:
            assert not jobs.renew(database, lease)
            jobs.release(database, lease)
        assert load(database, job_id).state == "cancelled"


def test_a_cancel_is_never_lost_to_the_sweep(database, new_job):
    for _ in range(20):
        job_id = jobs.claim(database, new_job(), EXPIRED).job.id
        race(partial(jobs.reclaim_expired, database), partial(jobs.cancel, database, job_id))
        assert load(database, job_id).state == "cancelled"


def test_workers_that_meet_one_commit_record_it_once(database, new_job):
    def record(lease):
        commit = Commit(sha="a" * 40, subject="s", author="a", timestamp=0, depth=1)
        jobs.record_commit(database, lease, commit)

    leases = [jobs.claim(database, new_job(), 60) for _ in range(6)]
    race(*(partial(record, lease) for lease in leases))
    assert count(database, Commit) == 1
    assert {load(database, lease.job.id).commit_id for lease in leases} == {1}


def test_one_idempotency_key_makes_one_job_however_many_race(database, project):
    results = race(*[partial(jobs.submit, database, project, ref="main", idempotency_key="k")] * 6)
    assert sum(is_new for _, is_new in results) == 1
    assert len({job.id for job, _ in results}) == count(database, Job) == 1


def test_the_database_refuses_impossible_jobs(database, new_job):
    new_job()
    leased = {"lease_key": "k", "lease_expires_at": utc_now()}
    ended = {"state": "done", "finished_at": utc_now()}
    violations = {
        "state": {"state": "paused"},
        "running_is_leased": {"state": "running", "attempts": 1},
        "lease_expires": {"lease_expires_at": utc_now()},
        "done_has_verdict": {**ended, "report_head": {}},
        "done_has_report": {**ended, "verdict": "error"},
        "ended_has_time": {"state": "cancelled"},
        "queued_is_wanted": {"cancel_requested": True},
        "attempts_counted": {"state": "running", **leased},
    }
    for name, values in violations.items():
        with pytest.raises(IntegrityError, match=f"ck_jobs_{name}"), database.write() as session:
            session.execute(update(Job).values(values))


def test_awkward_text_loses_no_result(service, project):
    awkward = "nul \0 surrogate \udc80 中文"
    noise = np.random.default_rng(0).bytes(10_000).hex()
    log = f"first{'x' * 5_000_000}last"
    check = training(awkward + noise, "failed", summary=awkward, log=log, notes=[awkward])
    values = np.array([0.1, -0.0, np.nan, np.inf])
    curves = [Curve(check.id, "candidate", 0, values)]
    job_id = store_result(service, project, 1, [check], curves=curves, subject=awkward + noise)
    with service.database.read() as session:
        job = session.get_one(Job, job_id)
        (stored,) = job.load_report().checks
        assert stored.summary == stored.notes[0] == "nul \ufffd surrogate \ufffd 中文"
        assert job.commit.subject.startswith(stored.summary)
        assert (stored.log[:5], stored.log[-4:]) == ("first", "last")
        assert len(stored.log) <= LONG_TEXT
        assert job.curves[0].points.tobytes() == values.tobytes()


def test_an_awkward_environment_loses_no_result(database, new_job):
    lease = jobs.claim(database, new_job(), 60)
    assert jobs.finish(database, lease, Report.of_error("\0", {"a\0": [float("nan"), "\udc80"]}))
    head = load(database, lease.job.id).report_head
    assert head["environment"] == {"a\ufffd": [None, "\ufffd"]}
