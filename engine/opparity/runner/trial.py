"""Everything that is asked of one call outside training."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array, rms, same_values
from opparity.calls import Call
from opparity.errors import SetupError
from opparity.protocol import Breach, Findings
from opparity.runner import compat, heartbeat
from opparity.runner.evaluation import Evaluation
from opparity.runner.examiner import Examiner
from opparity.runner.operators import Operator
from opparity.runner.randomness import RandomState, seed_all
from opparity.runner.reference import Expectation, working_precision
from opparity.runner.static_evaluation import WrongInference, evaluate_static


def random_state(call: Call) -> RandomState:
    seed_all(call.seed)
    return RandomState()


class Trial:
    def __init__(self, operator: Operator, findings: Findings) -> None:
        self.examiner = Examiner(operator, findings)
        self._operator, self._findings = operator, findings
        self._previous: Call | None = None

    def run(self, call: Call) -> Breach | None:
        """Raises Refused if the reference does not take this call."""
        random = random_state(call)
        if _has_nonfinite_inputs(call):
            return self.examiner.first_new(self._nonfinite(call, random))
        breach = self.examiner.first_new(self._breaches(call, random))
        self._previous = call
        return breach

    def _breaches(self, call: Call, random: RandomState) -> Iterator[Breach | None]:
        expected = self.examiner.reference.expect(call, random)
        found = self.examiner.run_candidate(call, random)
        heartbeat.advance("judge", side="reference")
        yield self.examiner.examine(call, found, random, expected)
        if call.static:
            yield self._in_static_mode(call, found, expected, random)
        yield from self._repeat(call, found, expected, random)

    def _repeat(
        self, call: Call, first: Evaluation, expected: Expectation, random: RandomState
    ) -> Iterator[Breach | None]:
        """Another call comes between forward and backward, as another layer's would."""
        examiner, other = self.examiner, self._previous or call
        other = dataclasses.replace(other, incoming={})
        again = examiner.run_candidate(call, random, lambda: examiner.run_candidate(other, random))
        heartbeat.advance("judge", side="reference")
        for key, values in first.values.items():
            if key in again.values and same_values(values, again.values[key]):
                continue
            if not self._operator.spec.repeatable:
                yield examiner.examine(call, again, random, expected)
                return
            yield examiner.breach(
                call,
                str(key),
                "backward" if key.is_gradient else "forward",
                f"'s {key} changes when the call is repeated",
                "It was right alone, and different with another call between its forward and "
                "backward passes.",
                "the op keeps state or a buffer between calls. If it sums in no fixed order, set "
                "`repeatable = false`.",
            )

    def _in_static_mode(
        self, call: Call, eager: Evaluation, expected: Expectation, random: RandomState
    ) -> Breach | None:
        operator = self._operator
        random.restore()
        try:
            found = evaluate_static(operator, "candidate", call, eager)
        except WrongInference as error:
            return self.examiner.breach(
                call, str(error.key), error.phase, error.claim, str(error), error.cause
            )
        except SetupError:
            raise
        except Exception as error:
            if operator.is_registered_op:
                raise
            self._findings.note(
                f"Static mode was not checked, because {operator.spec.call or call.op} cannot be "
                f"traced ({compat.describe_exception(error).partition('. ')[0][:200]})."
            )
            return None
        heartbeat.advance("judge", side="reference")
        first_order = {k: e for k, e in expected.evidence.items() if k.role != "double gradient"}
        expected = dataclasses.replace(expected, evidence=first_order)
        return self.examiner.examine(call, found, random, expected)

    def _nonfinite(self, call: Call, random: RandomState) -> Iterator[Breach]:
        """Only the outputs are compared, and roughly: no allowance can be measured from NaN."""
        call = dataclasses.replace(call, incoming={})
        expected = self.examiner.reference.forward(call, random).outputs()
        found: dict[str, Array] = {}
        is_strict = self._operator.spec.nonfinite
        with contextlib.nullcontext() if is_strict else contextlib.suppress(Exception):
            found = self.examiner.run_candidate(call, random).outputs()
        for name, values in expected.items():
            ours, slack = found.get(name), working_precision(call).unit ** 0.5
            if ours is not None and ours.shape == values.shape:
                close = np.isclose(ours, values, slack, slack * rms(values), equal_nan=True)
                if close.all():
                    continue
            claim = f"'s output {name} differs from its reference's"
            if not is_strict:
                self._findings.note(
                    f"{call.op}{claim} on NaN or infinite inputs. Set `nonfinite = true` to fail "
                    "on that."
                )
                return
            evidence = "They differ in their values, or in where they are NaN or infinite."
            yield self.examiner.breach(call, f"output {name}", "forward", claim, evidence, None)


def _has_nonfinite_inputs(call: Call) -> bool:
    """An infinity in a user's case, such as a mask's, is a value like any other."""
    return any(np.isnan(array).any() for array in call.inputs.values())
