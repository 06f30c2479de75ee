"""The protocols that a forge's module implements."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from opparity_api.forges.client import ForgeClient
from opparity_api.forges.events import PullEvent, Push
from opparity_db.history.deciding_jobs import StatusState

# GitHub's limit, which is the least.
LONGEST_DESCRIPTION = 140


@dataclass(frozen=True)
class Delivery:
    """A webhook's request, before it is verified."""

    headers: Mapping[str, str]
    body: bytes

    def header(self, *names: str) -> str:
        """Returns the first of these headers that was sent, or the empty string."""
        return next((self.headers[name] for name in names if name in self.headers), "")


@dataclass(frozen=True)
class Status:
    """A commit status, as it is posted. `ref` is where the commit was found."""

    sha: str
    ref: str
    context: str
    state: StatusState
    description: str
    link: str | None


class Forge(Protocol):
    """A forge whose webhooks can be read."""

    def is_authentic(self, delivery: Delivery, secret: str) -> bool:
        """Whether the forge signed the delivery. It looks only at the raw bytes."""

    def read_event(self, delivery: Delivery) -> Push | PullEvent | None:
        """Returns None for an event that can start or stop no job. Raises BadPayload."""


class ForgeWithStatuses(Forge, Protocol):
    """A forge that also takes commit statuses and comments."""

    SECONDS_BETWEEN_POSTS: float

    def headers(self, token: str) -> dict[str, str]: ...

    def post_status(self, client: ForgeClient, status: Status) -> None: ...

    def comments_path(self, client: ForgeClient, number: int) -> str:
        """Returns the path at which a pull request's comments are listed and added."""

    def edit_comment(
        self, client: ForgeClient, number: int, comment_id: int, body: str
    ) -> None: ...


def signature(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def matches(given: str, expected: str) -> bool:
    """Compares in constant time, and as bytes, because a header may hold more than ASCII."""
    return hmac.compare_digest(given.encode(), expected.encode())
