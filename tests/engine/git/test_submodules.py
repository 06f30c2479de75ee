"""Submodules in a worker's checkout and in the command's, and where they may come from."""

import itertools
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from opparity.errors import SetupError
from opparity.git import export_limits
from opparity.git.command import Git
from opparity.git.export import Layout
from opparity.git.submodule_urls import SubmoduleNotAllowed, allowed_url
from opparity.git.submodules import Submodules
from opparity.limits import SizeLimit
from opparity_cli.demo.history import git
from opparity_cli.local.repository import Repository
from opparity_worker.job.mirror import fetch_commit
from tests.support.service import commit_files, link_submodule, new_repository

OWN = "https://me:token@git.example/team/ops.git"


@pytest.mark.parametrize(
    ("url", "project", "fetched"),
    [
        ("../lib.git", OWN, "https://me:token@git.example/team/lib.git"),
        ("../../../../evil.example/x", OWN, "https://me:token@git.example/evil.example/x"),
        ("git@GIT.example:team/lib.git", OWN, None),
        ("https://allowed.example:443/lib", OWN, None),
        ("ssh://git@allowed.example:2222/lib", "/srv/ops", None),
        ("../lib", "git@git.example:team/ops", "git@git.example:team/lib"),
        ("../lib", "http://[::1]:81/team/ops", "http://[::1]:81/team/lib"),
        ("http://git.example:81/lib", "http://git.example:81/ops", None),
        ("../lib", "/srv/git/ops", "/srv/git/lib"),
        ("file:///srv/git/my%20lib", "/srv/ops", "/srv/git/my lib"),
    ],
)
def test_allowed_urls(url, project, fetched):
    sources = ["Allowed.example", "allowed.example:2222", "/srv/git"]
    assert allowed_url(url, project, project, sources) == (fetched or url)


@pytest.mark.parametrize(
    ("url", "project"),
    [
        *(
            (url, OWN)
            for url in (
                "",
                "https://other.example/lib",
                "https://git.example.other.example/lib",
                "https://git.example@other.example/lib",
                "https://other.example\\@git.example/lib",
                "https://git.example:6379/lib",
                "https://git.example:99999/lib",
                "ssh://other.example%2f@git.example/lib",
                "ssh://git.example/lib@[other.example]:22/x",
                "ssh://git.example/lib%40%5Bother.example%5D",
                "ssh://-oProxyCommand=x@git.example/lib",
                "git.example:-x",
                "git.example::x",
                "--upload-pack=x",
                "ext::x",
                "../lib\n",
                "/srv/git/lib",
                "file:///srv/git/lib",
            )
        ),
        ("../../-x", "git@git.example:team/ops"),
        ("/srv/git/../secret", "/srv/ops"),
        ("/srv/gitx/lib", "/srv/ops"),
        ("file:///srv/git/%2e%2e/secret", "/srv/ops"),
        ("file://host/srv/git/lib", "/srv/ops"),
        ("../secret", "/srv/ops"),
        ("https://git.example/lib", "/srv/ops"),
    ],
)
def test_refused_urls(url, project):
    with pytest.raises(SubmoduleNotAllowed):
        allowed_url(url, project, project, ["/srv/git"])


@pytest.fixture
def folder(tmp_path):
    numbers = itertools.count()

    def make():
        (made := tmp_path / f"tree {next(numbers)}").mkdir()
        return made

    return make


