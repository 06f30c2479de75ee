"""What two commits' files alone show of loosened checks and edited references."""

import itertools

import pytest

from opparity.changes.manifests import manifest_changes
from opparity.changes.references import edited_references
from opparity.manifest.loader import load_manifest

BASE = """
pythonpath = ["src"]
[ops.gelu]
call = "op:gelu"
reference = "refs:gelu"
inputs = { x = ["...", "d"] }
dtypes = ["float32", "float64"]
bench = [{ x = [64, 64] }]

[ops.norm]
call = "op:norm"
reference = "pkg.norms:norm"

[workloads.mlp]
factory = "models:mlp"
modes = ["dygraph", "fleet"]
ranks = 4
steps = 50

[compare.graph]
workload = "mlp"
candidate = { mode = "static" }

[[known]]
check = "training/*/cpu/*"
match = "gradient"
reason = "Not yet"
"""
NORM = '[ops.norm]\ncall = "op:norm"\nreference = "pkg.norms:norm"\n'
INPUTS = 'inputs = { x = ["...", "d"] }'


@pytest.fixture
def tree(tmp_path):
    numbers = itertools.count()

    def tree(files):
        root = tmp_path / str(next(numbers))
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return root

    return tree


@pytest.fixture
def changes(tree):
    def changes(old, new, of_speed=False):
        assert old in BASE
        texts = (BASE, BASE.replace(old, new, 1))
        base, head = (load_manifest(tree({"opparity.toml": text})) for text in texts)
        return manifest_changes(base, head, of_speed)

    return changes


@pytest.mark.parametrize(
    ("old", "new", "sentence"),
    [
        (', "float64"]', "]", "op/gelu/cpu/float64 is no longer checked."),
        (INPUTS, f'{INPUTS}\ndevices = ["cpu"]', "op/gelu/gpu/float32 is no longer checked."),
        (INPUTS, "", "op/gelu/cpu/float32 is no longer checked."),
        (INPUTS, f"{INPUTS}\nviews = false", "ops.gelu.views went from true to false."),
        (
            INPUTS,
            f"{INPUTS}\nunused_outputs = false",
            "ops.gelu.unused_outputs went from true to false.",
        ),
        (INPUTS, f"{INPUTS}\ndynamic_sizes = []", "ops.gelu.dynamic_sizes went from unset to []."),
        (INPUTS, 'cases = "refs:easy"', 'ops.gelu.cases went from unset to "refs:easy".'),
        (
            '["...", "d"]',
            '["n", "d"]',
            'ops.gelu.inputs.x.shape went from ["...", "d"] to ["n", "d"].',
        ),
        (NORM, "", "ops.norm is no longer checked in training."),
        (NORM, f"{NORM}rtol = 1.0\natol = 1.0\n", "ops.norm.atol went from unset to 1.0."),
        ('"dygraph", "fleet"', '"fleet"', "training/mlp/dygraph/cpu/float32 is no longer checked."),
        (
            "ranks = 4",
            "ranks = 2",
            "training/mlp/fleet/cpu/float32: It covers 2 ranks, down from 4.",
        ),
        ("steps = 50", "steps = 5", "compare/graph: It covers 5 steps, down from 50."),
        ('mode = "static"', "threads = 2", "compare/graph compares something other than before."),
        (
            'workload = "mlp"',
            'workload = "mlp"\ndevices = ["gpu"]',
            "compare/graph is no longer checked on the CPU.",
        ),
        (
            'match = "gradient"',
            "",
            "A new or wider [[known]] entry excuses training/*/cpu/*: Not yet",
        ),
        (
            "training/*/cpu/*",
            "training/*",
            "A new or wider [[known]] entry excuses training/*: Not yet",
        ),
    ],
)
def test_a_loosening(changes, old, new, sentence):
    assert sentence in changes(old, new).loosened


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("steps = 50", "steps = 500"),
        (INPUTS, f"{INPUTS}\nexact = true"),
        ('"dygraph", "fleet"', '"fleet", "static", "dygraph"'),
        (NORM, NORM + NORM.replace("ops.norm", "ops.new") + "rtol = 1.0\natol = 1.0\n"),
        ("Not yet", "Reworded"),
        ('"gradient"', '"gradient of x"'),
        (BASE[BASE.index("[[known]]") :], ""),
        ("[64, 64]", "[32, 32]"),
    ],
)
def test_no_loosening(changes, old, new):
    assert changes(old, new).loosened == []


def test_benchmarks_have_their_own(changes):
    assert "benchmark/gelu/cpu/float32/x=64x64 is no longer checked." in (
        changes("[64, 64]", "[1, 1]", of_speed=True).loosened
    )
    assert changes(INPUTS, f"{INPUTS}\nleast_effect = 0.9", of_speed=True).loosened == [
        "ops.gelu.least_effect went from 0.05 to 0.9."
    ]
    assert changes("steps = 50", "steps = 5", of_speed=True).loosened == []


def test_another_reference_is_shown(changes):
    found = changes("refs:gelu", "refs:mine")
    assert found.other == ['ops.gelu.reference went from "refs:gelu" to "refs:mine".']


def test_edits_are_followed_through_imports_and_shadows(tree, tmp_path):
    files = {
        "opparity.toml": BASE,
        "op.py": "",
        "refs.py": "import numpy as np, constants\n",
        "constants.py": "",
        "models.py": "",
        "src/pkg/norms.py": "def norm():\n  from . import (\n    a,  # b\n    sums as s)\n",
        "src/pkg/sums.py": "from ..refs import gelu",
    }
    base = tree(files)

    def edited(changed, head=None):
        return edited_references(load_manifest(base), (base, head or tree(files | changed)))

    assert edited({"op.py": "1", "src/pkg/b.py": "1"}) == []
    assert edited({"models.py": "1"}) == ["models.py was edited. It holds the workload mlp."]
    assert edited({"refs/__init__.py": ""}) == [
        "refs/__init__.py was edited. It holds the reference of gelu."
    ]
    assert edited({"constants.py": "1", "src/pkg/sums.py": ""}) == [
        "constants.py was edited. It is imported by refs.py, which holds the reference of gelu.",
        "src/pkg/sums.py was edited. It is imported by src/pkg/norms.py, which holds the "
        "reference of norm.",
    ]

    # A link out of the tree is not read, so it cannot be used to guess a worker's files.
    (tmp_path / "outside.py").write_text("")
    (head := tree(files)).joinpath("models.py").unlink()
    (head / "models.py").symlink_to(tmp_path / "outside.py")
    assert len(edited({}, head)) == 1


@pytest.mark.parametrize(
    ("old", "new", "is_looser"),
    [
        ("{ limit = 0.1 }", "{ limit = 0.2 }", True),
        ("{ limit = 0.1 }", "{}", True),
        ("{ limit = 0 }", '{ limit = 0, better = "lower" }', True),
        ("{ limit = 0.1 }", "{ limit = 0 }", False),
        ("{}", '{ limit = 0.5, better = "higher" }', False),
    ],
)
@pytest.mark.parametrize("other", ["", "metrics.loss.limit = 1"])
def test_a_limit_across_commits_may_only_be_added_or_narrowed(tree, other, old, new, is_looser):
    texts = (
        BASE.replace("steps = 50", f"metrics.accuracy = {each}\n{other}") for each in (old, new)
    )
    base, head = (load_manifest(tree({"opparity.toml": text})) for text in texts)
    assert bool(manifest_changes(base, head, False).loosened) is is_looser
