"""Calls a function in the background, again and again."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opparity_db.database import cause_of

logger = logging.getLogger(__name__)


@contextmanager
def repeating(name: str, seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` at once and then every `seconds`, until exit. A failure is only logged."""
    ended = threading.Event()

    def loop() -> None:
        failure = None
        while not ended.is_set():
            try:
                action()
            except Exception as error:
                # Once for each cause, or an outage would flood the log.
                if failure != (failure := cause_of(error)):
                    logger.warning("The %s failed, and will be tried again: %s", name, failure)
            else:
                if failure is not None:
                    logger.info("The %s works again", name)
                failure = None
            ended.wait(seconds)

    thread = threading.Thread(target=loop, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
