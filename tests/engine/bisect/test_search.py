"""The search alone, on histories whose answer is known."""

import math
import random

import pytest

from opparity.bisect.search import MOST_UNTESTED, Search


def ancestors(history, commit):
    found = {commit}
    for each in reversed(history):
        if each in found:
            found.update(history[each])
    return found


def search(history, good, bad, faulty, broken=(), stored=()):
    """`history` lists parents before their children. Gives the answer and the commits judged."""
    inside, asked = ancestors(history, bad) - ancestors(history, good), []

    def judge(commit):
        asked.append(commit)
        return "untested" if commit in broken else "bad" if commit in faulty else "good"

    parents = {commit: history[commit] for commit in reversed(history) if commit in inside}
    found = Search(parents, judge, stored).run(good, bad)
    assert len(asked) == len({*asked} - {good, bad})
    return found, asked


def line(length):
    return {str(n): [str(n - 1)] * bool(n) for n in range(length)}


def span(start, stop):
    return {str(n) for n in range(start, stop)}


@pytest.mark.parametrize("length", [2, 3, 10, 129])
def test_a_line_takes_no_more_runs_than_halving(length):
    for first in range(1, length):
        found, asked = search(line(length), "0", str(length - 1), span(first, length))
        assert found.suspects == [str(first)]
        assert len(asked) <= math.ceil(math.log2(length - 1))


def test_a_long_broken_stretch_is_stepped_over_and_not_walked():
    found, asked = search(line(201), "0", "200", span(170, 201), broken=span(60, 150))
    assert found.suspects == ["170"]
    assert len(asked) <= 12


def test_broken_commits_next_to_the_fault_make_a_range():
    found, _ = search(line(20), "0", "19", span(9, 20), broken={"3", "8", "9", "10", "15"})
    assert found.suspects == ["11", "10", "9", "8"]


def test_it_gives_up_on_a_history_that_never_builds():
    found, asked = search(line(500), "0", "499", {"499"}, broken=span(1, 499))
    assert (len(found.suspects), len(asked)) == (499, MOST_UNTESTED)


def test_stored_results_are_used_first():
    found, asked = search(line(100), "0", "99", span(7, 100), stored={"6", "7", "80"})
    assert found.suspects == ["7"]
    assert {*asked} <= {"6", "7", "80"}


MERGED = {
    "old": [],
    "fix": ["old"],
    "good": ["fix"],
    "a": ["good"],
    "side1": ["old"],
    "side2": ["side1"],
    "merge": ["a", "side2"],
    "bad": ["merge"],
}


@pytest.mark.parametrize(
    ("faulty", "suspects", "carried_from"),
    [
        ({"side2", "merge", "bad"}, ["side2"], None),
        ({"merge", "bad"}, ["merge"], None),
        # The branch has a fault that was mended long ago, and is not the one that is sought.
        ({"old", "side1", "side2", "bad"}, ["bad"], None),
        ({"old", "side1", "side2", "merge", "bad"}, ["merge"], "old"),
    ],
)
def test_merges(faulty, suspects, carried_from):
    found, _ = search(MERGED, "good", "bad", faulty)
    assert (found.suspects, found.carried_from) == (suspects, carried_from)


def test_a_parent_that_cannot_be_tested_is_named():
    found, _ = search(MERGED, "good", "bad", {"side1", "side2", "merge", "bad"}, broken={"old"})
    assert (found.suspects, found.presumed) == (["side1"], ["old"])


def test_random_histories_with_merges_and_broken_commits():
    single = 0
    for seed in range(400):
        rng, history = random.Random(seed), {"0": []}
        for n in range(1, 40):
            recent = list(history)[-6:]
            history[str(n)] = rng.sample(recent, min(len(recent), rng.choice([1, 1, 2, 2, 3])))
        good = rng.choice(sorted(ancestors(history, "39") - {"39"}))
        first = rng.choice(sorted(ancestors(history, "39") - ancestors(history, good)))
        faulty = {commit for commit in history if first in ancestors(history, commit)}
        broken = {*rng.sample(list(history), rng.choice([0, 8]))} - {good, "39"}
        found, _ = search(history, good, "39", faulty, broken)
        assert first in found.suspects, seed
        assert {*found.suspects[1:]} <= broken, seed
        single += found.suspects == [first]
    assert 200 < single < 400
