"""Answers every error with an RFC 9457 problem document, or with a page in the dashboard."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode, urlsplit

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from opparity_api.common.caller import identify
from opparity_api.common.lookups import API_PREFIX
from opparity_api.dashboard.render import render, with_query
from opparity_db.auth.encryption import WrongKey
from opparity_db.columns import storable_text
from opparity_db.database import is_full
from opparity_db.pagination import BadCursor
from opparity_db.queue.jobs import KeyReused, QueueFull
from opparity_db.runs.uploads import Conflict, RunExpired, RunTooLarge

_MEDIA_TYPE = "application/problem+json"
# The refusals whose own text is the whole answer.
_STATUSES: dict[type[Exception], int] = {
    Conflict: 409,
    RunExpired: 410,
    RunTooLarge: 413,
    KeyReused: 422,
}

logger = logging.getLogger(__name__)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "A problem document",
        "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    def refused(request: Request, error: HTTPException) -> Response:
        detail = error.detail
        if detail == HTTPStatus(error.status_code).phrase:  # From the router, not from a route.
            detail = (
                f"There is no route {request.method} {request.url.path}. "
                f"{API_PREFIX}/openapi.json lists the routes."
            )
        return _answer(request, error.status_code, detail, error.headers)

    @app.exception_handler(RequestValidationError)
    def invalid(request: Request, error: RequestValidationError) -> Response:
        return _answer(request, 422, " ".join(map(_explain, error.errors())))

    @app.exception_handler(BadCursor)
    def bad_cursor(request: Request, error: BadCursor) -> Response:
        return _answer(request, 422, f"cursor: {error}")

    def explained(request: Request, error: Exception) -> Response:
        return _answer(request, _STATUSES[type(error)], str(error))

    for refusal in _STATUSES:
        app.add_exception_handler(refusal, explained)

    @app.exception_handler(QueueFull)
    def queue_full(request: Request, error: QueueFull) -> Response:
        return _answer(request, 429, str(error), {"Retry-After": "60"})

    @app.exception_handler(WrongKey)
    def wrong_key(request: Request, error: WrongKey) -> Response:
        logger.error("%s", error)
        return _answer(request, 503, str(error))

    @app.exception_handler(OperationalError)
    def database_away(request: Request, error: OperationalError) -> Response:
        logger.warning("The database failed: %s", error.orig)
        detail = (
            "The database's disk is full, so nothing was stored. An operator must make room."
            if is_full(error)
            else "The database is not answering. Try again shortly."
        )
        return _answer(request, 503, detail, {"Retry-After": "5"})

    @app.exception_handler(Exception)
    def crashed(request: Request, error: Exception) -> Response:
        return _answer(request, 500, "The server failed. Its log has the details.")


def _explain(fault: Mapping[str, Any]) -> str:
    """Words a validation error. It never quotes the input, which may hold a password."""
    if fault["type"] == "json_invalid" or tuple(fault["loc"]) == ("body",):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    field = ".".join(map(str, fault["loc"][1:]))
    return f"{field}: {fault['msg'].removeprefix('Value error, ')}."


def _answer(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=storable_text(detail))
    path = request.url.path
    if path.startswith(API_PREFIX) or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse(problem.model_dump(), status, headers, media_type=_MEDIA_TYPE)
    if status == 401:
        return RedirectResponse(f"/sign-in?{urlencode({'next': _page_of(request)})}", 303)
    if status in (404, 405):  # No route has looked at who is asking.
        with suppress(OperationalError):
            identify(request)
    page = render(request, "problem.html", status, problem=problem)
    page.headers.update(headers or {})
    return page


def _page_of(request: Request) -> str:
    """Returns the page to come back to after signing in.

    For a form, it is the form's page.
    """
    if request.method == "GET":
        return with_query(request)
    with suppress(ValueError):
        return urlsplit(request.headers.get("Referer", "/")).path
    return "/"
