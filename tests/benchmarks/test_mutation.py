"""The mutator, the sample that it gives, and how the benchmark scores a verdict."""

import pytest

from benchmarks.mutation import score
from benchmarks.mutation.families import CPU, CUDA, FAMILIES
from benchmarks.mutation.layout import lay_out
from benchmarks.mutation.mutator import KINDS, Mutant, mutants, mutated
from benchmarks.mutation.score import Outcome
from opparity.manifest.loader import load_manifest
from opparity.report.models import Check, Verdict

SOURCE = """\
// a < b, in a comment
constexpr int kTile = 8;

inline float twice(float value) {
  return 2.0f * value;
}

__global__ void forward(const float* x, float* y,
                        int rows, int width) {
  float sum = 0.0f;
  for (int i = 0; i < width; i += kTile) {
    sum += twice(x[i]);
  }
  __syncthreads();
  atomicAdd(&y[rows - 1], sum);
  __syncthreads();
}

void backward(float* dx) {
  dx[0] = 0;
}
"""
MUTANTS = mutants("toy", SOURCE)


def _mutant(after):
    return next(mutant for mutant in MUTANTS if mutant.after == after)


@pytest.mark.parametrize(
    ("kind", "line", "after"),
    [
        ("bounds", 11, "for (int i = 0; i <= width; i += kTile) {"),
        ("bounds", 15, "atomicAdd(&y[rows], sum);"),
        ("operators", 12, "sum -= twice(x[i]);"),
        ("operands", 11, "for (int i = 0; i < rows; i += kTile) {"),
        ("operands", 12, "sum += twice(x[width]);"),
        ("constants", 2, "constexpr int kTile = 9;"),
        ("constants", 5, "return 2.001f * value;"),
        ("initialisation", 10, "float sum = 1.0f;"),
        ("barriers", 14, "__syncwarp();"),
        ("barriers", 15, "y[rows - 1] += sum;"),
    ],
)
def test_each_kind_of_change_is_made(kind, line, after):
    mutant = _mutant(after)
    assert (mutant.kind, mutant.line) == (kind, line)


def test_comments_signatures_and_loop_steps_are_left_alone():
    assert {m.line for m in MUTANTS} == {2, 5, 10, 11, 12, 14, 15, 16, 20}
    assert all(m.after.endswith("; i += kTile) {") for m in MUTANTS if m.line == 11)


def test_an_operand_is_replaced_only_by_one_of_its_type_that_is_in_scope():
    assert {m.after for m in MUTANTS if (m.line, m.kind) == (15, "operands")} == {
        "atomicAdd(&x[rows - 1], sum);",
        "atomicAdd(&y[width - 1], sum);",
    }


def test_equal_lines_give_mutants_of_different_names():
    assert len({m.name for m in MUTANTS if m.after == "__syncwarp();"}) == 2


def test_names_survive_an_edit_elsewhere():
    edited = "\n\n" + SOURCE.replace("  float sum", "  int spare = rows + 1;\n  float sum")
    later = {m.name: (m.before, m.after) for m in mutants("toy", edited)}
    assert all(later[m.name] == (m.before, m.after) for m in MUTANTS)


def test_a_mutant_holds_its_callers_at_their_own_lines_and_nothing_else():
    expected = SOURCE.replace("2.0f", "2.001f").split("\n")
    expected[:2], expected[18:21] = [""] * 2, [""] * 3
    assert mutated(SOURCE, _mutant("return 2.001f * value;")).split("\n") == expected


@pytest.mark.parametrize(("target", "least"), [(CPU, 380), (CUDA, 120)])
def test_the_sample_has_enough_mutants_of_every_kind(target, least):
    sample = [m for family in FAMILIES if family.target is target for m in family.sample(0)]
    assert len(sample) >= least
    assert {mutant.kind for mutant in sample} == set(KINDS)


def test_every_explanation_is_of_a_mutant_that_exists():
    names = {m.name for family in FAMILIES for m in mutants(family.name, family.source)}
    assert set().union(*score.explanations().values()) <= names


@pytest.mark.slow
def test_a_mutant_that_does_not_compile_leaves_the_others_in_the_manifest(tmp_path):
    family = next(family for family in FAMILIES if family.name == "reflect_pad")
    by_text = {m.after: m for m in mutants(family.name, family.source)}
    good, bad = by_text["out[i] = in[left + i];"], by_text["in[i] = in[left - i];"]
    assert lay_out(tmp_path / "project", family, [bad, good]) == {bad.name}
    assert set(load_manifest(tmp_path / "project").ops) == {family.original, good.name}


def _judged(verdict, label=None, original=Verdict.EQUIVALENT):
    def check(verdict):
        return Check(id="op/toy", kind="op", subject="toy", verdict=verdict, summary="")

    reasons = {"equivalent": {}, "empty_launch": {}, "missed": {}, label: {"toy": "A reason."}}
    mutant = Mutant("toy", "toy", "bounds", "forward", 1, "a < b", "a <= b")
    return score.judge(mutant, check(verdict), [check(original)], reasons)


@pytest.mark.parametrize(
    ("verdict", "label", "outcome", "tally"),
    [
        (Verdict.DIVERGED, None, Outcome.CAUGHT, (1, 1)),
        (Verdict.FAILED, "missed", Outcome.CAUGHT, (1, 1)),
        (Verdict.INCONCLUSIVE, None, Outcome.UNDECIDED, (0, 1)),
        (Verdict.ERROR, None, Outcome.UNDECIDED, (0, 1)),
        (Verdict.SKIPPED, None, Outcome.UNDECIDED, (0, 1)),
        (Verdict.IDENTICAL, None, Outcome.UNEXPLAINED, (0, 1)),
        (Verdict.EQUIVALENT, "missed", Outcome.MISSED, (0, 1)),
        (Verdict.EQUIVALENT, "equivalent", Outcome.EQUIVALENT, (0, 0)),
        (Verdict.EQUIVALENT, "empty_launch", Outcome.EMPTY_LAUNCH, (0, 0)),
        (Verdict.DIVERGED, "equivalent", Outcome.DISPUTED, (0, 0)),
    ],
)
def test_a_verdict_is_scored(verdict, label, outcome, tally):
    judged = _judged(verdict, label)
    assert (judged.outcome, score.tally([judged])) == (outcome, tally)


def test_an_alarm_does_not_count_if_the_unmutated_kernel_gets_one_too():
    assert _judged(Verdict.DIVERGED, original=Verdict.DIVERGED).outcome is Outcome.UNDECIDED


def test_one_unexplained_survivor_fails_any_score_and_is_shown():
    caught, survivor = [_judged(Verdict.DIVERGED)] * 200, _judged(Verdict.EQUIVALENT)
    assert score.meets_target([*caught, _judged(Verdict.EQUIVALENT, "missed")])
    assert not score.meets_target([*caught, survivor])
    assert "  - a < b\n  + a <= b" in score.survivors([survivor])
