import collections
import itertools
import math

import pytest

from opparity.runner.recording.sampling import SAMPLE_SHARE, CallSampler, StepSampler


def sampled(calls, call_seconds, cost, shape=lambda _: 0, layers=1):
    """Runs a sampler on a made-up clock, and returns it with the calls that it picked."""
    now, picked = [0.0], []
    sampler = CallSampler(lambda: now[0])
    for call in range(calls):
        now[0] += call_seconds
        if sampler.wants(shape(call), lambda call=call: call % layers, lambda: True):
            sampler.paid(cost, SAMPLE_SHARE)
            picked.append(call)
    return sampler, picked


@pytest.mark.parametrize("cost", [0.005, 0.1, 5])
def test_a_long_run_is_sampled_to_its_end_within_the_budget(cost):
    _, picked = sampled(50_000, 0.2, cost)
    assert (50_000 - picked[-1] - 1) * 0.2 <= cost / SAMPLE_SHARE
    by_count = max(0.2 * math.log(50_000), cost * math.log(50_000, 1.5))
    assert len(picked) * cost < SAMPLE_SHARE * 50_000 * 0.2 + by_count


def test_a_short_run_is_sampled_to_its_end():
    _, picked = sampled(300, 1e-4, 0.005)
    assert max(b - a for a, b in itertools.pairwise([*picked, 300])) <= 12


def test_the_layers_take_turns():
    _, picked = sampled(20_000, 0.01, 0.02, layers=8)
    turns = collections.Counter(call % 8 for call in picked)
    assert len(turns) == 8
    assert max(turns.values()) - min(turns.values()) <= 1


def test_every_new_shape_is_sampled():
    sampler, picked = sampled(5_000, 1e-3, 0.01, shape=lambda call: call // 10)
    assert set(range(0, 5_000, 10)) <= set(picked)
    assert not sampler.missed


def test_shapes_that_are_all_new_stay_within_the_budget_and_are_counted():
    sampler, picked = sampled(10_000, 1.0, 0.1, shape=lambda call: call)
    assert len(picked) * 0.1 < 0.02 * 10_000 + 10
    assert len(sampler.missed) == 10_000 - len(picked)


@pytest.mark.parametrize(("cost", "stride"), [(0.0005, 1), (0.005, 8)])
def test_fingerprints_are_thinned_to_steps_that_other_runs_have_too(cost, stride):
    sampler, picked = StepSampler(), []
    for step in range(2_000):
        picked += [step] * (is_wanted := sampler.wants(step))
        sampler.took(0.1, cost if is_wanted else None)
    assert picked[:20] == list(range(20))
    assert [step for step in picked if step >= 1_000] == list(range(1_000, 2_000, stride))
