"""The bundled CUDA kernels in the eager modes. One run of the engine serves the whole module."""

import pytest

from opparity.devices.nvidia import find_gpus
from opparity.options import RunOptions
from opparity.run import run_checks
from opparity.system.installation import own_installation
from tests.support.eager_projects import BUNDLED_OPS, BUNDLED_WORKLOADS, bundled_project
from tests.support.projects import by_id

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

PASSED = ("identical", "equivalent")
DTYPES = ["float32", "float64", "float16"]
ON_ONE_GPU = ["dygraph", "to_static", "inference"]
MODES = [*ON_ONE_GPU, "fleet", "fleet_sharding", "auto_parallel"]
WORKLOADS = {name: each | {"modes": MODES} for name, each in BUNDLED_WORKLOADS.items()}
AGAINST_THE_REFERENCES = {"reference": {"ops": "reference"}}
OPTIONS = {
    "float16": {"dtype": "float16"},
    "amp": {"amp": "float16"},
    "traced_amp": {"amp": "float16", "mode": "to_static"},
    "stream": {"stream": True},
    "one_rank": {"mode": "fleet", "ranks": 1, "accumulate": 2, "recompute": True},
}
COMPARISONS = {
    **{
        f"{workload}-{name}": {"workload": workload} | option | AGAINST_THE_REFERENCES
        for workload in ["mixed", "mixed_and_steep"]
        for name, option in OPTIONS.items()
    },
    "streams": {"workload": "mixed", "candidate": {"stream": True}, "exact": True},
    "devices": {"workload": "mixed", "reference": {"device": "cpu"}},
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, cache_dir):
    if own_installation().cuda_version is None:
        pytest.skip("needs paddlepaddle-gpu, and this Paddle is for the CPU")
    root = bundled_project(tmp_path_factory.mktemp("gpu"), WORKLOADS, COMPARISONS, DTYPES)
    return run_checks(root, RunOptions(cache_dir=cache_dir, device="gpu"))


@pytest.fixture
def check(outcome):
    def find(check_id, *verdicts):
        assert check_id in by_id(outcome), outcome.report.summary
        found = by_id(outcome)[check_id]
        assert found.verdict in verdicts, found
        return found

    return find


@pytest.fixture(params=MODES)
def mode(request):
    if request.param not in ON_ONE_GPU and len(find_gpus()) < 2:
        pytest.skip("needs two GPUs")
    return request.param


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", BUNDLED_OPS)
def test_each_kernel_agrees_with_its_reference(check, op, dtype):
    check(f"op/{op}/gpu/{dtype}", *PASSED)


@pytest.mark.parametrize("workload", ["on_custom_relu", "mixed"])
def test_correct_kernels_are_trained_saved_and_evaluated(check, workload, mode):
    assert check(f"training/{workload}/{mode}/gpu/float32", *PASSED).evaluated


def test_a_wrong_gradient_is_placed(check, mode):
    where = check(f"training/mixed_and_steep/{mode}/gpu/float32", "diverged").first_divergence
    assert (where.step, where.phase, where.op) == (0, "backward", "steep_norm")


@pytest.mark.parametrize("option", OPTIONS)
def test_each_option_passes_correct_kernels_and_finds_a_wrong_gradient(check, option):
    check(f"compare/mixed-{option}", *PASSED)
    where = check(f"compare/mixed_and_steep-{option}", "diverged").first_divergence
    assert (where.phase, where.op) == ("backward", "steep_norm")


def test_another_stream_gives_the_same_bits(check):
    check("compare/streams", "identical")


def test_the_gpu_trains_like_the_cpu(check):
    check("compare/devices", *PASSED)


def test_ranks_that_lack_a_gpu_each_are_skipped(check):
    if len(find_gpus()) > 1:
        pytest.skip("needs a machine with one GPU")
    found = check("training/mixed/fleet/gpu/float32", "skipped")
    assert "a GPU for each of 2 ranks" in found.summary
