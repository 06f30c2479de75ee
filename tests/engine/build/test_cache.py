"""The build cache's limit, and its safety under runs that overlap."""

import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from opparity.build.cache import cached, using_cache
from opparity.errors import SetupError


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPPARITY_CACHE_MB", "3")
    return tmp_path / "cache"


def use(cache, key):
    """Nearly a megabyte."""
    entry = cached(cache, key, lambda draft: (draft / "data").write_bytes(os.urandom(1_000_000)))
    # A file's time moves in ticks.
    time.sleep(0.02)
    return entry


def run(cache, *keys):
    with using_cache(cache):
        for key in keys:
            use(cache, key)


def kept(cache):
    return "".join(sorted(path.parent.name for path in cache.glob("*/data")))


def test_the_entries_used_longest_ago_make_room(cache):
    for key in "abcad":
        run(cache, key)
    assert kept(cache) == "acd"


def test_a_run_keeps_all_that_it_uses_until_a_later_one(cache):
    run(cache, *"abcde")
    assert kept(cache) == "abcde"
    run(cache)
    assert kept(cache) == "cde"
    assert list(cache.glob("*.lock")) == []


def test_what_another_run_is_using_stays(cache):
    run(cache, "a", "b")
    with using_cache(cache):
        entry = use(cache, "a")
        for key in "cdef":
            run(cache, key)
        assert (entry / "data").exists()
        assert "b" not in kept(cache)


def test_a_killed_run_holds_nothing_and_its_half_made_entry_goes(cache):
    program = (
        "import os, sys, pathlib; from opparity.build.cache import *\n"
        "with using_cache(cache := pathlib.Path(sys.argv[1])):\n"
        "    cached(cache, 'a', lambda draft: ((draft / 'data').touch(), os._exit(9)))"
    )
    assert subprocess.run([sys.executable, "-c", program, cache]).returncode == 9
    time.sleep(0.02)
    for key in "bcde":
        run(cache, key)
    assert kept(cache) == "cde"
    assert (use(cache, "a") / "data").stat().st_size == 1_000_000


def test_a_run_ends_well_if_another_sweeps_its_marker_first(cache):
    with using_cache(cache):
        (marker,) = (cache / "runs").iterdir()
        marker.unlink()
    run(cache, "a")
    assert kept(cache) == "a"
    assert list((cache / "runs").iterdir()) == []


def test_runs_that_overlap_make_an_entry_once_and_never_see_part_of_one(cache, monkeypatch):
    monkeypatch.setenv("OPPARITY_CACHE_MB", "0")
    together, made = threading.Barrier(6), []

    def make(draft):
        made.append(draft)
        for part in "xyz":
            (draft / part).write_text(part)
            time.sleep(0.002)

    def work(_):
        for key in map(str, range(10)):
            with using_cache(cache):
                together.wait(30)
                entry = cached(cache, key, make)
                assert "".join((entry / part).read_text() for part in "xyz") == "xyz"

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(made) == 10


@pytest.mark.parametrize("text", ["2G", "-1", "1.5", "²"])
def test_a_limit_that_is_no_number_is_named(cache, monkeypatch, text):
    monkeypatch.setenv("OPPARITY_CACHE_MB", text)
    with pytest.raises(SetupError, match=r"OPPARITY_CACHE_MB is .* whole number of megabytes"):
        run(cache)


def test_the_users_own_files_in_the_folder_are_never_trimmed(cache, monkeypatch):
    names = ["weights", "poetry.lock", "paper.draft/text", f"{'0' * 40}/data", "runs/tmpabcd1234"]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("mine")
    run(cache, "a", "b")
    shutil.copytree(cache / "a", cache / "a-copy")
    (cache / "b/notes").write_text("mine")
    monkeypatch.setenv("OPPARITY_CACHE_MB", "0")
    run(cache)
    assert not (cache / "a").exists()
    assert all((cache / name).exists() for name in (*names, "a-copy/data", "b/notes"))
