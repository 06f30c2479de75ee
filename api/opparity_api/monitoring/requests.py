"""Counts and times this process's requests. No label holds anything that a caller chose."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opparity_api.common.lookups import API_PREFIX

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}
_OTHER = "other"


class RequestMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.count = Counter(
            "opparity_http_requests",
            "Requests that this server has answered.",
            ["method", "route", "status"],
            registry=registry,
        )
        self.seconds = Histogram(
            "opparity_http_request_seconds",
            "The time until a reply began.",
            ["route"],
            buckets=(0.01, 0.05, 0.25, 1, 5),
            registry=registry,
        )


class MeasureRequests:
    """Middleware that counts and times each request, by its route's pattern."""

    def __init__(self, app: ASGIApp, metrics: RequestMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, is_answered = time.monotonic(), False

        def record(status: int) -> None:
            route = _pattern(scope)
            method = scope["method"] if scope["method"] in _METHODS else _OTHER
            self._metrics.count.labels(method, route, status).inc()
            self._metrics.seconds.labels(route).observe(time.monotonic() - began)

        async def watch(message: Message) -> None:
            nonlocal is_answered
            if message["type"] == "http.response.start":
                is_answered = True
                record(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, watch)
        except Exception:
            # The 500 is sent from further out.
            if scope["type"] == "http" and not is_answered:
                record(500)
            raise


def _pattern(scope: Scope) -> str:
    if (path := getattr(scope.get("route"), "path", None)) is None:
        return _OTHER
    # Later versions of FastAPI leave a router's prefix out of its routes' paths.
    prefix = API_PREFIX if scope["path"].startswith(f"{API_PREFIX}/") else ""
    return f"{prefix}{path.removeprefix(API_PREFIX)}"
