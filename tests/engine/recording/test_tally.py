import pytest

from opparity.protocol.results import Findings, Mismatch
from opparity.protocol.samples import Judgement, SampleName
from opparity.recording.tally import Tally
from opparity.records.events import Judged, Mismatched
from opparity.spec.manifest import KnownSpec
from tests.support.records import launch, opened


def tallied(run, judgements, known=()):
    events, told = launch(run), []
    tally = Tally(events, known, told.append)
    for step, judgement in enumerate(judgements):
        tally.add(SampleName(0, "rank0", 0, "gelu", step), judgement, run / "no case")
    tally.finish()
    events.close()
    return opened(run).launches[0], told


def wrong(tensor):
    mismatch = Mismatch(f"'s {tensor} is wrong", tensor, "forward", [])
    return Judgement(1, Findings(compared=1), [mismatch])


def test_a_long_run_writes_few_events_and_the_last_has_every_call(tmp_path):
    part, _ = tallied(tmp_path, (Judgement(n + 1, Findings(compared=1)) for n in range(5_000)))
    assert len(part.events(Judged)) < 100
    assert part.events(Judged)[-1].calls == 5_000


@pytest.mark.parametrize(
    ("first", "lasts"),
    [
        (Judgement(findings=Findings(inconclusive_reasons=["It is noisy."])), True),
        (Judgement(uncertain=["weight"]), True),
        (Judgement(uncertain=["x"]), False),
        (Judgement(unjudged="An input had NaN."), False),
    ],
)
def test_a_later_pass_clears_only_what_it_has_judged(tmp_path, first, lasts):
    part, _ = tallied(tmp_path, [first, Judgement(2, Findings(compared=1), gradients=["x"])])
    assert bool(part.events(Judged)[-1].unjudged) == lasts


def test_each_kind_of_mismatch_is_told_once_and_a_known_one_hides_no_other(tmp_path):
    known = [KnownSpec("record/gelu", "It is old.", match="output a is wrong")]
    part, told = tallied(tmp_path, map(wrong, ["output a", "output a", "output b"]), known)
    assert [(each.step, each.known) for each in told] == [(0, "It is old."), (2, None)]
    assert part.events(Mismatched) == told
