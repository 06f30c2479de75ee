"""The proof of a delivery, and pushes."""

import base64
import json
from urllib.parse import urlencode

import pytest

from tests.support.service import Api, assert_problem, on_sqlite
from tests.support.webhooks import (
    gitea,
    gitea_forgejo,
    gitee,
    gitee_signed,
    github,
    gitlab,
    gitlab_signed,
)

pytestmark = on_sqlite

SHA, TAG_OBJECT, ZEROS = "a" * 40, "b" * 40, "0" * 40
PUSH = {"ref": "refs/heads/main", "before": ZEROS, "after": SHA, "checkout_sha": SHA}
WRONG_SECRET = "whsec_" + base64.b64encode(b"wrong").decode()


@pytest.fixture
def secret(api):
    return api.register("/repository")["webhook_secret"]


@pytest.fixture
def post(url):
    with Api(url, token=None) as forge:
        yield lambda name, body, headers: forge.post(
            f"/projects/ops/hooks/{name}", content=body, headers=headers
        )


@pytest.fixture
def deliver(post, secret):
    def deliver(sender, payload, delivery, *event, secret=secret):
        body = json.dumps(payload).encode()
        return post(sender.__name__.split("_")[0], body, sender(secret, body, delivery, *event))

    return deliver


def queued(api):
    return [(job["ref"], job["commit"]) for job in api.read("/projects/ops/jobs")["items"]]


@pytest.mark.parametrize(
    "sender", [github, gitlab, gitlab_signed, gitea, gitea_forgejo, gitee, gitee_signed]
)
def test_only_a_new_authentic_push_makes_a_job(api, deliver, sender):
    assert_problem(deliver(sender, PUSH, "1", secret=WRONG_SECRET), 401, "webhook_secret")
    assert_problem(deliver(sender, PUSH | {"after": "--option"}, "2"), 400, "after")
    assert_problem(deliver(sender, [], "3"), 400, "Cannot read the push")
    for ignored in (
        deliver(sender, {"zen": "No repository here"}, "4", "ping"),
        deliver(sender, PUSH, "5", "pull_request"),
        deliver(sender, PUSH, "6", "Merge Request Hook"),
        deliver(sender, PUSH | {"after": ZEROS, "checkout_sha": None, "head_commit": None}, "7"),
        deliver(sender, PUSH | {"ref": "refs/notes/commits"}, "8"),
    ):
        assert (ignored.status_code, ignored.json()["result"]) == (200, "ignored")
    assert queued(api) == []

    first, again = deliver(sender, PUSH, "9"), deliver(sender, PUSH, "9")
    assert (first.status_code, again.status_code) == (202, 200)
    assert again.json() == {"result": "duplicate", "job": first.json()["job"]}
    deliver(sender, PUSH | {"ref": "refs/heads/other"}, "10")
    assert queued(api) == [("refs/heads/other", SHA), ("refs/heads/main", SHA)]


def test_an_annotated_tag_queues_its_commit(api, deliver):
    tag = PUSH | {"ref": "refs/tags/v1", "after": TAG_OBJECT}
    deliver(github, tag | {"head_commit": {"id": SHA}}, "1")
    deliver(gitlab, tag, "2", "Tag Push Hook")
    deliver(gitee, tag | {"after": SHA}, "3", "Tag Push Hook")
    deliver(gitea, tag | {"head_commit": {"id": SHA}}, "4")
    assert queued(api) == [("refs/tags/v1", SHA)] * 4


@pytest.mark.parametrize("sender", [github, gitlab, gitea, gitee])
def test_a_pushs_base_is_where_its_ref_was(api, deliver, sender):
    for before in ("c" * 40, ZEROS, None, "--option"):
        deliver(sender, PUSH | {"before": before}, str(before))
    bases = [job["base"] for job in api.read("/projects/ops/jobs")["items"]]
    assert bases == [None, None, None, "c" * 40]


def test_github_may_send_a_form(api, post, secret):
    body = urlencode({"payload": json.dumps(PUSH)}).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    post("github", body, github(secret, body, "1") | form)
    assert queued(api) == [("refs/heads/main", SHA)]


def test_what_is_not_proven_is_refused(api, post, secret):
    body = json.dumps(PUSH).encode()
    for forge, sender in [("github", github), ("gitea", gitea), ("gitlab", gitlab_signed)]:
        assert_problem(post(forge, body + b" ", sender(secret, body, "1")), 401)
    for forge in ("github", "gitlab", "gitea", "gitee"):
        assert_problem(post(forge, body, {}), 401)
    assert_problem(post("gitea", body, github(secret, body, "1")), 401)
    assert_problem(post("gitlab", body, {"X-Gitlab-Token": "é".encode()}), 401)
    assert_problem(post("gitee", body, gitee_signed(secret, body, "1", age=7200)), 401)
    assert_problem(post("bitbucket", body, {}), 404, "github, gitlab, gitea, gitee")
    assert_problem(post("github", bytes(25 * 2**20 + 1), {}), 413, "25 MiB")
    assert queued(api) == []


def test_a_delivery_does_not_tell_whether_a_project_exists(api, post):
    def answers():
        replies = [post(forge, b"{}", {}) for forge in ("github", "gitlab", "bitbucket")]
        return [(reply.status_code, reply.text) for reply in replies]

    absent = answers()
    api.register("/repository")
    assert answers() == absent
