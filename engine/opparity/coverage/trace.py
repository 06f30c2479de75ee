"""What one call of an instrumented op ran, and what its comparisons compared."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opparity.arrays import Array

# Names a block or a comparison. The low 32 bits place it in its library or kernel.
Site = int

# `Record` and `Outcome` of kernel/coverage.h.
RECORD = np.dtype(
    [("site", "<u8"), ("outcomes", "<u8"), ("left", "<f8"), ("right", "<f8"), ("cases", "<u8")]
)
LESS, EQUAL, GREATER, RAN, FLOAT = 1, 2, 4, 8, 16
OUTCOMES = (LESS, EQUAL, GREATER)


class Comparison(NamedTuple):
    """The outcomes of one comparison during a call, and the operands that came closest.

    A `switch` compares `left` with each of its `cases`.
    """

    outcomes: int
    left: float
    right: float
    is_float: bool = False
    cases: tuple[int, ...] = ()

    @property
    def is_steady(self) -> bool:
        """Whether it always came out the same way, as a test of sizes does and a loop's cannot."""
        return self.outcomes in OUTCOMES


def outcome_site(comparison: Site, outcome: int) -> Site:
    """A site that counts as reached once the comparison has had this outcome."""
    return comparison | outcome << 56


@dataclass(frozen=True)
class Recording:
    """The records that a call left in one library or kernel, with the cases of each `switch`."""

    records: Array
    switches: dict[Site, tuple[int, ...]]

    def at(self, base: Site) -> "Recording":
        """Numbers its sites from `base`, to tell them from those of other libraries."""
        records = self.records.copy()
        records["site"] += base
        return Recording(records, {base + site: cases for site, cases in self.switches.items()})


# Those of one call, by the file of each library or kernel.
Recordings = dict[Path, Recording]


@dataclass(frozen=True)
class Trace:
    """The sites that a call reached, and its comparisons in the order in which they first ran."""

    reached: frozenset[Site]
    comparisons: dict[Site, Comparison]

    @classmethod
    def of(cls, recordings: Iterable[Recording], wanted: Array) -> "Trace":
        """Reads a call's recordings, as far as their sites are among the sorted `wanted`."""
        reached, comparisons = [], {}
        for recording in recordings:
            sites = recording.records["site"]
            is_wanted = wanted.searchsorted(sites) != wanted.searchsorted(sites, "right")
            for site, flags, left, right, _ in recording.records[is_wanted].tolist():
                if flags == RAN:
                    reached.append(site)
                else:
                    cases = recording.switches.get(site, ())
                    is_float = bool(flags & FLOAT)
                    comparisons[site] = Comparison(flags & ~FLOAT, left, right, is_float, cases)
                    reached += [outcome_site(site, each) for each in OUTCOMES if flags & each]
        return cls(frozenset(reached), comparisons)
