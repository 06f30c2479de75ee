"""Repeats a call of an op, to find state between calls and results that depend on thread order."""

import dataclasses
from collections.abc import Iterator

from opparity.arrays import same_values
from opparity.protocol.calls import Call
from opparity.protocol.results import Findings, Mismatch
from opparity.runner import heartbeat
from opparity.runner.backend import device
from opparity.runner.backend.randomness import RandomState
from opparity.runner.ops.compare_call import CallComparator
from opparity.runner.ops.eager import CallResult
from opparity.runner.ops.reference import Expectation


class Repetition:
    """Makes each call a second time, and compares the two results.

    Attributes:
        previous: The call to make between the forward and the backward pass.
        is_threaded: Whether the op is known to use threads, whose order may change its bits.
    """

    def __init__(self, comparator: CallComparator, findings: Findings) -> None:
        self.previous: Call | None = None
        self.is_threaded = False
        self._comparator, self._operator, self._findings = comparator, comparator.operator, findings

    def mismatches(
        self, call: Call, first: CallResult, expectation: Expectation, random: RandomState
    ) -> Iterator[Mismatch | None]:
        """Repeats the call with another between its two passes, as a second layer would make."""
        comparator, other = self._comparator, self.previous or call
        other = dataclasses.replace(other, incoming={})
        with device.in_another_thread_order():
            again = comparator.run_candidate(
                call, random, lambda: comparator.run_candidate(other, random)
            )
        heartbeat.advance("judge", side="reference")
        for key, values in first.values.items():
            if key in again.values and same_values(values, again.values[key]):
                continue
            if device.can_reorder_threads():
                yield self._in_another_order(call, again, expectation, random)
                return
            if not self._operator.spec.repeatable:
                yield comparator.first_mismatch(call, again, random, expectation)
                return
            if self.is_threaded and not comparator.first_mismatch(call, again, random, expectation):
                self._findings.note(
                    f"{call.op}'s bits change from call to call, by rounding only, as they do when "
                    "threads add in no fixed order. To train with it, set `repeatable = false`."
                )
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
        comparator = self._comparator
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
