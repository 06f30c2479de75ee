"""The step test on optimizers written in NumPy, with gradients that differ by rounding."""

import numpy as np
import pytest

from opparity.judge.perturbations import perturbed
from opparity.judge.steps.gaps import StepResult
from opparity.judge.steps.power import GRADIENTS, UPDATES
from opparity.judge.steps.verdict import StepJudge
from opparity.protocol.results import Findings
from opparity.spec.sides import SideSettings

UNIT = 2.0**-24
SHAPES = {"w": (40, 50), "gain": (3,), "scale": (), "cancelled": (16,)}


def sgd(gradient, state, step):
    return -0.1 * gradient


def adam(gradient, state, step):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * gradient
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * gradient**2
    m, v = state["m"] / (1 - 0.9 ** (step + 1)), state["v"] / (1 - 0.999 ** (step + 1))
    return -0.01 * m / (np.sqrt(v) + 1e-8)


def momentum(gradient, state, step):
    state["m"] = 0.9 * state.get("m", 0) + gradient
    return -0.1 * state["m"]


def lion(gradient, state, step):
    direction = np.sign(0.9 * state.get("m", 0) + 0.1 * gradient)
    state["m"] = 0.99 * state.get("m", 0) + 0.01 * gradient
    return -0.01 * direction


def train(optimizer, steps=12, name="", update_factor=1.0, gradient_factor=1.0, start=0):
    """Returns the first mismatch, or the findings. The factors apply to the parameter `name`."""
    rng = np.random.default_rng(0)
    judge = StepJudge(SideSettings(role="candidate"), UNIT, [0.0] * steps)
    weights = {k: np.asarray(rng.standard_normal(s), "float32") for k, s in SHAPES.items()}
    sizes = {k: 10 ** rng.uniform(-8 * (k == "w"), 0, s) for k, s in SHAPES.items()}
    sizes["w"][-1] = 1
    states = [{k: {} for k in SHAPES} for _ in range(5)]
    for step in range(steps):
        exact = {
            k: sizes[k] * rng.standard_normal(s) * (k != "cancelled") for k, s in SHAPES.items()
        }
        results = []
        for run, state in enumerate(states):
            gradients, updates = {}, {}
            for k, values in weights.items():
                is_faulty = (run, k) == (0, name) and step >= start
                gradient = exact[k] + 1e-7 * rng.standard_normal(values.shape)
                gradients[k] = np.asarray(gradient * (gradient_factor if is_faulty else 1))
                change = optimizer(gradients[k], state[k], step)
                before = perturbed(values, rng, UNIT * (run > 1))
                after = np.float32(before + change * (update_factor if is_faulty else 1))
                updates[k] = np.asarray(after.astype(np.float64) - before)
            results.append(StepResult(np.array(1.0), gradients, updates))
        if mismatch := judge.judge(step, weights, results[0], results[1], results[2:]):
            return mismatch
        weights = {k: np.asarray(v + results[0].updates[k], "float32") for k, v in weights.items()}
    judge.conclude(findings := Findings())
    return findings


@pytest.mark.parametrize("optimizer", [sgd, adam, lion])
def test_rounding_that_an_optimizer_blows_up_is_no_fault(optimizer):
    findings = train(optimizer, steps=150)
    assert isinstance(findings, Findings), findings
    assert findings.inconclusive_reasons == []


def train_an_idle_parameter(optimizer, usual, extra, update_factor=1.0):
    """The reference's gradient is of the `usual` size, and `extra` adds to it by step."""
    rng, judge = (
        np.random.default_rng(0),
        StepJudge(SideSettings(role="candidate"), UNIT, [0.0] * 20),
    )
    weights, states = {"idle": np.ones(16, "float32")}, [{} for _ in range(5)]
    for step in range(20):
        exact = usual * rng.standard_normal(16)
        added = [extra.get(step, 0) * np.linspace(0.5, 1, 16), 0, 0, 0, 0]
        found, *others = (
            StepResult(
                np.array(1.0),
                {"idle": exact + more, "busy": np.ones(4)},
                {"idle": optimizer(exact + more, state, step)},
            )
            for more, state in zip(added, states, strict=True)
        )
        found.updates["idle"] *= update_factor
        if mismatch := judge.judge(step, weights, found, others[0], others[1:]):
            return mismatch.tensor
    return None


@pytest.mark.parametrize("optimizer", [momentum, adam, lion])
@pytest.mark.parametrize("usual", [0, 1e-3])
def test_an_optimizer_may_remember_a_flip_that_outweighs_the_whole_gradient(optimizer, usual):
    assert train_an_idle_parameter(optimizer, usual, {5: 1.0}) is None


def test_what_no_flip_gave_an_idle_parameter_is_found():
    in_one_element = dict.fromkeys(range(20), 1e-8 * np.eye(16)[0])
    assert train_an_idle_parameter(adam, 0, in_one_element) == "update of idle"
    assert train_an_idle_parameter(adam, 0, dict.fromkeys(range(20), 1e-8)) == "update of idle"
    assert train_an_idle_parameter(adam, 0, dict.fromkeys(range(20), 1.0)) == "gradient of idle"
    assert train_an_idle_parameter(momentum, 1, {0: 1e-3}, update_factor=1.2) == "update of idle"


@pytest.mark.parametrize("optimizer", [sgd, adam])
@pytest.mark.parametrize("part", [np.s_[:13], np.s_[7], np.s_[-1, -10:]], ids=str)
@pytest.mark.parametrize("start", [0, 6])
def test_an_update_that_is_wrong_in_a_third_a_row_or_a_tail_is_found(optimizer, part, start):
    factor = np.ones(SHAPES["w"])
    factor[part] = 0.95
    mismatch = train(optimizer, name="w", update_factor=factor, start=start)
    assert (mismatch.tensor, mismatch.step) == ("update of w", start)


@pytest.mark.parametrize(("name", "factor"), [("gain", np.array([1, 1, 1.01])), ("scale", 1.01)])
def test_a_small_parameter_is_judged(name, factor):
    assert train(adam, name=name, update_factor=factor).tensor == f"update of {name}"


@pytest.mark.parametrize("optimizer", [sgd, adam])
@pytest.mark.parametrize("name", ["w", "gain", "scale"])
def test_an_error_of_the_stated_power_is_caught_in_any_parameter(optimizer, name):
    findings = train(optimizer)
    assert "such as cancelled" in findings.beyond_power[GRADIENTS]
    assert max(findings.power.values()) < 1e-2
    for signs in (1, -1, np.random.default_rng(1).choice([-1, 1], SHAPES[name])):
        gradient, update = (1 + findings.power[group] * signs for group in (GRADIENTS, UPDATES))
        assert train(optimizer, name=name, gradient_factor=gradient).tensor == f"gradient of {name}"
        assert train(optimizer, name=name, update_factor=update).tensor == f"update of {name}"
