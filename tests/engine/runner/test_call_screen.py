"""What the call screen passes on to the step test."""

from types import SimpleNamespace

import numpy as np
import pytest

from opparity.protocol.calls import Call, Key
from opparity.protocol.results import Findings
from opparity.spec.manifest import Limit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No ccache found")]

UNIT, OUT = 2.0**-24, Key("output", "out")


def test_the_references_own_error_does_not_widen_the_step_test():
    from opparity.runner.ops.eager import CallResult
    from opparity.runner.training.call_screen import CallScreen

    rng = np.random.default_rng(0)
    exact = rng.standard_normal(1000)
    found, own = (
        CallResult({OUT: np.float32(values)}, {OUT: "float32"})
        for values in (exact, exact + 100 * UNIT * rng.standard_normal(1000))
    )
    comparator = SimpleNamespace(
        reference=SimpleNamespace(is_numpy=False, run=lambda *_: (own, {})),
        operator=SimpleNamespace(limit=lambda _: Limit()),
        values=SimpleNamespace(bias_tests={}, least_units={OUT: 100 * UNIT}),
    )
    findings = Findings(power={f"op's {OUT}": 1e-4}, relative_error=UNIT)
    screen = CallScreen(comparator, findings)
    call = Call("op", "step 0", [], {}, {"x": np.float32(exact)}, {"x": "float32"})
    for _ in range(2):
        assert screen.clear(call, "layer", found, None) is None
        screen.learn({str(OUT): 0.01})
    assert screen.clear(call, "layer", found, None)
    assert findings.relative_error == UNIT
