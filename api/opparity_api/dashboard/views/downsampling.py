"""Chooses the few steps of a long curve that draw the same picture as all of them."""

from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

Values = npt.NDArray[np.float64]
# About one for each two pixels of a chart.
BUCKETS = 300


def steps_to_draw(curves: Iterable[Values], start: int, stop: int) -> npt.NDArray[np.intp]:
    """Returns the steps to draw: in each bucket, each curve's lowest and highest value.

    It also keeps the bucket's first NaN and first infinities. So no spike and no NaN is lost, and
    every point that is drawn is a real one.
    """
    if stop - start <= 4 * BUCKETS:
        return np.arange(start, stop)
    width, kept = -(-(stop - start) // BUCKETS), [np.array([start, stop - 1])]
    for curve in curves:
        if not len(values := curve[start:stop]):
            continue
        buckets = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
        finite, firsts = np.isfinite(buckets), np.arange(len(buckets)) * width
        found = [
            firsts + np.where(finite, buckets, np.inf).argmin(axis=1),
            firsts + np.where(finite, buckets, -np.inf).argmax(axis=1),
            np.array([len(values) - 1]),
        ]
        for is_kind in (np.isnan(buckets), np.isposinf(buckets), np.isneginf(buckets)):
            found.append((firsts + is_kind.argmax(axis=1))[is_kind.any(axis=1)])
        kept.append(start + np.concatenate(found))
    return np.unique(np.concatenate(kept))
