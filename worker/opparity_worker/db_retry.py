"""Waits for a database that is away, so that its outage costs a job nothing but time."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

from sqlalchemy.orm import Session

from opparity.errors import Stopped
from opparity_db.database import Database, cause_of, is_outage

Result = TypeVar("Result")
RETRY_SECONDS = 0.5

logger = logging.getLogger(__name__)


def retry_on_outage(action: Callable[[], Result], give_up: threading.Event) -> Result:
    """Repeats `action` until the database answers. Raises Stopped once `give_up` is set."""
    logged = None
    while True:
        try:
            return action()
        except Exception as error:
            if not is_outage(error):
                raise
            if logged != (logged := cause_of(error)):
                logger.warning("Waiting for the database: %s", logged)
        if give_up.wait(RETRY_SECONDS):
            raise Stopped


class RetryingDatabase(Database):
    """A Database that waits out an outage before each transaction. One under way can still fail."""

    def __init__(self, database: Database, give_up: threading.Event) -> None:
        super().__init__(database.engine)
        self._give_up = give_up

    def read(self) -> Session:
        self._await_answer()
        return super().read()

    def write(self, within: float | None = None) -> AbstractContextManager[Session]:
        self._await_answer()
        return super().write(within)

    def _await_answer(self) -> None:
        retry_on_outage(lambda: self.engine.connect().close(), self._give_up)
