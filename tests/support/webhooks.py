"""Webhooks as each forge's documentation describes them, with none of the API's own code."""

import base64
import hmac
import itertools
import json
import time
from urllib.parse import quote

from tests.support.service import Api


def hex_hmac(secret, body):
    return hmac.new(secret.encode(), body, "sha256").hexdigest()


def github(secret, body, delivery, event="push"):
    signature = f"sha256={hex_hmac(secret, body)}"
    return {
        "X-Hub-Signature-256": signature,
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": delivery,
    }


def gitlab(secret, body, delivery, event="Push Hook"):
    return {"X-Gitlab-Token": secret, "X-Gitlab-Event": event, "Idempotency-Key": delivery}


def gitlab_signed(secret, body, delivery, event="Push Hook"):
    mac = hmac.digest(base64.b64decode(secret[6:]), f"{delivery}.17.".encode() + body, "sha256")
    return {
        "webhook-signature": f"v1,older v1,{base64.b64encode(mac).decode()}",
        "webhook-id": delivery,
        "webhook-timestamp": "17",
        "X-Gitlab-Event": event,
    }


def gitea(secret, body, delivery, event="push"):
    signature = hex_hmac(secret, body)
    return {"X-Gitea-Signature": signature, "X-Gitea-Event": event, "X-Gitea-Delivery": delivery}


def gitea_forgejo(*arguments):
    return {name.replace("Gitea", "Forgejo"): value for name, value in gitea(*arguments).items()}


def gitee(secret, body, delivery, event="Push Hook"):
    return {"X-Gitee-Token": secret, "X-Gitee-Event": event}


def gitee_signed(secret, body, delivery, event="Push Hook", age=0):
    timestamp = str(int((time.time() - age) * 1000))
    mac = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), "sha256")
    token = quote(base64.b64encode(mac), safe="")
    return {"X-Gitee-Token": token, "X-Gitee-Timestamp": timestamp, "X-Gitee-Event": event}


SENDERS = {"github": github, "gitlab": gitlab, "gitea": gitea, "gitee": gitee}
# In the order: github, gitlab, gitea, gitee.
ACTIONS = {
    "open": ("opened", "open", "opened", "open"),
    "push": ("synchronize", "update", "synchronized", "update"),
    "edit": ("edited", "update", "edited", "update"),
    "close": ("closed", "close", "closed", "close"),
    "reopen": ("reopened", "reopen", "reopened", "reopen"),
    "assign": ("assigned", "approved", "assigned", "assign"),
}


def pull_payload(forge, action, sha, second, number=7, target="main", fork=False, before=None):
    word = dict(zip(SENDERS, ACTIONS[action], strict=True))[forge]
    clock = f"12:{second // 60:02}:{second % 60:02}"
    if forge == "gitlab":
        request = {
            "action": word,
            "iid": number,
            "state": "closed" if action == "close" else "opened",
            "last_commit": {"id": sha},
            "source_branch": "topic",
            "target_branch": target,
            "source_project_id": 2 if fork else 1,
            "target_project_id": 1,
            "updated_at": f"2026-01-31 {clock} UTC",
        }
        moved = {"oldrev": before or "f" * 40} if action == "push" else {}
        return {"object_kind": "merge_request", "object_attributes": request | moved}
    own = {"id": 1, "full_name": "team/ops"}
    source = {"id": 2, "full_name": "stranger/ops", "clone_url": "/the/fork"} if fork else own
    pull = {
        "number": number,
        "state": "closed" if action == "close" else "open",
        "updated_at": f"2026-01-31T{clock}" + ("Z" if forge == "github" else "+08:00"),
        "head": {"sha": sha, "ref": "topic", "repo": source},
        "base": {"sha": "e" * 40, "ref": target, "repo": own},
    }
    moved = {"before": before} if forge == "github" and action == "push" else {}
    return {"action": word, "pull_request": pull} | moved


class Hooks:
    """One forge's webhook. Each event is a second after the last, unless it is given its own."""

    def __init__(self, url, forge, secret, project="ops"):
        self.url, self.forge, self._secret, self._project = url, forge, secret, project
        self._numbers = itertools.count(1)

    def send(self, payload, event, delivery=None):
        body = json.dumps(payload).encode()
        delivery = delivery or f"id-{next(self._numbers)}"
        headers = SENDERS[self.forge](self._secret, body, delivery, event)
        with Api(self.url, token=None) as client:
            path = f"/projects/{self._project}/hooks/{self.forge}"
            return client.post(path, content=body, headers=headers)

    def push(self, sha, ref="refs/heads/main", before="0" * 40, delivery=None):
        payload = {"ref": ref, "before": before, "after": sha, "checkout_sha": sha}
        event = "Push Hook" if self.forge in ("gitlab", "gitee") else "push"
        return self.send(payload, event, delivery).raise_for_status().json()

    def pull(self, action, sha, second=None, delivery=None, **details):
        second = next(self._numbers) if second is None else second
        payload = pull_payload(self.forge, action, sha, second, **details)
        return self.send(payload, self.pull_event, delivery).raise_for_status().json()

    @property
    def pull_event(self):
        return "Merge Request Hook" if self.forge in ("gitlab", "gitee") else "pull_request"
