"""Small repositories with faults of kinds that were reported against real kernels.

Each folder of `cases` has the manifest that someone who did not know the fault would write. Its
expect.json gives each subject's right verdict, and why. All are model-written and model-labelled.
"""

import json
from pathlib import Path

import pytest

from benchmarks.judging import check
from benchmarks.scores import Answer, answer_of

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("cases")
RIGHT_ANSWERS = {
    "passes": {Answer.PASS},
    "caught": {Answer.ALARM},
    "no pass": {Answer.ALARM, Answer.UNDECIDED},
}


def as_parameter(folder):
    compiles = (folder / "ops.cc").exists()
    return pytest.param(folder, id=folder.name, marks=[pytest.mark.long] if compiles else [])


@pytest.mark.parametrize("folder", [as_parameter(f) for f in sorted(CASES.iterdir())])
def test_each_subject_gets_its_right_verdict(folder, cache_dir):
    expected = json.loads((folder / "expect.json").read_text())
    why = expected.pop("why")
    checks = check(["*"], 0, cache_dir, folder)
    for subject, verdict in expected.items():
        own = [c for c in checks if c.id.split("/")[1] == subject]
        assert own, subject
        assert answer_of(own) in RIGHT_ANSWERS[verdict], (why, own)
