"""The forges' APIs on loopback, with the limits that their documentation and source give."""

import itertools
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "forge-token-for-tests"
HANG_UP = "hang up"


class GitHub:
    """A fake of GitHub's API for statuses and comments.

    `faults` answer the next requests in turn. Each is a reply, a function that may return one
    once the request has taken effect, or HANG_UP.
    """

    credentials = ("Authorization", f"Bearer {TOKEN}")
    routes = (
        ("POST", r"/repos/team/ops/statuses/(\w{40})", "add_status"),
        ("GET", r"/repos/team/ops/issues/(\d+)/comments", "list_comments"),
        ("POST", r"/repos/team/ops/issues/(\d+)/comments", "add_comment"),
        ("PATCH", r"/repos/team/ops/issues/comments/(\d+)", "edit_comment"),
    )
    longest_comment, page_size = 65_536, 100

    def __init__(self):
        self.statuses, self.comments, self.requests, self.faults = [], [], [], []
        self.ids = itertools.count(1)

    def answer(self, method, target, headers, body):
        self.requests.append((method, target))
        fault = self.faults.pop(0) if self.faults else None
        if fault and not callable(fault):
            return fault
        if headers.get(self.credentials[0]) != self.credentials[1]:
            return 401, {"message": f"Bad credentials: {headers.get(self.credentials[0])}"}
        address = urlsplit(target)
        for verb, pattern, name in self.routes:
            if verb == method and (match := re.fullmatch(f"/api{pattern}", address.path)):
                reply = getattr(self, name)(match[1], body or parse_qs(address.query))
                return (fault and fault()) or reply
        return 404, {"message": "Not Found"}

    def add_status(self, sha, status):
        text = status["description"]
        if status["state"] not in ("pending", "success", "failure", "error"):
            return 422, {"message": "Validation Failed: state"}
        if len(text) > 140 or any(ord(each) > 0xFFFF for each in text):
            return 422, {"message": "Validation Failed: description"}
        if len(self.history(sha, status["context"])) >= 1000:
            return 422, {"message": "This SHA and context has reached the maximum"}
        self.statuses.append(status | {"sha": sha})
        return 201, status

    def list_comments(self, number, query):
        found = [each for each in self.comments if each["number"] == int(number)]
        if self.page_size is None:
            return 200, found
        end = int(query["page"][0]) * self.page_size
        more = {"Link": '</somewhere/else>; rel="next"'} if end < len(found) else {}
        return 200, found[end - self.page_size : end], more

    def add_comment(self, number, comment):
        if len(comment["body"]) > self.longest_comment:
            return 422, {"message": "Body is too long"}
        self.comments.append({"id": next(self.ids), "number": int(number)} | comment)
        return 201, self.comments[-1]

    def edit_comment(self, comment_id, edit):
        if len(edit["body"]) > self.longest_comment:
            return 422, {"message": "Body is too long"}
        for comment in self.comments:
            if comment["id"] == int(comment_id):
                comment.update(edit)
                return 200, comment
        return 404, {"message": "Not Found"}

    def history(self, sha, context="opparity/ops/equivalence/cpu"):
        return [each for each in self.statuses if (each["sha"], each["context"]) == (sha, context)]

    def state(self, *which):
        return next((each["state"] for each in reversed(self.history(*which))), None)


class Gitea(GitHub):
    credentials = ("Authorization", f"token {TOKEN}")
    page_size = None


class GitLab(GitHub):
    credentials = ("PRIVATE-TOKEN", TOKEN)
    routes = (
        ("POST", r"/projects/team%2Fops/statuses/(\w{40})", "add_status"),
        ("GET", r"/projects/team%2Fops/merge_requests/(\d+)/notes", "list_comments"),
        ("POST", r"/projects/team%2Fops/merge_requests/(\d+)/notes", "add_comment"),
        ("PUT", r"/projects/team%2Fops/merge_requests/\d+/notes/(\d+)", "edit_comment"),
    )
    longest_comment = 1_000_000
    on_no_branch = ()

    def add_status(self, sha, status):
        state, now = status["state"], self.state(sha, status["name"])
        has_pipeline = any(each["sha"] == sha for each in self.statuses)
        if sha in self.on_no_branch and not has_pipeline and "ref" not in status:
            return 404, {"message": "404 References for commit Not Found"}
        if state not in ("pending", "running", "success", "failed", "canceled"):
            return 400, {"error": "state does not have a valid value"}
        if len(status["description"]) > 255:
            return 400, {"message": {"description": ["is too long"]}}
        if (now, state) in [("pending", "pending"), ("running", "pending"), ("running", "running")]:
            return 400, {"message": f"Cannot transition status via :enqueue from :{now}"}
        self.statuses.append(status | {"sha": sha, "context": status["name"]})
        return 201, status


FAKE_FORGES = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}


@contextmanager
def serving(forge):
    """Sets `forge.settings` to those of a project that posts to it."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = forge.answer(self.command, self.path, self.headers, sent and json.loads(sent))
            if reply == HANG_UP:
                return
            status, value, headers = (*reply, {})[:3]
            body = json.dumps(value).encode()
            self.send_response(status)
            for name, text in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(text))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PATCH = do_PUT = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        forge.settings = {
            "forge": type(forge).__name__.lower(),
            "forge_url": f"http://127.0.0.1:{server.server_port}/api",
            "forge_repository": "team/ops",
            "forge_token": TOKEN,
        }
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield forge
        finally:
            server.shutdown()
            thread.join()
