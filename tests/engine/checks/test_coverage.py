"""Op checks reach, catch and list the paths that no generated case takes."""

import shutil

import pytest

from opparity.options import RunOptions
from opparity.report.models import Verdict
from opparity.run import replay_case, run_checks
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.projects import by_id, toml

pytestmark = pytest.mark.slow

LAB = SAMPLE_PROJECTS / "coverage_lab"
SQUARE = {"reference": "refs:square", "inputs": {"x": ["n", "d"]}, "no_grad": ["x"]}
PLUS = {"attrs": {"sign": "plus"}}
CPU_OPS = {
    **{
        name: {} for name in ("wide_tiles", "one_width", "usual_width", "narrow_window", "crashing")
    },
    "right": {"dtypes": ["float32", "float64"]},
    "other_sign": PLUS | {"reference": "refs:signed"},
    "ignored_sign": PLUS,
}
CUDA_OPS = {name: {} for name in ("cuda_right", "cuda_in_kernel", "cuda_selected", "cuda_on_host")}


class Checked:
    def __init__(self, root, cache, source, ops, device):
        shutil.copytree(LAB, root, dirs_exist_ok=True)
        lines = [
            f"ops.{name} = {toml(SQUARE | {'static': False} | op)}" for name, op in ops.items()
        ]
        (root / "opparity.toml").write_text("\n".join([f'build.sources = ["{source}"]', *lines]))
        self._root, self._source = root, (LAB / source).read_text().splitlines()
        self._options = RunOptions(cache_dir=cache, device=device, artifact_dir=root / "out")
        self._outcome = run_checks(root, self._options)

    def check(self, op, dtype="float32"):
        return by_id(self._outcome)[f"op/{op}/{self._options.device}/{dtype}"]

    def replay(self, op):
        case = self._outcome.artifacts[self.check(op).replay]
        return replay_case(self._root, case, self._options).verdict

    def line(self, text):
        return next(number for number, line in enumerate(self._source, 1) if text in line)


@pytest.fixture(scope="module")
def cpu(tmp_path_factory, cache_dir):
    return Checked(tmp_path_factory.mktemp("cpu"), cache_dir, "paths.cc", CPU_OPS, "cpu")


@pytest.fixture(scope="module")
def cuda(tmp_path_factory, cache_dir):
    return Checked(tmp_path_factory.mktemp("cuda"), cache_dir, "paths.cu", CUDA_OPS, "cuda-sim")


@pytest.mark.parametrize(
    ("op", "verdict", "case"),
    [
        ("wide_tiles", Verdict.DIVERGED, "a steered case (x [64, 256])"),
        ("one_width", Verdict.DIVERGED, "a steered case with values of size 100"),
        ("usual_width", Verdict.DIVERGED, "a steered case with values of size 100"),
        ("narrow_window", Verdict.DIVERGED, "a steered case, values near 3.3e+08 in x"),
        ("other_sign", Verdict.DIVERGED, "a steered case, sign = minus"),
        ("crashing", Verdict.FAILED, "a steered case"),
    ],
)
def test_a_fault_on_a_hidden_path_is_caught(cpu, op, verdict, case):
    check = cpu.check(op)
    assert check.verdict is verdict
    assert case in check.summary


@pytest.mark.parametrize("op", ["wide_tiles", "crashing"])
def test_a_steered_case_replays(cpu, op):
    assert cpu.replay(op) is cpu.check(op).verdict


def test_a_mismatch_names_the_line_that_its_case_was_first_to_run(cpu):
    line = cpu.line("r.d / 4 * 4")
    assert f"No earlier case ran paths.cc:{line}" in cpu.check("wide_tiles").evidence[-1]
    assert "`sweep.sign`" in cpu.check("other_sign").evidence[-1]


def test_an_attribute_that_the_reference_ignores_is_not_varied(cpu):
    check = cpu.check("ignored_sign")
    assert check.verdict.passed
    assert [each.first for each in check.coverage.never_ran] == [cpu.line("= -r.y[i]")]


def test_only_the_ops_own_unreached_lines_are_listed(cpu):
    for dtype in ("float32", "float64"):
        check = cpu.check("right", dtype)
        assert check.verdict.passed
        (listed,) = check.coverage.never_ran
        first = cpu.line("<b>never</b>")
        assert (listed.file, listed.first, listed.last) == ("paths.cc", first, first + 2)
        assert listed.source_text[0] == "const int64_t half = x.numel() / 2;  // <b>never</b>"
        assert check.coverage.lines - check.coverage.lines_run == 3


def test_steered_cases_are_no_term_that_a_later_commit_must_keep(cpu):
    check = cpu.check("right")
    assert (steered := check.coverage.steered_cases) > 0
    assert f"on {check.terms['compared'] + steered} cases" in check.summary


@pytest.mark.long
@pytest.mark.parametrize("op", ["cuda_in_kernel", "cuda_selected", "cuda_on_host"])
def test_a_fault_on_a_hidden_path_of_cuda_code_is_caught(cuda, op):
    check = cuda.check(op)
    assert check.verdict.exit_code == 1
    assert "a steered case" in check.summary
    assert cuda.replay(op) is check.verdict


@pytest.mark.long
def test_a_kernel_that_was_never_launched_is_listed(cuda):
    check = cuda.check("cuda_right")
    assert check.verdict.passed
    listed = {n for each in check.coverage.never_ran for n in range(each.first, each.last + 1)}
    kernel = cuda.line("void square_huge")
    assert {kernel + 1, kernel + 2} <= listed <= {*range(kernel, kernel + 5), cuda.line("huge<<<")}
