import math

import pytest

from opparity.records import layout
from opparity.records.comparison import BitDifference, compare_runs
from tests.support.records import launch, opened, process


def run(folder, ranks=1, steps=range(20), **options):
    node = launch(folder)
    for rank in range(ranks):
        process(node, rank, ranks, steps, **options)
    return opened(folder)


def test_equal_bits_are_identical_even_where_the_loss_is_nan(tmp_path):
    first, second = (run(tmp_path / name, 2, loss=lambda _: math.nan) for name in "ab")
    found = compare_runs(first, second)
    assert (found.verdict, found.summary) == ("identical", "No bit differs in 20 steps on 2 ranks.")


def test_losses_one_rounding_apart_are_different(tmp_path):
    close = run(tmp_path / "b", loss=lambda step: math.nextafter(step, 99) if step > 6 else step)
    found = compare_runs(run(tmp_path / "a"), close)
    assert (found.verdict, found.first_difference) == ("different", BitDifference(7, 0, "loss", 0))


def test_the_rank_whose_forward_pass_differs_is_named_before_those_it_spread_to(tmp_path):
    first = run(tmp_path / "a", 2, tensors=lambda _: {"output": 1, "gradient": 1})
    node = launch(tmp_path / "b")
    process(node, 0, 2, range(20), tensors=lambda s: {"output": 1, "gradient": 1 + (s > 8)})
    process(node, 1, 2, range(20), tensors=lambda s: {"output": 1 + (s > 8), "gradient": 1})
    found = compare_runs(first, opened(tmp_path / "b"))
    assert found.summary == "The bits first differ at step 9 (rank 1), in the output."


def test_steps_without_fingerprints_before_a_difference_are_told(tmp_path):
    sparse = run(tmp_path / "b", tensors=lambda s: {} if s % 4 else {"x": s + (s > 5)})
    assert compare_runs(run(tmp_path / "a"), sparse).first_difference == BitDifference(8, 0, "x", 3)


def test_missing_steps_or_ranks_are_never_identical(tmp_path):
    whole = run(tmp_path / "a", 2)
    assert compare_runs(whole, run(tmp_path / "b", 2, range(10))).verdict == "inconclusive"
    assert compare_runs(whole, run(tmp_path / "c", 2, range(0))).verdict == "inconclusive"
    process(launch(tmp_path / "d"), 0, 2, range(20))
    one_node = opened(tmp_path / "d")
    assert "1 of 2 ranks are missing" in compare_runs(one_node, one_node).summary


def test_only_what_differs_in_the_environments_is_listed(tmp_path):
    launch(tmp_path / "a", paddle="3.3.0", python="3.11")
    launch(tmp_path / "b", paddle="3.3.1", python="3.11", FLAGS_x="1")
    found = compare_runs(opened(tmp_path / "a"), opened(tmp_path / "b"))
    assert found.environment == {"FLAGS_x": (None, "1"), "paddle": ("3.3.0", "3.3.1")}


def test_runs_that_call_different_ops_are_compared_by_their_gradients(tmp_path):
    for name, activations in (("a", {"output of gelu": 1}), ("b", {})):
        writer = process(launch(tmp_path / name))
        for step in range(9):
            gradients = {"gradient of w": step + (name == "b" and step > 4)}
            fingerprint = layout.step_fingerprint(activations.values(), gradients.values())
            writer.add_step(step, 0.1, 1.0, 1.0, 0, fingerprint, activations | gradients)
        writer.close()
    found = compare_runs(opened(tmp_path / "a"), opened(tmp_path / "b"))
    assert found.first_difference == BitDifference(5, 0, "gradient of w", 0)


@pytest.mark.parametrize(("name", "verdict"), [("accuracy", "different"), ("ips", "identical")])
def test_an_evaluation_that_differs_after_the_same_training_is_told(tmp_path, name, verdict):
    for folder, value in (("a", 0.966), ("b", 0.46)):
        writer = process(launch(tmp_path / folder), steps=range(9))
        writer.add_scalars("metric", 8, {name: value, "loss": math.nan})
        writer.close()
    found = compare_runs(opened(tmp_path / "a"), opened(tmp_path / "b"))
    assert found.verdict == verdict
    assert ("accuracy ends at 0.966 in the first" in found.summary) == (name == "accuracy")


def test_steps_in_which_no_tensor_was_seen_are_not_called_identical(tmp_path):
    writer = process(launch(tmp_path))
    writer.add_step(0, 0.1, math.nan, math.nan, 0, layout.step_fingerprint([], []), {"loss": 1})
    writer.close()
    assert compare_runs(opened(tmp_path), opened(tmp_path)).verdict == "inconclusive"
