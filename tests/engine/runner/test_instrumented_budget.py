"""Which calls the instrumented build runs."""

from opparity.runner.ops.instrumented.budget import Budget


def admitted(budget, sizes, cost):
    ran = []
    for size in sizes:
        if budget.admits(size):
            budget.record(size, cost(size))
            ran.append(size)
    return ran


def test_a_cheap_op_runs_every_case():
    sizes = [3, 1000, 140_000, 0, 5, 16_000, 210_000, 270_000]
    assert admitted(Budget(), sizes, lambda size: 20 * size) == sizes


def test_a_costly_op_runs_one_large_case_and_all_small_ones():
    sizes = [10, 1000, 50_000, 55_000, 40_000, 20, 270_000]
    assert admitted(Budget(), sizes, lambda size: 1000 * size) == [10, 1000, 50_000, 20]


def test_a_size_that_was_probed_runs_whatever_it_costs():
    budget = Budget()
    budget.reserve(270_000)
    assert admitted(budget, [1000, 260_000, 270_000], lambda size: 900 * size) == [1000, 270_000]


def test_a_cheap_long_case_does_not_hide_the_cost_of_a_square_one():
    steps = {100: 1000, 20_000: 24_000_000, 140_000: 2_000_000, 540_000: 3_000_000_000}
    assert admitted(Budget(), [100, 140_000, 20_000, 540_000], steps.get) == [100, 140_000, 20_000]
