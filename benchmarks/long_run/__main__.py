"""Uploads a generated run of a million steps on 64 ranks, and times its page against a short run's.

At that size it needs 6 GB in the temporary folder.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.history.__main__ import MOST_GROWTH, fetch, in_turns, open_job
from benchmarks.long_run.generating import SPIKE, odd_steps, write_run
from opparity_cli.server.serve import http_server
from opparity_db.service import open_service
from opparity_db.settings import Settings
from tests.support.servers import program, running_postgres
from tests.support.service import ADMIN_TOKEN, Api
from tests.support.uploads import upload

_SHORT = 1000, 2
_PAGE = "/projects/{name}/runs/{name}"
_PATHS = (_PAGE, f"{_PAGE}/chart", f"/api/v1{_PAGE}", "/projects/{name}")


def add_run(api: Api, run: Path, steps: int, ranks: int) -> None:
    """Gives the run a public project of its own name."""
    write_run(run, steps, ranks)
    api.create("/projects", name=run.name, repo_url="/none", public=True)
    began = time.perf_counter()
    size = upload(api, run, run.name)
    uploaded = time.perf_counter()
    api.read(_PAGE.format(name=run.name))
    print(
        f"{steps:,} steps on {ranks} ranks: {size / 2**20:,.1f} MiB went up in "
        f"{uploaded - began:.1f} s, and the first read took {time.perf_counter() - uploaded:.2f} s"
    )


def shows_the_odd_steps(api: Api, page: str, steps: int) -> bool:
    lines = api.get(f"{page}/chart").raise_for_status().json()["lines"]
    drawn = {point for line in lines for point in zip(line["steps"], line["values"], strict=True)}
    is_shown = drawn.issuperset(zip(odd_steps(steps), (SPIKE, "NaN"), strict=True))
    print(f"One rank's spike and NaN are {'' if is_shown else 'not '}in the chart of all ranks")
    return is_shown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--openings", type=int, default=7)
    parser.add_argument("--postgres", action="store_true", help="In place of SQLite.")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(running_postgres()) if arguments.postgres else None
        settings = Settings(home=home, database_url=postgres and postgres.new_database())
        service = stack.enter_context(open_service(settings))
        url = stack.enter_context(http_server(service, ADMIN_TOKEN, 0))
        api = stack.enter_context(Api(url))
        add_run(api, home / "short", *_SHORT)
        add_run(api, home / "long", arguments.steps, arguments.ranks)

        def both(path: str) -> list[str]:
            return [url + path.format(name=name) for name in ("short", "long")]

        is_shown = shows_the_odd_steps(api, both(_PAGE)[1], arguments.steps)
        print("The short run, the long one, and the ratio")
        for path in _PATHS:
            in_turns(path, [partial(fetch, api, each) for each in both(path)], arguments.rounds)
        chromium = stack.enter_context(sync_playwright()).chromium
        executable = program("chromium", "chromium-browser", "google-chrome")
        browser = stack.enter_context(chromium.launch(executable_path=executable))
        openings = [partial(open_job, browser, page) for page in both(_PAGE)]
        ratio = in_turns("the run's page in Chromium", openings, arguments.openings)
    return 0 if is_shown and ratio <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
