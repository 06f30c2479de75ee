import json

import pytest

from opparity.report.models import Check, Report, Verdict

ORDER = ["failed", "diverged", "slower", "error", "inconclusive", "within_limit", "equivalent"]
ORDER += ["identical", "faster", "unchanged", "measured"]
EXIT_CODES = {"failed": 1, "diverged": 1, "slower": 1, "error": 2, "inconclusive": 2}


def report(*verdicts, **details):
    checks = [
        Check(id=f"op/{n}", kind="op", subject="f", verdict=verdict, summary="", **details)
        for n, verdict in enumerate(verdicts)
    ]
    return Report.of(checks, {})


@pytest.mark.parametrize("place", range(len(ORDER)))
def test_a_report_takes_its_worst_verdict(place):
    found = report("skipped", *reversed(ORDER[place:]))
    assert found.verdict == ORDER[place]
    assert found.verdict.exit_code == EXIT_CODES.get(ORDER[place], 0)
    assert found.passed == (ORDER[place] not in EXIT_CODES)


@pytest.mark.parametrize("verdicts", [(), ("skipped", "skipped")])
def test_a_report_that_compared_nothing_is_an_error(verdicts):
    found = report(*verdicts)
    assert (found.verdict, found.passed) == (Verdict.ERROR, False)


def test_the_published_form_is_strict_json_and_reads_back():
    found = report("identical")
    published = json.loads(json.dumps(found.to_json(), allow_nan=False))
    assert {"schema": 1, "verdict": "identical", "passed": True}.items() <= published.items()
    assert Report.model_validate(published) == found
    with pytest.raises(ValueError, match="finite"):
        report("identical", error_ratio=float("nan"))
