"""Takes passwords, the server's paths, the workers' host names and source out of a report."""

import re
from collections.abc import Iterable
from typing import Any

from opparity_db.models import Job, Project

_SECRET, PATH, _HOST = "***", "[path]", "[host]"

# To the end of the word, since a password may hold any character, or its URL may be cut short.
_PASSWORD = re.compile(r"""(?<=://)[^\s/:\[]*:(?!\d{1,5}(?![^\s/?#'",.:;)\]]))\S+""")
# Each keeps its first group.
_OTHER_SECRETS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://)[^\s/]+(?=@)",
        r"""(?<![^\s'"(])()[\w.%+-]+:[^\s'"(/@]+(?=@(?!GRAD)\w)""",
        # What urllib makes of a URL with a password. Paddle's `x@GRAD` is none.
        r"""(['"])[^\s'"]+(?=@(?-i:[a-z0-9])[\w.-]*['"])""",
        r"(nonnumeric port: .)[^\s]+(?=@|['\"])",
        r"""([?&][\w.-]+=|password=)['"]?[^\s&'"]+""",
    )
)

_IN_PATH = r"""[^\s'"`<>|,;:()\[\]{}]"""
_BEFORE_PATH = r"""(?<![^\s'"`<>|,;:=(\[{])(?:-[A-Za-z]+)?|file://|\\[nt]"""
_ABSOLUTE_PATH = re.compile(
    rf"""(?P<quote>['"])(?P<quoted>/[\w.][^\n'"]*)(?=(?P=quote))"""
    # A folder's name may have a space in it.
    rf"|(?P<before>{_BEFORE_PATH})(?P<bare>/[\w.]{_IN_PATH}*(?: [\w.-]+/{_IN_PATH}*)*)(?<!\.)"
)
# A traceback is of little use without these.
_SOURCE_FILE = re.compile(r"[\w+.-]+\.(?:py|c|cc|cpp|cu|h|hpp|cuh|so|toml)")
_WAITING_FOR = re.compile(r"^Waiting for the worker \S+\.")
# Programs read these, and a host may well be called `gpu`.
_IDENTIFIERS = frozenset(
    {"id", "check", "kind", "subject", "verdict", "state", "device", "dtype", "mode", "phase"}
    | {"replay", "captures", "isolation"}
)
# A project may be public while its repository is not.
_SOURCE_TEXT = "source_text"


class Redactor:
    """Redacts text.

    It finds paths by their form, and needs `paths` only for the unusual ones.
    """

    def __init__(self, paths: Iterable[str] = ()) -> None:
        odd = {path for path in paths if not re.fullmatch(f"{_IN_PATH}*", path)}
        self._odd_paths = sorted(odd, key=len, reverse=True)
        self._hosts: set[str] = set()

    def add_worker(self, name: str | None) -> None:
        """Redacts this worker's name and its host's from now on."""
        if name:
            host = re.sub(r"-\d+-[0-9a-f]{4}$", "", name)
            self._hosts |= {name, host, host.partition(".")[0]} - {"", "localhost"}

    def text(self, text: str) -> str:
        text = _WAITING_FOR.sub("Waiting for a worker.", _without_secrets(text))
        for path in self._odd_paths:
            text = text.replace(path, "/path")
        if "/" in text:
            text = _ABSOLUTE_PATH.sub(_shortened, text)
        for host in sorted((each for each in self._hosts if each in text), key=len, reverse=True):
            text = re.sub(rf"(?<![\w\[]){re.escape(host)}(?!\w)", _HOST, text)
        return text

    def json(self, value: Any, key: str = "") -> Any:
        """Returns a copy of the value, with each text in it redacted."""
        if isinstance(value, str):
            return _without_secrets(value) if key in _IDENTIFIERS else self.text(value)
        if isinstance(value, dict):
            return {
                name: self.json(item, name) for name, item in value.items() if name != _SOURCE_TEXT
            }
        if isinstance(value, list):
            return [self.json(item, key) for item in value]
        return value


def redactor_for(job: Job) -> Redactor:
    """Returns a Redactor for a status or a comment, which all the repository's readers can see."""
    redactor = Redactor(paths_of(job.project))
    redactor.add_worker(job.worker)
    return redactor


def paths_of(project: Project) -> list[str]:
    """Returns the folders and programs on the workers that a project's settings name."""
    data = project.data.values() if isinstance(project.data, dict) else [project.data]
    named = [project.repo_url.removeprefix("file://"), project.python, *data]
    return [*filter(is_path, filter(None, [*named, *(project.submodule_sources or ())]))]


def is_path(place: str) -> bool:
    return place.startswith(("/", "file://"))


def _without_secrets(text: str) -> str:
    if ":" in text or "=" in text:
        text = _PASSWORD.sub(_without_password, text)
        for pattern in _OTHER_SECRETS:
            text = pattern.sub(rf"\1{_SECRET}", text)
    return text


def _without_password(match: re.Match[str]) -> str:
    _, at, address = match[0].rpartition("@")
    return f"{_SECRET}@{address}" if at else _SECRET


def _shortened(match: re.Match[str]) -> str:
    name = (match["quoted"] or match["bare"]).rpartition("/")[2]
    before = match["quote"] or match["before"]
    return f"{before}{PATH}/{name}" if _SOURCE_FILE.fullmatch(name) else f"{before}{PATH}"
