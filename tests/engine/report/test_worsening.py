import itertools

import numpy as np
import pytest

from opparity.report.metrics import direction_of
from opparity.report.series import readings_of
from opparity.report.worsening import worsened
from tests.support.paths import KERNELS


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("lower", "final_loss val/loss trainLoss top1_error eval_ppl WER rmse"),
        ("higher", "accuracy val/acc@1 acc1 Top5 mAP mIoU f1 valAcc rougeL reward BLEU4"),
        (None, "lr loss_scale grad_norm step_time accumulated tokens glossary heatmap laptop"),
        (None, "Train/batch_cost Train/reader_cost"),
        ("lower", "avg_cost"),
        ("higher", "EVAL/hmean Evaluate/Kappa"),
    ],
)
def test_a_name_says_which_way_is_better(better, names):
    assert {name: direction_of(name) for name in names.split()} == dict.fromkeys(
        names.split(), better
    )


def trainings(rate, steps, copies=12, wrong_labels=0.0):
    """Trains a ReLU network on real digits, from weights that differ by one rounding."""
    table = np.loadtxt(KERNELS / "data/digits.csv.gz", delimiter=",", dtype="f4")
    images, labels, rng = table[:, :64] / 16, table[:, 64].astype(int), np.random.default_rng(0)
    taught = np.where(np.random.default_rng(1).random(len(labels)) < wrong_labels, 0, labels)
    weights = [rng.normal(0, 0.18, shape).astype("f4") for shape in [(64, 32), (32, 10)]]
    nudges = [rng.integers(-1, 2, (copies, *w.shape)).astype("f4") * 2**-23 for w in weights]
    weights = [w * (1 + nudge) for w, nudge in zip(weights, nudges, strict=True)]
    means, squares, losses = [0, 0], [0, 0], []
    for step in range(1, steps + 1):
        batch = (np.arange(32) + 32 * step) % len(images)
        hidden = np.maximum(images[batch] @ weights[0], 0)
        scores = hidden @ weights[1]
        scores -= scores.max(-1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(-1, keepdims=True))
        losses.append(-scores[:, range(32), taught[batch]].mean(1))
        back = (np.exp(scores) - np.eye(10, dtype="f4")[taught[batch]]) / 32
        through = back @ weights[1].swapaxes(1, 2) * (hidden > 0)
        for at, gradient in enumerate([images[batch].T @ through, hidden.swapaxes(1, 2) @ back]):
            means[at] = 0.9 * means[at] + 0.1 * gradient
            squares[at] = 0.999 * squares[at] + 0.001 * gradient**2
            size = np.sqrt(squares[at] / (1 - 0.999**step)) + 1e-8
            weights[at] = weights[at] - rate * means[at] / (1 - 0.9**step) / size
    right = ((np.maximum(images @ weights[0], 0) @ weights[1]).argmax(-1) == labels).mean(1)
    return [
        readings_of(curve, {"accuracy": [accuracy]})
        for curve, accuracy in zip(np.array(losses, float).T, right, strict=True)
    ]


def names(before, after):
    return [each.name for each in worsened(before, after, "float32")]


def test_rounding_is_no_worsening_even_where_it_moves_the_accuracy():
    chaotic = trainings(0.15, 600)
    assert np.ptp([each["accuracy"].value for each in chaotic]) > 0.02
    for runs in (chaotic, trainings(0.005, 100)):
        assert not any(names(*pair) for pair in itertools.permutations(runs, 2))


@pytest.mark.parametrize("change", [{"rate": 0.003}, {"wrong_labels": 0.2}, {"rate": 1.0}])
def test_a_real_change_for_the_worse_is_found_and_its_repair_is_none(change):
    (before,) = trainings(0.005, 100, copies=1)
    (after,) = trainings(**{"rate": 0.005, "steps": 100, "copies": 1} | change)
    assert names(before, after) == ["final_loss", "accuracy"]
    assert names(after, before) == []


def test_a_small_fall_counts_where_training_itself_is_the_same():
    losses = np.random.default_rng(0).uniform(0.1, 0.5, 200)
    before, after = (readings_of(losses, {"acc": [v], "lr": [v]}) for v in (0.966, 0.96))
    assert [*map(str, worsened(before, after, None))] == ["acc fell from 0.966 to 0.96"]


def test_a_value_that_is_no_longer_finite_is_worse_and_is_no_baseline():
    sound, broken = (readings_of(np.array([1.0] * 30 + [last]), {}) for last in (1.0, np.inf))
    (found,) = worsened(sound, broken, "float32")
    assert str(found) == "final_loss was 1 and is no longer finite"
    assert names(broken, sound) == names(broken, broken) == []
