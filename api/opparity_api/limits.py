"""Limits the size of a request's body, and the rate of a caller's requests."""

import ipaddress
import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opparity_api.common.caller import TheCaller
from opparity_api.common.lookups import API_PREFIX
from opparity_db.settings import Settings

_WEBHOOK = re.compile(rf"{API_PREFIX}/projects/[^/]+/hooks/[^/]+$")
_MOST_CALLERS = 50_000


class BodyLimit:
    """Middleware that refuses a large body as a route reads it, so a chunked one is limited too."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        setting = "max_webhook_mb" if _WEBHOOK.search(scope["path"]) else "max_body_mb"
        megabytes = getattr(self._settings, setting)
        most, received = megabytes * 2**20, 0
        declared = int(Headers(scope=scope).get("Content-Length", 0))

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= most:
                message = await receive()
                if (received := received + len(message.get("body", b""))) <= most:
                    return message
            raise HTTPException(
                413,
                f"The body is over {megabytes:g} MiB. Send less, or have the operator raise "
                f"OPPARITY_{setting.upper()}.",
            )

        return await self._app(scope, receive_within_limit, send)


class RateLimiter:
    """A token bucket for each caller. It refills evenly, and holds at most a minute's requests."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute, self._clock = per_minute, clock
        self._left: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def take(self, key: str) -> int:
        """Counts a request. Returns 0 if it may go ahead, or else the seconds until one may."""
        now, per_second = self._clock(), self.per_minute / 60
        left, then = self._left.pop(key, (self.per_minute, now))
        left = min(self.per_minute, left + (now - then) * per_second)
        self._left[key] = (left - 1 if left >= 1 else left, now)
        if len(self._left) > _MOST_CALLERS:
            self._left.popitem(last=False)
        return 0 if left >= 1 else math.ceil((1 - left) / per_second)


async def limit_rate(request: Request, caller: TheCaller) -> None:
    """Refuses a caller who is over the rate. It is a coroutine so that the counts need no lock."""
    rates: RateLimiter = request.app.state.rates
    if seconds := rates.take(caller.token_digest or _anonymous_key(request)):
        raise HTTPException(
            429,
            f"That is more than {rates.per_minute:,} requests a minute "
            f"(OPPARITY_MAX_REQUESTS_PER_MINUTE). Try again in {seconds} s.",
            {"Retry-After": str(seconds)},
        )


def _anonymous_key(request: Request) -> str:
    """Returns the key under which an anonymous caller's requests are counted."""
    address = request.client.host if request.client else ""
    try:
        # One machine commonly has a whole /64.
        whole = ipaddress.IPv6Address(address)
        address = str(whole.ipv4_mapped or int(whole) >> 64)
    except ValueError:
        pass
    # A forge does not send a delivery again, so readers at its address must not use up its share.
    return f"{address} webhooks" if _WEBHOOK.search(request.scope["path"]) else address
