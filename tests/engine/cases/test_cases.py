"""Generated cases keep to the manifest, whatever their family."""

import itertools

import numpy as np
import pytest

from opparity.cases.attributes import attribute_combinations
from opparity.cases.generate import generated_cases, make_inputs
from opparity.cases.ramp import Ramp
from opparity.spec.manifest import InputSpec, OpSpec, SizeSpec

GATHER = OpSpec(
    reference="refs:f",
    inputs={
        "table": InputSpec(["n", "d"], min=0.1, max=7.0),
        "index": InputSpec(["..."], dtype="int64", below="n"),
    },
    sizes={"d": SizeSpec(multiple_of=2, max=5000)},
)


def cases(op, dtype="float32", seed=0):
    for case in generated_cases(op, seed):
        rng = np.random.default_rng([seed, case.number])
        if inputs := make_inputs(op, case.recipe, sorted(op.inputs), dtype, rng):
            yield case, inputs


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_bounds_hold_in_every_case(dtype):
    checked = 0
    for case, inputs in cases(GATHER, dtype):
        table, index = inputs["table"].astype("float64"), inputs["index"]
        assert table.shape[1] % 2 == 0
        assert table.shape[1] <= 5000
        assert ((index >= 0) & (index < len(table))).all()
        assert case.recipe.nonfinite or ((table >= 0.1) & (table <= 7)).all()
        checked += 1
    assert checked > 80


def test_shapes_span_what_breaks_kernels():
    op = OpSpec(reference="refs:f", inputs={"x": InputSpec(["...", "d"]), "w": InputSpec(["d"])})
    pairs = [(inputs["x"].shape, inputs["w"].shape) for _, inputs in cases(op)]
    shapes = [x for x, _ in pairs]
    assert all(x[-1:] == w for x, w in pairs)
    assert {len(shape) for shape in shapes} == {1, 2, 3, 4}
    assert {1, 15, 16, 17, 3420, 70001} <= {shape[-1] for shape in shapes}
    assert min(map(np.prod, shapes)) == 0
    assert max(map(np.prod, shapes)) > 200_000


@pytest.mark.parametrize(("exponent", "last_run"), [(1, 270_000), (2, 10_000)])
def test_growing_cases_stop_only_where_the_cost_explodes(exponent, last_run):
    ramp, sizes = Ramp(), []
    for size in (400, 2_000, 10_000, 50_000, 270_000):
        if not ramp.is_too_slow(size):
            ramp.record(size, 0.005 + 0.002 * (size / 400) ** exponent)
            sizes.append(size)
    assert sizes[-1] == last_run


def test_a_slow_attribute_stops_growing_though_a_quick_one_ran_last():
    ramp = Ramp()
    ramp.record(257, 0.01, variant="quick")
    ramp.record(1025, 2.0, variant="slow")
    ramp.record(4099, 0.02, variant="quick")
    assert ramp.is_too_slow(70_001, "slow")
    assert not ramp.is_too_slow(16_411, "quick")


@pytest.mark.parametrize(("blocks_for", "last_run"), [(lambda n: n, 70_001), (lambda n: 8, 1025)])
def test_a_grid_that_grows_in_y_gets_the_case_that_a_gpu_would_refuse(blocks_for, last_run):
    ramp, sizes = Ramp(), []
    for size in (257, 1025, 4099, 16_411, 70_001):
        if not ramp.is_too_slow(size):
            ramp.record(size, size / 800, blocks_for(size))
            sizes.append(size)
    assert sizes[-1] == last_run


def test_cuda_kernels_also_get_many_rows_that_are_wide():
    op = OpSpec(reference="refs:f", inputs={"x": InputSpec(["...", "d"]), "w": InputSpec(["d"])})
    usual, more = (list(generated_cases(op, 0, for_cuda)) for for_cuda in (False, True))
    added = [case.recipe for case in more if case.recipe.name not in {c.recipe.name for c in usual}]
    assert len(more) == len(usual) + len(added)
    inputs = make_inputs(op, added[-1], ["x", "w"], "float32", np.random.default_rng(0))
    assert inputs["x"].shape == (1, 4099, 67)


