import numpy as np
import pytest
from sqlalchemy import func, select

from opparity.records import layout
from opparity.records.parsing import SCALAR_ROW, STEP_ROW
from opparity_db.models import RunFile
from opparity_db.runs.curves import chart_lines
from opparity_db.runs.uploads import Piece, add_pieces, find_run
from tests.support.service import on_sqlite

pytestmark = on_sqlite
STEPS = 120_000
ODD = {777: 50.0, 31_001: -50.0, 31_002: np.nan, 64_000: np.inf, 90_001: -np.inf}
SERIES = b'{"kind": "Series", "id": 0, "name": "acc", "group": "metric"}\n'


def curve(steps, is_odd):
    values = np.random.default_rng(0).random(len(steps))
    for step, value in ODD.items() if is_odd else ():
        values[steps == step] = value
    return values


@pytest.fixture
def send(service, project):
    def send(rank, steps, is_odd=False):
        """Sends a process's rows in pieces that end in the middle of a row."""
        rows, scalars = np.zeros(len(steps), STEP_ROW), np.zeros(len(steps), SCALAR_ROW)
        rows["step"] = scalars["step"] = steps
        rows["loss"] = scalars["value"] = curve(steps, is_odd)
        folder = f"{layout.new_stamp()}/rank{rank}-{layout.new_stamp()}"
        files = {"events.jsonl": SERIES, "steps.bin": rows.tobytes()}
        files |= {"scalars.bin": scalars.tobytes()} if is_odd else {}
        pieces = [
            Piece(f"{folder}/{name}", at, content[at : at + 250_001])
            for name, content in files.items()
            for at in range(0, len(content), 250_001)
        ]
        with service.database.write() as session:
            add_pieces(session, project, "long", pieces, False, 100)

    return send


@pytest.fixture
def lines(service, project):
    def lines(group="step", name="loss", rank=None, steps=None):
        with service.database.read() as session:
            return chart_lines(
                session, find_run(session, project, "long"), group, name, rank, steps
            )

    return lines


def points(*lines):
    return {s: float(v) for e in lines for s, v in zip(e["steps"], e["values"], strict=True)}


def test_one_odd_step_on_one_rank_shows_in_every_view(service, send, lines):
    for rank in range(7):
        send(rank, np.arange(STEPS if rank in (0, 5) else 10), is_odd=rank == 5)
    low, high = lines()
    assert high["ranks"][high["steps"].index(777)] == 5
    for drawn in (
        points(low) | points(high),
        points(*lines(rank=5)),
        points(*lines("metric", "acc")),
    ):
        assert len(drawn) < 1100
        assert str({step: drawn[step] for step in ODD if step in drawn}) == str(ODD)
    with service.database.read() as session:
        assert session.scalar(select(func.max(func.length(RunFile.summary)))) < 200_000

    exact = curve(np.arange(STEPS), False)[50_000:50_300]
    assert lines(rank=0, steps=range(50_000, 50_300))[0]["values"] == exact.tolist()


def test_steps_that_were_redone_show_once(send, lines):
    send(0, np.arange(STEPS), is_odd=True)
    send(0, np.arange(60_000, 70_000))
    drawn = points(*lines())
    assert drawn[777] == 50
    assert max(drawn) == 69_999
    assert np.inf not in drawn.values()
