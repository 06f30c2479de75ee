import pytest

from opparity.errors import SetupError
from opparity.manifest.known import mark_known
from opparity.report.models import Check, Report
from opparity.spec.manifest import KnownSpec
from tests.support.manifests import OP, load

ID = "op/f/cpu/float32"
BENCHMARK = "benchmark/f/cpu/float32/0"
CHECKED_OP = OP + 'inputs.x = ["n"]\n'


def check(verdict, id=ID, summary="f's gradient is wrong on ordinary values."):
    return Check(id=id, kind=id.partition("/")[0], subject="f", verdict=verdict, summary=summary)


def report(checks, pattern="*/f/*", **entry):
    entry = {"match": "gradient"} | entry
    return Report.of(mark_known(checks, [KnownSpec(pattern, "An old bug.", **entry)]), {})


def test_a_known_fault_keeps_its_verdict_and_does_not_gate():
    found = report([check("diverged"), check("identical", "op/g/cpu/float32")])
    assert (found.verdict, found.passed, found.verdict.exit_code) == ("known", True, 0)
    assert found.summary == "1 known, 1 identical."
    published = found.to_json()["checks"]
    assert (published[0]["verdict"], published[0]["known"]) == ("diverged", "An old bug.")
    assert "known" not in published[1]


@pytest.mark.parametrize("verdict", ["failed", "diverged", "slower", "error", "inconclusive"])
def test_any_other_check_still_gates(verdict):
    found = report([check("diverged"), check(verdict, "op/g/cpu/float32")])
    assert (found.verdict, found.passed) == (verdict, False)


def test_a_report_of_known_faults_alone_says_that_nothing_passed():
    found = report([check("diverged"), check("skipped", "build/ops/gpu")])
    assert (found.verdict, found.passed) == ("known", True)
    assert found.summary.startswith("No check passed")


@pytest.mark.parametrize(
    ("found", "entry"),
    [
        (check("failed"), {}),
        (check("error"), {}),
        (check("inconclusive"), {}),
        (check("diverged"), {"match": "an empty tensor"}),
        (check("diverged"), {"verdict": "failed", "match": "gradient"}),
        (check("failed", summary="f hung."), {"verdict": "failed", "match": "raised"}),
        (check("diverged", BENCHMARK), {}),
    ],
)
def test_an_entry_hides_no_other_fault_than_it_names(found, entry):
    result = report([found], **entry)
    assert (result.verdict, result.passed) == (found.verdict, False)
    assert result.checks[0].notes[0].startswith("This is not the fault that [[known]] names")


@pytest.mark.parametrize(
    ("found", "entry"),
    [
        (check("diverged"), {"match": "gradient is wrong"}),
        (check("failed", summary="f hung."), {"verdict": "failed", "match": "hung"}),
        (check("diverged"), {"match": "f\u2019s\xa0gradient\n  is wrong"}),
        (check("slower", BENCHMARK), {"match": None}),
    ],
)
def test_an_entry_excuses_the_fault_that_it_names(found, entry):
    assert report([found], **entry).passed


def test_an_entry_without_match_excuses_no_divergence_and_says_what_to_add():
    checks = [check("diverged"), check("equivalent", "op/f/cpu/float64")]
    found = report(checks, match=None)
    assert (found.verdict, found.passed) == ("diverged", False)
    assert 'add `match = "f\'s gradient is wrong"` to it' in found.checks[0].notes[0]
    assert found.checks[1].fixed is None


def test_nothing_excuses_a_broken_build():
    checks = [check("failed", "build/ops/cpu", "It failed."), check("failed", ID, "It failed.")]
    found = report(checks, "*", verdict="failed", match="failed")
    assert not found.passed
    assert [each.known for each in found.checks] == [None, None]


def test_a_fault_that_is_gone_is_flagged():
    found = report([check("equivalent")])
    assert (found.verdict, found.checks[0].fixed) == ("equivalent", "An old bug.")
    assert "Update [[known]]" in found.summary


def test_an_entry_that_one_check_still_needs_is_not_called_fixed():
    found = report([check("diverged"), check("equivalent", "op/f/cpu/float64")], "op/f/*")
    assert [(each.known, each.fixed) for each in found.checks] == [
        ("An old bug.", None),
        (None, None),
    ]


@pytest.mark.parametrize("found", [check("skipped"), check("measured", BENCHMARK)])
def test_a_check_that_could_not_show_the_fault_is_not_called_fixed(found):
    assert report([found]).checks == [found]


def test_an_entry_may_name_a_check_of_another_device(tmp_path):
    manifest = load(tmp_path, CHECKED_OP + '[[known]]\ncheck = "op/f/gpu/*"\nreason = "Races."')
    assert manifest.known == [KnownSpec("op/f/gpu/*", "Races.")]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('check = "op/*"', "reason: this key is required."),
        ('check = "op/*"\nreason = " "', "reason: say why"),
        ('check = "op/*"\nreson = "r"', "reson: unknown key. Did you mean `reason`?"),
        ('check = "op/f"\nreason = "r"', 'check: "op/f" matches no check. Did you mean `op/f/*`?'),
        ('check = "f"\nreason = "r"', 'check: "f" matches no check. Did you mean `*/f/*`?'),
        ('check = "op/f/cpu/float64"\nreason = "r"', f"Did you mean `{ID}`?"),
        ('check = "build/*"\nreason = "r"', "check: a broken build cannot be known"),
        ('check = "op/*"\nreason = "r"\nverdict = "error"', 'verdict: expected "diverged", '),
        ('check = "op/*"\nreason = "r"\nverdict = "failed"', "match: a check can fail in many"),
        ('check = "op/*"\nreason = "r"\nverdict = "failed"\nmatch = ""', "match: expected some"),
        ('check = "op/*"\nreason = "r"\nverdict = "slower"', "verdict: only a benchmark can be"),
    ],
)
def test_a_mistaken_entry_is_refused(tmp_path, entry, message):
    with pytest.raises(SetupError, match=r"opparity\.toml: known\[0\]\.") as error:
        load(tmp_path, f"{CHECKED_OP}[[known]]\n{entry}")
    assert message in str(error.value)


def test_single_brackets_are_explained(tmp_path):
    with pytest.raises(SetupError, match="with two brackets"):
        load(tmp_path, CHECKED_OP + '[known]\ncheck = "op/*"\nreason = "r"')
