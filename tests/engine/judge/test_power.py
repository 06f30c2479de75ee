"""How the powers of single calls add up to the one that a check states."""

from opparity.checks.pass_verdict import power_notes, too_weak, weakest_power
from opparity.judge.power import PowerTally
from opparity.protocol.results import Findings


def tallied(ordinary, others=()):
    findings = Findings()
    tally = PowerTally(findings)
    for is_ordinary, powers in ((False, others), (True, ordinary), (False, others)):
        for number, power in enumerate(powers):
            tally.add("the output", power, f"case {number}", is_ordinary)
    return findings


def test_the_worst_ordinary_case_counts_and_is_rounded_up():
    findings = tallied([1e-6, 3.01e-5, 2e-6], others=[0.1, 5.0])
    assert weakest_power([findings]) == ("the output", 3.1e-5)
    assert power_notes([findings]) == []


def test_in_training_it_is_the_error_that_is_caught_if_every_call_makes_it():
    findings = tallied([], others=[2e-6, 0.1, 5.0])
    assert weakest_power([findings]) == ("the output", 2e-6)
    assert "in 2 of 6 calls" in power_notes([findings])[0]


def test_the_worst_rank_counts():
    assert weakest_power([tallied([1e-6]), tallied([1e-4])])[1] == 1e-4


def test_a_few_weak_cases_are_named_and_many_withhold_the_pass():
    few, many = tallied([1e-6, 0.9, 1e-6]), tallied([1e-6, 0.9, 0.5])
    assert too_weak(weakest_power([few]), used_limit=False) is None
    assert "in 1 of 3 calls, such as case 1" in power_notes([few])[0]
    assert "50% in the output would have passed" in too_weak(weakest_power([many]), False)
