"""A stored result is reused only while all that a check can load is as it was."""

import json

import pytest

from opparity.bisect import outside_files
from opparity.bisect.conditions import conditions_of
from opparity.engine_client import EngineClient
from opparity.git.export import Layout
from opparity.options import RunOptions


@pytest.fixture
def conditions(tmp_path):
    return lambda: conditions_of(EngineClient(RunOptions(cache_dir=tmp_path / "cache")), Layout())


@pytest.mark.parametrize("variable", ["OPPARITY_DATA", "PYTHONPATH", "LD_LIBRARY_PATH"])
def test_an_edit_to_the_last_of_many_files_shows(conditions, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path))
    for number in range(2100):
        (tmp_path / f"{number:04}.so").touch()
    before = conditions()
    assert before is not None
    assert conditions() == before
    (tmp_path / "2099.so").write_text("edited")
    assert conditions() != before


def test_nothing_is_reused_where_the_files_are_too_many_to_list(conditions, tmp_path, monkeypatch):
    monkeypatch.setenv("OPPARITY_DATA", str(tmp_path))
    monkeypatch.setattr(outside_files, "MOST_ENTRIES", 2000)
    assert conditions() is not None
    for number in range(2000):
        (tmp_path / str(number)).touch()
    assert conditions() is None


@pytest.mark.parametrize("how", ["path file", "finder"])
def test_an_edit_to_an_editable_install_shows(tmp_path, how):
    packages, source = tmp_path / "site-packages", tmp_path / "my source"
    (info := packages / "helper-1.0.dist-info").mkdir(parents=True)
    (source / "__pycache__").mkdir(parents=True)
    (source / "helper.py").write_text("K = 2")
    if how == "finder":
        origin = {"dir_info": {"editable": True}, "url": source.as_uri()}
        (info / "direct_url.json").write_text(json.dumps(origin))
    else:
        (packages / "helper.pth").write_text(f"import os\n{source}\n")
    before = outside_files.outside_files_digest(packages, None)
    (source / "__pycache__/helper.pyc").touch()
    assert outside_files.outside_files_digest(packages, None) == before
    (source / "helper.py").write_text("K = 2.01")
    assert outside_files.outside_files_digest(packages, None) != before