@pytest.fixture
def check_out(tmp_path, repository, folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def check_out(sources=(), url=str(repository), ref="main"):
        mirror = Git(tmp_path / "mirror.git", 30, threading.Event())
        layout = Layout(submodules=Submodules(url, sources, tmp_path / "mirrors", "Allow it."))
        return layout.export(mirror, fetch_commit(mirror, url, ref).sha, folder())

    return check_out


@pytest.fixture
def library(tmp_path, repository):
    """The project's last two commits hold two versions of it, and it has a submodule itself."""
    inner, library = (new_repository(tmp_path / "libs" / name) for name in ("inner", "lib"))
    link_submodule(library, "deep", "../inner", commit_files(inner, "Inner", {"i.h": "inner"}))
    (repository / "opparity.toml").touch()
    git(repository, "add", "opparity.toml")
    for version in ("old", "new"):
        (library / "lib.h").write_text(version)
        git(library, "add", "lib.h")
        git(library, "commit", "--quiet", "--message", version)
        link_submodule(repository, "third party/lib", "../libs/lib", git(library, "rev-parse", "@"))
    return library


def files_of(tree):
    return {str(path.relative_to(tree.root)): path.read_text() for path in tree.root.rglob("*.h")}


def test_each_commit_gets_its_own_version_and_mirrors_are_kept(check_out, library):
    sources = [str(library.parent)]
    expected = {"third party/lib/lib.h": "new", "third party/lib/deep/i.h": "inner"}
    assert files_of(tree := check_out(sources)) == expected
    assert (tree.left_out, [*tree.root.rglob(".git")]) == ((), [])
    assert files_of(check_out(sources, ref="main~1"))["third party/lib/lib.h"] == "old"
    shutil.rmtree(library.parent)
    assert files_of(check_out(sources)) == expected


def test_a_commit_and_its_submodules_share_one_limit(check_out, library, monkeypatch):
    # Each of the three has fewer.
    monkeypatch.setattr(export_limits, "_FILES", SizeLimit("files in a commit", 6, ""))
    assert check_out().left_out
    with pytest.raises(SetupError, match="limit on files in a commit"):
        check_out([str(library.parent)])


def test_what_is_not_allowed_or_not_there_is_left_out_and_named(check_out, library, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    tree = check_out([str(allowed)])
    assert files_of(tree) == {}
    assert tree.left_out == (
        f"The submodule third party/lib was left out: '{library}' is in no folder among the "
        "allowed submodule sources. Allow it.",
    )
    shutil.rmtree(library.parent / "inner")
    (note,) = check_out([str(library.parent)]).left_out
    assert note.startswith("The submodule third party/lib/deep was left out: ")


def test_a_link_in_an_allowed_folder_leads_nowhere_else(check_out, library, repository, tmp_path):
    (tmp_path / "allowed").mkdir()
    (tmp_path / "allowed/lib").symlink_to(library)
    link_submodule(repository, "third party/lib", "../allowed/lib", git(library, "rev-parse", "@"))
    assert files_of(check_out([str(tmp_path / "allowed")])) == {}


def test_gitmodules_cannot_name_a_path(check_out, library, repository, tmp_path):
    table = f'[submodule "../../x"]\npath = ../escaped\nurl = {library}\nupdate = !touch ran\n'
    (repository / ".gitmodules").write_text(table)
    git(repository, "commit", "--quiet", "--message", "Odd", ".gitmodules")
    assert files_of(check_out([str(tmp_path)])) == {}
    assert not (tmp_path / "escaped").exists()
    (repository / ".gitmodules").write_text("[broken")
    git(repository, "commit", "--quiet", "--message", "Broken", ".gitmodules")
    assert "Fix .gitmodules" in check_out().left_out[0]


def test_over_http_from_the_projects_own_host_with_no_redirect(
    check_out, library, repository, tmp_path
):
    class Forge(SimpleHTTPRequestHandler):
        def do_GET(self):
            if "/moved/" not in self.path:
                return super().do_GET()
            self.send_response(301)
            self.send_header("Location", self.path.replace("/moved/", "/inner/"))
            return self.end_headers()

    inner = library.parent / "inner"
    link_submodule(repository, "moved", "../libs/moved", git(inner, "rev-parse", "@"))
    link_submodule(repository, "local", str(inner), git(inner, "rev-parse", "@"))
    for name, source in {"ops": repository, "libs/lib": library, "libs/inner": inner}.items():
        git(tmp_path, "clone", "--quiet", "--bare", str(source), f"forge/{name}")
        git(tmp_path / "forge" / name, "update-server-info")
    with HTTPServer(("127.0.0.1", 0), partial(Forge, directory=tmp_path / "forge")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tree = check_out([str(tmp_path)], f"http://127.0.0.1:{server.server_port}/ops")
        server.shutdown()
    assert sorted(files_of(tree)) == ["third party/lib/deep/i.h", "third party/lib/lib.h"]
    local, moved = tree.left_out
    assert "its URL is a local path" in local
    assert "301" in moved


def test_the_command_uses_the_users_clones_or_else_allowed_sources(
    library, repository, folder, monkeypatch
):
    def base():
        return Repository(repository, "main~1", threading.Event()).check_out("base", folder())

    assert "git submodule update --init" in base().left_out[0]
    with monkeypatch.context() as patch:
        patch.setenv("OPPARITY_SUBMODULE_SOURCES", f"git.example, {library.parent}")
        assert files_of(base())["third party/lib/lib.h"] == "old"
    git(
        repository,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "update",
        "--init",
        "--recursive",
    )
    shutil.rmtree(library.parent)
    assert files_of(base()) == {"third party/lib/lib.h": "old", "third party/lib/deep/i.h": "inner"}
    assert (repository / "third party/lib/lib.h").read_text() == "new"
    assert git(repository, "status", "--porcelain") == ""
