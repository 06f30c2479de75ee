"""Tells the mismatches in training that belong to a known fault from those that are new.

A summary names only the place where a fault began. So a mismatch is known if its own summary would
be, or if it continues one that was.
"""

from collections.abc import Collection

from opparity.protocol.results import Mismatch
from opparity.protocol.tasks import KnownTexts

# An op, a layer and a tensor.
Place = tuple[str | None, str | None, str]


def is_named(mismatch: Mismatch, known: KnownTexts | None) -> bool:
    """Whether an entry matches its summary on some rank, since a summary names only the first."""
    if known is None:
        return False
    subject = mismatch.op or known.subject
    summaries = [mismatch.in_training(subject, rank) for rank in range(known.ranks)]
    return any(text in summary for text in known.texts for summary in summaries)


class KnownCalls:
    """Follows the known faults in the calls of ops, from one step to the next."""

    def __init__(self, known: KnownTexts | None) -> None:
        self._known = known
        self._lasting: set[tuple[Place, str]] = set()

    def new_among(self, mismatches: list[Mismatch], compared: Collection[Place]) -> list[Mismatch]:
        """Takes all of one step's mismatches, and the places that the step compared."""
        named = [mismatch for mismatch in mismatches if is_named(mismatch, self._known)]
        # A fault that begins in several layers at once is reported in one of them.
        beginning = {(b.op, b.claim) for b in named if _key(b) not in self._lasting}
        known = {_key(b) for b in mismatches if (b.op, b.claim) in beginning}
        known |= self._lasting.intersection(map(_key, mismatches))
        self._lasting = known | {key for key in self._lasting if key[0] not in compared}
        return [mismatch for mismatch in mismatches if _key(mismatch) not in known]


def _key(mismatch: Mismatch) -> tuple[Place, str]:
    return (mismatch.op, mismatch.layer, mismatch.tensor), mismatch.claim
