"""Checks an op on one case. `check` loops over the cases, and `replay` runs a saved one."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from opparity.arrays import Array, rms, same_values
from opparity.errors import SetupError
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, Mismatch
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.randomness import RandomState, seed_all
from opparity.runner.loading.operators import Operator
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import Expectation, working_precision
from opparity.runner.ops.static import WrongInference, evaluate_static


def random_state(call: Call) -> RandomState:
    """Seeds the random streams for a call, and returns their state for each side to start from."""
    seed_all(call.seed)
    return RandomState()


class CaseCheck:
    """Calls the op on a case in each way that it must get right, and compares every result."""

    def __init__(self, operator: Operator, findings: Findings) -> None:
        self.comparator = CallComparator(operator, findings)
        self._operator, self._findings = operator, findings
        self._previous: Call | None = None

    def run(self, call: Call) -> Mismatch | None:
        """Returns the case's mismatch. Raises ReferenceRejected if the reference raises on it."""
        random = random_state(call)
        if _has_nonfinite_inputs(call):
            return self.comparator.first_new(self._nonfinite(call, random))
        mismatch = self.comparator.first_new(self._mismatches(call, random))
        self._previous = call
        return mismatch

    def _mismatches(self, call: Call, random: RandomState) -> Iterator[Mismatch | None]:
        expectation = self.comparator.reference.expect(call, random)
        found = self.comparator.run_candidate(call, random)
        heartbeat.advance("judge", side="reference")
        yield self.comparator.first_mismatch(call, found, random, expectation)
        if call.static:
            yield self._in_static_mode(call, found, expectation, random)
        yield from self._repeat(call, found, expectation, random)

    def _repeat(
        self, call: Call, first: CallResult, expectation: Expectation, random: RandomState
    ) -> Iterator[Mismatch | None]:
        """Repeats the call with another between its two passes, as a second layer would make."""
        comparator, other = self.comparator, self._previous or call
        other = dataclasses.replace(other, incoming={})
        with device.in_another_thread_order():
            again = comparator.run_candidate(
                call, random, lambda: comparator.run_candidate(other, random)
            )
        heartbeat.advance("judge", side="reference")
        for key, values in first.values.items():
            if key in again.values and same_values(values, again.values[key]):
                continue
            if device.current().is_simulated:
                yield self._in_another_order(call, again, expectation, random)
                return
            if not self._operator.spec.repeatable:
                yield comparator.first_mismatch(call, again, random, expectation)
                return
            yield comparator.make_mismatch(
                call,
                str(key),
                "backward" if key.is_gradient else "forward",
                f"'s {key} changes when the call is repeated",
                "The result was right when the op was called once. It changed when another call "
                "came between the forward and the backward pass.",
                "the op keeps state or a buffer between calls. If it sums in no fixed order, set "
                "`repeatable = false`.",
            )

    def _in_another_order(
        self, call: Call, again: CallResult, expectation: Expectation, random: RandomState
    ) -> Mismatch | None:
        """Judges a repeated call whose bits differ, as the order of threads may make them."""
        comparator = self.comparator
        if (mismatch := comparator.first_mismatch(call, again, random, expectation)) is None:
            if self._operator.spec.repeatable:
                self._findings.note(
                    f"{call.op}'s bits change from call to call, by rounding only, as they do when "
                    "threads add atomically. For a check on a GPU, set `repeatable = false`."
                )
            return None
        with device.in_another_thread_order():
            alone = comparator.run_candidate(call, random)
        heartbeat.advance("judge", side="reference")
        if comparator.first_mismatch(call, alone, random, expectation) is None:
            claim = f"'s {mismatch.tensor} changes when the call is repeated"
            cause = "the op keeps state or a buffer between calls."
        else:
            claim = f"'s {mismatch.tensor} depends on the order of threads"
            cause = (
                "it is right when blocks and threads run from first to last, and wrong the other "
                "way round. A GPU keeps no order, so look for an atomic whose result is used."
            )
        return dataclasses.replace(mismatch, claim=claim, cause=cause)

    def _in_static_mode(
        self, call: Call, eager: CallResult, expectation: Expectation, random: RandomState
    ) -> Mismatch | None:
        operator = self._operator
        random.restore()
        try:
            found = evaluate_static(operator, "candidate", call, eager)
        except WrongInference as error:
            return self.comparator.make_mismatch(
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
        first_order = {k: e for k, e in expectation.tensors.items() if k.role != "double gradient"}
        expectation = dataclasses.replace(expectation, tensors=first_order)
        return self.comparator.first_mismatch(call, found, random, expectation)

    def _nonfinite(self, call: Call, random: RandomState) -> Iterator[Mismatch]:
        """Compares only the outputs, and roughly, since NaN gives no tolerance to measure."""
        call = dataclasses.replace(call, incoming={})
        expected = self.comparator.reference.forward(call, random).outputs()
        found: dict[str, Array] = {}
        is_strict = self._operator.spec.nonfinite
        with contextlib.nullcontext() if is_strict else contextlib.suppress(Exception):
            found = self.comparator.run_candidate(call, random).outputs()
        for name, values in expected.items():
            actual, tolerance = found.get(name), working_precision(call).unit ** 0.5
            if actual is not None and actual.shape == values.shape:
                close = np.isclose(
                    actual, values, tolerance, tolerance * rms(values), equal_nan=True
                )
                if close.all():
                    continue
            claim = f"'s output {name} differs from its reference's"
            if not is_strict:
                self._findings.note(
                    f"{call.op}{claim} on NaN or infinite inputs. Set `nonfinite = true` to fail "
                    "on that."
                )
                return
            evidence = "The two differ in their values, or in which elements are NaN or infinite."
            yield self.comparator.make_mismatch(
                call, f"output {name}", "forward", claim, evidence, None
            )


def _has_nonfinite_inputs(call: Call) -> bool:
    """Whether an input holds NaN. An infinity alone, such as a mask's, is an ordinary value."""
    return any(np.isnan(array).any() for array in call.inputs.values())
