"""GitLab sends the secret itself or, from 19.0, a signature of the id, the time and the body."""

import base64
from functools import partial
from urllib.parse import quote

from pydantic import BaseModel

from opparity_api.forges import events
from opparity_api.forges.base import Delivery, Status, matches, signature
from opparity_api.forges.client import ForgeClient, ForgeRejected
from opparity_api.forges.events import Change, PullEvent, Push, PushPayload, parse

SECONDS_BETWEEN_POSTS = 0.0

_CHANGES: dict[str, Change] = {
    "open": "open",
    "reopen": "open",
    "update": "edit",
    "close": "close",
    "merge": "close",
}
_STATES = {"failure": "failed", "error": "failed", "cancelled": "canceled"}


class _Action(BaseModel):
    object_attributes: events.Action = events.Action()


class _MergeRequest(BaseModel):
    iid: events.Number
    state: str = "opened"
    oldrev: str | None = None
    last_commit: events.HeadCommit | None = None
    target_branch: events.Branch
    source_project_id: int | None = None
    target_project_id: int | None = None
    updated_at: events.Time | None = None


class _MergePayload(BaseModel):
    object_attributes: _MergeRequest


def is_authentic(delivery: Delivery, secret: str) -> bool:
    if matches(delivery.header("x-gitlab-token"), secret):
        return True
    key = base64.b64decode(secret.removeprefix("whsec_"))
    prefix = f"{delivery.header('webhook-id')}.{delivery.header('webhook-timestamp')}."
    expected = base64.b64encode(signature(key, prefix.encode() + delivery.body)).decode()
    offered = delivery.header("webhook-signature").split()
    return any(matches(one, f"v1,{expected}") for one in offered)


def read_event(delivery: Delivery) -> Push | PullEvent | None:
    event = delivery.header("x-gitlab-event")
    delivery_id = delivery.header("webhook-id", "idempotency-key")
    if event == "Merge Request Hook":
        return _read_merge_request(delivery.body, delivery_id)
    if event not in ("Push Hook", "Tag Push Hook"):
        return None
    payload = parse(PushPayload, delivery.body, "push")
    return payload.push(payload.checkout_sha, delivery_id)


def _read_merge_request(body: bytes, delivery_id: str) -> PullEvent | None:
    if (change := _CHANGES.get(parse(_Action, body).object_attributes.action)) is None:
        return None
    request = parse(_MergePayload, body).object_attributes
    if request.last_commit is None:
        return None
    if request.state in ("closed", "merged"):
        change = "close"
    elif change == "edit" and request.oldrev:
        change = "open"
    source = request.source_project_id
    return PullEvent(
        change=change,
        number=request.iid,
        ref=f"refs/merge-requests/{request.iid}/head",
        sha=request.last_commit.id,
        before=request.oldrev,
        target=request.target_branch,
        is_fork=source is None or source != request.target_project_id,
        updated_at=request.updated_at,
        delivery_id=delivery_id,
    )


def headers(token: str) -> dict[str, str]:
    return {"PRIVATE-TOKEN": token}


def post_status(client: ForgeClient, status: Status) -> None:
    try:
        # With no ref it joins the commit's own pipeline, where a new one could hide a failure.
        _post_on(client, status, None)
    except ForgeRejected as refusal:
        # A fork's commit is on no branch.
        if refusal.status != 404 or not status.ref.startswith("refs/merge-requests/"):
            raise
        _post_on(client, status, status.ref)


def _post_on(client: ForgeClient, status: Status, ref: str | None) -> None:
    post = partial(
        client.send,
        "POST",
        f"{_project(client)}/statuses/{status.sha}",
        name=status.context,
        ref=ref,
        description=status.description,
        target_url=status.link,
    )
    state = _STATES.get(status.state, status.state)
    try:
        post(state=state)
    except ForgeRejected as refusal:
        if refusal.status != 400 or "Cannot transition" not in str(refusal):
            raise
        # An unfinished status can neither be reworded nor go back to pending. A new one can.
        post(state="canceled")
        post(state=state)


def comments_path(client: ForgeClient, number: int) -> str:
    return f"{_project(client)}/merge_requests/{number}/notes"


def edit_comment(client: ForgeClient, number: int, comment_id: int, body: str) -> None:
    client.send("PUT", f"{comments_path(client, number)}/{comment_id}", body=body)


def _project(client: ForgeClient) -> str:
    return f"/projects/{quote(client.repository, safe='')}"
