"""The CUDA zoo in the simulator. `make test` takes a kernel or two for each kind of verdict."""

import re

import pytest

from benchmarks.cuda_zoo import CORRECT, FAULTY, FOLDER, NAMES, is_judged_rightly, lay_out
from opparity.options import RunOptions
from opparity.run import replay_case, run_checks
from opparity_cli.local.settings import local_cache

QUICK = [
    *(
        "twice_round_trip",
        "twice_workspace",
        "twice_own_tensors",
        "sum_shuffles",
        "flip_no_barrier",
    ),
    *("twice_reads_before", "twice_forgets_the_place", "twice_host_reads_device"),
    *("twice_freed_tensor", "twice_by_ticket", "twice_rows_in_y"),
    *("twice_from_the_host", "twice_no_kernel", "twice_cublas"),
]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    return lay_out(tmp_path_factory.mktemp("cuda_zoo"))


def options(**more):
    # The cache of the engine's tests, which need the same simulator.
    return RunOptions(cache_dir=local_cache(), device="cuda-sim", **more)


def checks_of(zoo, names, **more):
    report = run_checks(zoo, options(only=[f"op/{name}/*" for name in names], **more)).report
    assert sorted(check.subject for check in report.checks) == sorted(names), report.summary
    return {check.subject: check for check in report.checks}


@pytest.fixture(scope="module")
def quick(zoo):
    return checks_of(zoo, QUICK, artifact_dir=zoo.parent / "cuda_zoo_cases")


def test_every_kernel_has_a_label():
    text = "".join(path.read_text() for path in FOLDER.glob("*.h"))
    found = re.findall(r"(?m)^(TWICE|FLIP|SUM)\((\w+)\)", text)
    assert sorted(f"{kind.lower()}_{name}" for kind, name in found) == sorted(NAMES)
    assert len(CORRECT) >= 15
    assert len(FAULTY) >= 40


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
def test_a_kernel_is_judged_rightly(quick, name):
    assert is_judged_rightly(quick[name]), quick[name]


@pytest.mark.slow
def test_a_fault_has_its_kernel_line_block_thread_and_tensor(quick):
    lines = (FOLDER / "elementwise.h").read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "in[i + shift]" in text)
    check = quick["twice_reads_before"]
    assert check.id == "op/twice_reads_before/cuda-sim/float32"
    assert f"the kernel doubling at elementwise.h:{line}," in check.summary
    assert "block (0, 0, 0), thread (0, 0, 0)" in check.evidence[0]
    assert "the float32 input X of shape [3, 101]" in check.evidence[0]


@pytest.mark.slow
def test_a_race_can_be_replayed(quick, zoo):
    case = zoo.parent / "cuda_zoo_cases" / quick["flip_no_barrier"].replay
    (check,) = replay_case(zoo, case, options()).checks
    assert is_judged_rightly(check), check


@pytest.mark.slow
@pytest.mark.long
def test_the_whole_zoo(zoo):
    assert [c for c in checks_of(zoo, NAMES).values() if not is_judged_rightly(c)] == []
