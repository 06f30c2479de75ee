import pytest

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest

WORKLOAD = '[ops.f]\ncall = "a:f"\nreference = "b:f"\n[workloads.w]\n'
SCRIPT = WORKLOAD + 'script = ["train.py"]\n'
COMPARE = SCRIPT + '[compare.c]\nworkload = "w"\n'


def load(folder, text):
    (folder / "opparity.toml").write_text(text)
    return load_manifest(folder)


def test_a_script_is_read_with_its_arguments(tmp_path):
    text = WORKLOAD + 'script = ["-m", "pkg.train", "--lr", "0.1"]\nmodes = ["dygraph", "fleet"]\n'
    text += '[compare.c]\nworkload = "w"\nreference.commit = "base"'
    assert load(tmp_path, text).workloads["w"].script == ["-m", "pkg.train", "--lr", "0.1"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (WORKLOAD, "workloads.w: give it either a `factory`"),
        (SCRIPT + 'factory = "a:w"', "workloads.w: give it either a `factory`"),
        (WORKLOAD + "script = []", "script: expected what follows `python`"),
        (WORKLOAD + 'script = ["python", "train.py"]', "script: expected what follows `python`"),
        (WORKLOAD + 'script = ["train.py --lr 0.1"]', "one argument to an entry"),
        (WORKLOAD + 'script = ["-m"]', "script: expected what follows `python`"),
        (WORKLOAD + 'script = ["a.py", "\\u0000"]', "NUL"),
        (WORKLOAD + 'script = ["-m", "paddle.distributed.launch", "a.py"]', "leave the launcher"),
        (SCRIPT + 'modes = ["static"]', 'modes: a script runs in "dygraph" or "fleet"'),
        (SCRIPT + "batch_size = 8", "batch_size: a script decides this itself"),
        (COMPARE + 'candidate.mode = "fleet"', "cannot differ in `mode`"),
        (COMPARE + 'candidate.device = "gpu"', "cannot differ in `device`"),
        (COMPARE + 'candidate.factory = "a:w"', "candidate.factory: a comparison of a script"),
        (COMPARE + "candidate.threads = 2\nsteps = 0", "steps: a script's trained model is not"),
    ],
)
def test_what_a_script_cannot_do_is_refused(tmp_path, text, words):
    with pytest.raises(SetupError) as raised:
        load(tmp_path, text)
    assert words in str(raised.value)
