"""Counts the blocks of code that need a pool to keep what it has."""

import contextlib
from collections.abc import Callable, Iterator


class Holders:
    """It is true while anyone holds the pool. `on_leaving` is called after each holder has left."""

    def __init__(self, on_leaving: Callable[[], None]) -> None:
        # A list, whose `append` and `pop` need no lock.
        self._holders: list[None] = []
        self._on_leaving = on_leaving

    def __bool__(self) -> bool:
        return bool(self._holders)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._holders.append(None)
        try:
            yield
        finally:
            self._holders.pop()
            self._on_leaving()
