import dataclasses

import pytest

from opparity.recording.attempts import up_to_attempt
from opparity.recording.report import report_of
from opparity.records.events import Began, Called, Ended, Judged, Mismatched
from tests.support.records import add, launch, opened, process

MISMATCH = Mismatched("gelu", 7, 0, "backward", "gradient of x", "gelu is wrong at step 7.")


def node(run, ranks=(0,), size=1, steps=range(10), events=(), code=0, called=None, **judged):
    """A launch whose ranks all pass, but for the changes to what was `called` and `judged`."""
    launched = launch(run, command=judged.pop("command", "x"), commit=judged.pop("commit", "a"))
    for rank in ranks:
        writer = process(launched, rank, size, steps)
        add(writer, dataclasses.replace(Called("gelu", 10, backward=True), **called or {}))
        passed = Judged(writer.folder.name, "gelu", 5, 5, 9, power={"out": 1e-6}, last_call=10)
        add(launched, dataclasses.replace(passed, **judged))
    add(launched, *events, *([] if code is None else [Ended(0, code)]))
    return launched


def verdict(run, **options):
    return report_of(opened(run), **options).verdict


def test_a_sample_that_agrees_is_never_called_identical(tmp_path):
    node(tmp_path)
    assert verdict(tmp_path) == "equivalent"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"calls": 0}, "inconclusive"),
        ({"backward": 0}, "inconclusive"),
        ({"called": {"calls": 10_000}}, "inconclusive"),
        ({"called": {"unwatched": "It is traced."}}, "inconclusive"),
        ({"unjudged": "NaN."}, "inconclusive"),
        ({"power": {}}, "inconclusive"),
        ({"code": None}, "inconclusive"),
        ({"code": 1}, "error"),
        ({"failure": "It raised."}, "error"),
        ({"events": [MISMATCH], "code": 1}, "diverged"),
        ({"events": [dataclasses.replace(MISMATCH, known="Old.")]}, "known"),
        ({"events": [dataclasses.replace(MISMATCH, known="Old.")], "failure": "No."}, "error"),
    ],
)
def test_what_was_not_judged_to_its_end_does_not_pass(tmp_path, changes, expected):
    node(tmp_path, **changes)
    assert verdict(tmp_path) == expected


def test_one_unjudged_rank_keeps_the_run_from_passing(tmp_path):
    node(tmp_path, [0], 2)
    node(tmp_path, [1], 2, calls=0)
    assert "not fully judged on rank 1." in report_of(opened(tmp_path)).checks[0].summary


def test_a_node_passes_by_itself_and_the_run_only_with_every_node(tmp_path):
    node(tmp_path, [0, 1], 4)
    assert (verdict(tmp_path, whole_run=False), verdict(tmp_path)) == ("equivalent", "inconclusive")
    node(tmp_path, [2, 3], 4)
    assert verdict(tmp_path) == "equivalent"


def test_a_node_does_not_pass_without_one_of_its_own_ranks(tmp_path):
    add(process(node(tmp_path, [0], 2), 0, 2), Began(0, 2, {}, node_ranks=2))
    assert verdict(tmp_path, whole_run=False) == "inconclusive"


@pytest.mark.parametrize(
    ("resumed_at", "commit", "expected"),
    [(5, "b", "equivalent"), (5, "a", "diverged"), (8, "b", "diverged")],
)
def test_a_mismatch_counts_until_its_step_is_redone_with_other_code(
    tmp_path, resumed_at, commit, expected
):
    node(tmp_path, events=[MISMATCH], code=None)
    node(tmp_path, steps=range(resumed_at, 20), commit=commit)
    assert verdict(tmp_path) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [(10, 7, "diverged"), (10, 8, "equivalent"), (7, 6, "diverged"), (7, 7, "equivalent")],
)
def test_a_shorter_attempt_does_not_mend_a_step_that_it_never_reached(
    tmp_path, first, second, expected
):
    node(tmp_path, steps=range(first), events=[MISMATCH])
    node(tmp_path, steps=range(second), commit="b")
    assert verdict(tmp_path) == expected


@pytest.mark.parametrize("again", [range(10), range(10, 20)])
def test_a_resumed_run_passes_only_with_every_nodes_attempt(tmp_path, again):
    node(tmp_path, [0], 2), node(tmp_path, [1], 2), node(tmp_path, [0], 2, again)
    report = report_of(opened(tmp_path))
    assert report.verdict == "inconclusive"
    assert "lacks an attempt of rank 1." in report.checks[-1].summary
    node(tmp_path, [1], 2, again)
    assert verdict(tmp_path) == "equivalent"


@pytest.mark.parametrize("sizes", [(1, 2), (2, 1)])
def test_a_run_may_be_resumed_on_more_or_fewer_ranks(tmp_path, sizes):
    for attempt, size in enumerate(sizes):
        for rank in range(size):
            node(tmp_path, [rank], size, range(10 * attempt, 10 * attempt + 10))
    assert verdict(tmp_path) == "equivalent"


@pytest.mark.parametrize("last", ["judged nothing", "called no op", "recorded nothing"])
def test_the_last_attempt_does_not_pass_on_the_calls_of_an_earlier_one(tmp_path, last):
    node(tmp_path)
    if last == "judged nothing":
        node(tmp_path, steps=range(10, 20), calls=0)
    elif last == "called no op":
        process(node(tmp_path, []), steps=range(10, 20))
    else:
        node(tmp_path, [])
    assert verdict(tmp_path) == "inconclusive"


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([(0, "a.py --size 2")], "diverged"),
        ([(0, "a.py --size 2"), (5, "a.py --size 2 --resume")], "diverged"),
        ([(0, "a.py --size 2"), (0, "a.py --size 1")], "equivalent"),
        ([(0, "python3 a.py --size 1")], "equivalent"),
        ([(5, "a.py --size 1 --resume")], "equivalent"),
    ],
)
def test_another_experiment_under_the_same_name_mends_no_mismatch(tmp_path, attempts, expected):
    node(tmp_path, events=[MISMATCH], command="a.py --size 1")
    for start, command in attempts:
        node(tmp_path, steps=range(start, 20), commit="b", command=command)
    check = report_of(opened(tmp_path)).checks[0]
    assert check.verdict == expected
    assert ("This was in attempt 1 " in "".join(check.evidence)) == (expected == "diverged")


def test_the_steps_that_another_experiment_replaced_can_still_be_seen(tmp_path):
    for steps, command in [(range(10), "a.py"), (range(4), "b.py")]:
        for rank in (0, 1):
            node(tmp_path, [rank], 2, steps, command=command)
    (note,) = report_of(opened(tmp_path)).checks[0].notes
    assert f"`opparity runs show {tmp_path.name}@1`" in note
    earlier = up_to_attempt(tmp_path, 1)
    assert (earlier.step_count, earlier.ranks, opened(tmp_path).step_count) == (10, [0, 1], 4)
