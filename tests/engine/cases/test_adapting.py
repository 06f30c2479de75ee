"""The families that ask the reference make a case only where it plainly handles one."""

import numpy as np
import pytest

from opparity.cases.generate import axis_sizes, for_dtype, generated_cases, make_inputs
from opparity.cases.recipe import Axes
from opparity.cases.trial import Trial
from opparity.spec.manifest import InputSpec, OpSpec

X = {"x": InputSpec(["n", "c"])}
LABELLED = X | {"label": InputSpec(["n"], "int64", below="c")}


def adapted(reference, inputs, dtype="float64", constants=(), **attrs):
    """Returns the replaced arguments of each case that is made, by its name."""
    op, made = for_dtype(OpSpec(reference="refs:f", inputs=inputs, attrs=attrs), dtype), {}
    for case in generated_cases(op, 0):
        if case.recipe.adapt is None:
            continue
        rng = np.random.default_rng(case.number)
        arguments = make_inputs(op, case.recipe, list(inputs), dtype, rng) | case.attrs

        def run(changes, dtype=None, arguments=arguments):
            cast = {k: v.astype(dtype) for k, v in changes.items()} if dtype else changes
            try:
                with np.errstate(all="ignore"):
                    return [np.asarray(reference(**arguments | cast))]
            except (IndexError, TypeError, ValueError):
                return None

        sizes = axis_sizes(Axes(op), case.recipe)
        trial = Trial(arguments, sizes, run({}), list(constants), rng, run, lambda f: f())
        if changes := case.recipe.adapt(trial):
            made[case.recipe.name] = changes
    return made


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def losses(x, label):
    return np.logaddexp.reduce(x, axis=1) - x[np.arange(len(x)), label]


def mean_loss(x, label, ignored):
    kept = label != ignored
    return (losses(x, label * kept) * kept).sum() / max(kept.sum(), 1)


PARTLY = ["a mask of -inf at the start of x", "a mask of -inf at the end of x"]
WHOLLY = [*PARTLY, "a whole row of -inf in x"]


@pytest.mark.parametrize(
    ("reference", "names"),
    [
        (softmax, PARTLY),
        (lambda x: softmax(x, 0), PARTLY),
        (lambda x: np.log(softmax(x)), PARTLY),
        (lambda x: np.nan_to_num(softmax(x)), WHOLLY),
        (lambda x: np.logaddexp.reduce(x, axis=1), WHOLLY),
        (lambda x: np.log(softmax(x)).clip(-64), []),
        (lambda x: np.maximum(x, 0), []),
        (lambda x: np.tanh(x).sum(1), []),
        (lambda x: x.sum(1), []),
        (lambda x: x + 1, []),
    ],
)
def test_only_scores_are_masked(reference, names):
    assert list(adapted(reference, X)) == names


def test_a_mask_spares_the_label_and_an_input_with_a_min():
    assert set(PARTLY) <= adapted(losses, LABELLED).keys()
    assert not adapted(softmax, {"x": InputSpec(["n", "c"], min=-50.0)})


@pytest.mark.parametrize("ignored", [-100, -1, 255, 0])
def test_an_ignored_label_fills_some_rows_and_all(ignored):
    made = adapted(mean_loss, LABELLED, ignored=ignored)
    assert 0 < np.mean(made["ignored in some of label"]["label"] == ignored) < 1
    assert (made["ignored in all of label"]["label"] == ignored).all()


def test_a_batch_on_which_the_reference_is_nan_is_no_case():
    def reference(x, label, ignored):
        return losses(x, label * (label != ignored))[label != ignored].sum() / np.sum(
            label != ignored
        )

    made = adapted(reference, LABELLED, ignored=-100)
    assert "ignored in some of label" in made
    assert "ignored in all of label" not in made


def test_an_axis_is_not_a_label_and_an_index_that_wraps_is_not_padding():
    def reference(x, label, axis):
        return np.take_along_axis(x, label[:, None], axis)

    assert not [name for name in adapted(reference, LABELLED, axis=-1) if "of label" in name]


def test_padding_is_a_number_that_the_reference_names():
    def reference(x, label):
        return mean_loss(x, label, -100)

    assert "padding in all of label" not in adapted(reference, LABELLED)
    made = adapted(reference, LABELLED, constants=[1, -100])
    assert (made["padding in all of label"]["label"] == -100).all()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_reach_both_ends_of_their_type(dtype):
    values = adapted(lambda x: x.max(1), X, dtype)["the whole range in x"]["x"]
    assert (values.min(), values.max()) == (np.iinfo(dtype).min, np.iinfo(dtype).max)


def test_integers_stop_short_of_the_references_own_overflow():
    values = adapted(lambda x: x * x, X, "int32")["the whole range in x"]["x"]
    assert 2**14 < np.abs(values).max() < 2**15.5


def test_integers_stop_short_of_where_rounding_would_decide_the_result():
    def embedded(x):
        return np.sin(x[..., None] * 0.9 ** np.arange(8))

    assert all(np.abs(each["x"]).max() <= 16 for each in adapted(embedded, X, "int64").values())


@pytest.mark.parametrize(
    "reference", [lambda x: x * 0.1, lambda x: np.sin(np.arange(7))[x.astype("int64") % 7]]
)
def test_scaled_or_hashed_integers_keep_their_whole_range(reference):
    assert adapted(reference, X, "int32")["the whole range in x"]["x"].max() == 2**31 - 1


def test_counts_and_lengths_keep_their_small_values():
    assert not adapted(lambda x: np.repeat(x, x), {"x": InputSpec(["n"])}, "int64")
    lengths = X | {"length": InputSpec(["n"], "int32")}
    assert not adapted(lambda x, length: x * (np.arange(x.shape[1]) < length[:, None]), lengths)


def test_an_attribute_changes_only_where_that_matters_and_makes_sense():
    made = adapted(lambda x, low, high, unused: x.clip(low, high), X, low=0.5, high=0.6, unused=3)
    assert {key: value for each in made.values() for key, value in each.items()} == {
        "low": 0.3125,
        "high": 0.6 * 1.5,
    }
