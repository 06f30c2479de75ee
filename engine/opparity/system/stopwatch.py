"""Times another process, so that a busy machine does not make a slow one look hung."""

import contextlib
import time
from pathlib import Path

# Among many spinning threads, one is always waiting. This share of the time counts regardless.
_LEAST_SHARE = 0.05


class Stopwatch:
    """Counts the seconds since it was made, except those in which a process waited for a core."""

    def __init__(self, pid: int) -> None:
        self._threads = Path(f"/proc/{pid}/task")
        self._began, self._waited, self._waits = time.monotonic(), 0.0, self._read_waits()

    def seconds(self) -> float:
        """Ask often, since the wait of a thread that has ended can no longer be read."""
        before, self._waits = self._waits, self._read_waits()
        # Threads can wait at the same time, so their waits are not added up.
        self._waited += max((w - before.get(t, 0.0) for t, w in self._waits.items()), default=0.0)
        elapsed = time.monotonic() - self._began
        return max(elapsed - self._waited, _LEAST_SHARE * elapsed)

    def _read_waits(self) -> dict[Path, float]:
        waits = {}
        with contextlib.suppress(OSError):
            for thread in self._threads.iterdir():
                with contextlib.suppress(OSError):
                    waits[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
        return waits