def test_with_ties_off_no_two_values_are_equal():
    op = OpSpec(reference="refs:f", inputs={"x": InputSpec(["d"])}, ties=False)
    arrays = [inputs["x"] for case, inputs in cases(op) if not case.recipe.nonfinite]
    assert max(map(len, arrays)) > 200_000
    assert all(len(np.unique(array)) == len(array) for array in arrays)


def test_a_seed_decides_the_values():
    first, again, other = (next(cases(GATHER, seed=seed))[1]["table"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_every_attribute_value_appears_even_in_a_huge_sweep():
    sweep = {name: list(range(10)) for name in "abcd"}
    combinations = attribute_combinations(OpSpec(reference="refs:f", attrs={"e": 1}, sweep=sweep))
    assert len(combinations) == 64
    for name in sweep:
        assert {attrs[name] for attrs in combinations} == set(range(10))
    assert {attrs["e"] for attrs in combinations} == {1}


def test_offsets_divide_the_rows_and_only_two_cases_leave_some_out():
    indptr = InputSpec(["m"], dtype="int32", offsets="n")
    op = OpSpec(reference="refs:f", inputs={"src": InputSpec(["n", "d"]), "indptr": indptr})
    covered, has_empty = [], set()
    for case, inputs in cases(op):
        offsets, rows = inputs["indptr"], len(inputs["src"])
        assert offsets.dtype == np.int32
        assert (np.diff(offsets, prepend=0, append=rows) >= 0).all()
        covered.append((offsets[0] == 0, offsets[-1] == rows))
        has_empty |= {case.recipe.name} if (np.diff(offsets) == 0).any() else set()
    assert [ends for ends in covered if not all(ends)] == [(True, False), (False, True)]
    assert "empty segments" in has_empty


def test_sorted_indices_with_an_upper_bound_alone_start_at_zero():
    op = OpSpec(reference="refs:f", inputs={"i": InputSpec(["n"], "int64", max=5, sorted=True)})
    drawn = [inputs["i"] for _, inputs in cases(op)]
    assert all((np.diff(indices) >= 0).all() for indices in drawn)
    assert set(np.concatenate(drawn)) == set(range(6))


def test_hundreds_of_rows_lie_a_step_from_the_other_inputs():
    op = OpSpec(reference="refs:f", inputs={"a": InputSpec(["n", 5]), "b": InputSpec(["n", 5])})
    near = 0
    for _, inputs in cases(op):
        steps = np.abs(inputs["a"].view("int32").astype("int64") - inputs["b"].view("int32"))
        near += np.sum(steps.any(axis=1) & (steps <= 2).all(axis=1))
    assert near > 400


def test_every_two_axes_are_past_a_tile_at_once():
    op = OpSpec(reference="refs:f", inputs={"x": InputSpec(["n", "c", "h", "w"])})
    shapes = np.array([inputs["x"].shape for _, inputs in cases(op)])
    for pair in itertools.combinations(range(4), 2):
        assert (shapes[:, pair] > 64).all(axis=1).any()
    assert (shapes[:, 2:] > 256).all(axis=1).any()
    assert (shapes[:, 1:] > 32).all(axis=1).any()


@pytest.mark.parametrize(
    ("shapes", "unknown", "may_be_refused_empty"),
    [
        ({"x": ["n", "c", "l"], "w": ["o", "c", "k"]}, ["n", "l"], ["o"]),
        ({"weight": ["o", "c"], "x": ["n", "c"]}, ["n"], ["o"]),
        ({"a": ["n", 4], "b": ["m", 4]}, ["n", "m"], []),
        ({"x": ["...", "d"], "scale": ["d"]}, ["...1", "...0"], []),
    ],
)
def test_a_weights_sizes_are_known_and_never_0(shapes, unknown, may_be_refused_empty):
    op = OpSpec(reference="refs:f", inputs={k: InputSpec(shape) for k, shape in shapes.items()})
    recipes = [case.recipe for case in generated_cases(op, 0)]
    assert [axis for recipe in recipes for axis in recipe.unknown] == unknown
    refusable = [axis for recipe in recipes if recipe.may_refuse for axis in recipe.sizes]
    assert refusable == may_be_refused_empty
