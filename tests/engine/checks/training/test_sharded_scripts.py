"""Training checks on a script that splits its model among ranks."""

import shutil

import numpy as np
import pytest

from opparity.options import RunOptions
from opparity.run import run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import toml

pytestmark = pytest.mark.slow

long = pytest.mark.long


@pytest.fixture
def run(tmp_path, cache_dir):
    def run(arguments, **keys):
        shutil.copytree(SAMPLE_PROJECTS / "sharding_lab", tmp_path, dirs_exist_ok=True)
        op, *options = arguments.split()
        spec = {"call": f"sharded_ops:{op}", "reference": "sharded_ops:reference"}
        workload = {"script": ["shards.py", op, *options], "modes": ["fleet"], "steps": 3} | keys
        manifest = f"ops.{op} = {toml(spec)}\nworkloads.w = {toml(workload)}"
        (tmp_path / "opparity.toml").write_text(manifest)
        return run_checks(tmp_path, RunOptions(cache_dir=cache_dir))

    return run


def check_of(outcome, verdict):
    (check,) = outcome.report.checks
    assert check.verdict == verdict, check
    return check


@pytest.mark.parametrize(
    ("arguments", "ranks"),
    [
        ("--mp=2", 2),
        ("--level=p_g_os", 2),
        pytest.param("--level=os_g", 2, marks=long),
        pytest.param("--pp=2 --dp=2", 4, marks=long),
    ],
)
def test_shards_may_differ(run, arguments, ranks):
    check_of(run(f"same {arguments}", ranks=ranks), "identical")


def test_a_pipeline_has_one_loss_though_one_stage_has_the_op_and_the_layer(run):
    outcome = run("same --pp=2 --blocks 0", layers=["0.up"])
    check_of(outcome, "identical")
    first, last = (curve.values for curve in outcome.curves if curve.name == "candidate")
    assert np.array_equal(first, last)
    assert (first > 1).all()


@long
@pytest.mark.parametrize("arguments", ["--mp=2", "--level=p_g_os"])
def test_rounding_is_equivalent(run, arguments):
    assert 0 < check_of(run(f"rounds {arguments}"), "equivalent").power < 1e-4


def test_a_wrong_gradient_on_one_rank_is_placed(run):
    where = check_of(run("steep --pp=2", steps=1), "diverged").first_divergence
    assert (where.step, where.rank, where.phase, where.layer) == (0, 1, "backward", "1")


@long
@pytest.mark.parametrize("arguments", ["--mp=2", "--pp=2"])
def test_damage_is_placed_where_it_begins_though_it_reaches_the_other_rank(run, arguments):
    where = check_of(run(f"spoils {arguments}"), "diverged").first_divergence
    assert (where.step, where.rank, where.tensor) == (0, 1, "gradient of 1.up.bias")


def test_replicas_must_begin_alike(run):
    summary = check_of(run("same --dp=2 --wrap=nothing", steps=1), "error").summary
    assert "ranks began with different weights. Train the model through" in summary


@long
def test_replicas_of_a_shard_must_stay_alike(run):
    check = check_of(run("same --mp=2 --dp=2 --wrap=model", ranks=4), "inconclusive")
    reasons = [line.partition(" hold")[0] for line in (check.summary, *check.evidence)]
    assert reasons == ["Ranks 0 and 2", "Ranks 1 and 3"]


@long
def test_a_layer_that_no_stage_has_is_an_error(run):
    check = check_of(run("same --pp=2", layers=["0.up", "7"], steps=1), "error")
    assert 'no stage of the pipeline has a layer "7"' in check.summary
