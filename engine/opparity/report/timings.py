"""Where a run's time went."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping

_WORTH_SHOWING = 0.05


class Timings:
    """Seconds by name, in the order in which each began. Safe to share among threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: dict[str, float] = {}

    def add(self, name: str, seconds: float) -> None:
        with self._lock:
            self._seconds[name] = self._seconds.get(name, 0) + seconds

    @contextlib.contextmanager
    def of(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.add(name, time.monotonic() - began)

    def rounded(self) -> dict[str, float]:
        with self._lock:
            return {name: round(seconds, 3) for name, seconds in self._seconds.items()}


def describe_timings(timings: Mapping[str, float]) -> str:
    """Puts a report's timings into words. They follow each other, and so add up."""
    parts = [
        f"{name} {seconds:.1f}" for name, seconds in timings.items() if seconds >= _WORTH_SHOWING
    ]
    return f"Took {sum(timings.values()):.1f} s{': ' if parts else ''}{', '.join(parts)}."
