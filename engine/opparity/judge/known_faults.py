"""Tells the mismatches in training that belong to a known fault from those that are new.

A summary names only the place where a fault began. So a mismatch is known if its own summary would
be, or if it continues one that was.
"""

from collections.abc import Collection

from opparity.protocol.results import Mismatch
from opparity.protocol.tasks import KnownTexts

# An op, a layer and a tensor.
TensorPlace = tuple[str | None, str | None, str]


def matches_known(mismatch: Mismatch, known: KnownTexts | None) -> bool:
    """Whether a [[known]] entry matches the mismatch's summary, as any rank would word it."""
    if known is None:
        return False
    subject = mismatch.op or known.subject
    summaries = [mismatch.in_training(subject, rank) for rank in range(known.ranks)]
    return any(text in summary for text in known.texts for summary in summaries)


class KnownCalls:
    """Follows the known faults in the shadow's calls, from one step to the next."""

    def __init__(self, known: KnownTexts | None) -> None:
        self._known = known
        self._lasting: set[tuple[TensorPlace, str]] = set()

    def new_among(
        self, mismatches: list[Mismatch], compared: Collection[TensorPlace]
    ) -> list[Mismatch]:
        """Returns the mismatches that are not known. Call it once for each step, with all of them.

        `compared` has the tensors that this step compared. A known fault ends when its tensor
        passes.
        """
        matching = [mismatch for mismatch in mismatches if matches_known(mismatch, self._known)]
        # A fault that begins in several layers at once is reported in one of them.
        beginning = {(m.op, m.claim) for m in matching if _key(m) not in self._lasting}
        known = {_key(m) for m in mismatches if (m.op, m.claim) in beginning}
        known |= self._lasting.intersection(map(_key, mismatches))
        self._lasting = known | {key for key in self._lasting if key[0] not in compared}
        return [mismatch for mismatch in mismatches if _key(mismatch) not in known]


def _key(mismatch: Mismatch) -> tuple[TensorPlace, str]:
    return (mismatch.op, mismatch.layer, mismatch.tensor), mismatch.claim
