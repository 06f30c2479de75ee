"""Of the folders in TMPDIR, only those that opparity made and no longer uses are removed."""

import json
import os
import shutil
import subprocess
import sys

from opparity.system.cleanup import folders
from opparity.system.cleanup.guard import temporary_folder


def test_a_new_folder_clears_away_only_the_abandoned_ones(tmp_path):
    names = ["dead", "alive", "renamed", "notes"]
    dead, alive, renamed, notes = (tmp_path / f"opparity-{name}" for name in names)
    for folder in (dead, alive, renamed, notes):
        (folder / "inner").mkdir(parents=True)
        (folder / "inner/file").touch()
    for folder in (dead, renamed):
        os.close(folders.mark(str(folder)))
    lock = folders.mark(str(alive))
    copy = shutil.copytree(dead, tmp_path / "opparity-copy")
    kept = renamed.rename(tmp_path / "opparity-kept")
    (dead / "link").symlink_to(notes)
    (dead / "inner").chmod(0)
    (link := tmp_path / "opparity-link").symlink_to(notes)
    with temporary_folder(parent=tmp_path) as own:
        assert own.is_dir()
    os.close(lock)
    assert set(tmp_path.iterdir()) == {alive, notes, copy, kept, link}
    assert all((folder / "inner/file").exists() for folder in tmp_path.iterdir())


def test_the_guard_removes_a_folder_that_was_killed_while_being_made(tmp_path):
    made = [tmp_path / name for name in ("bare", "unwritten", "with a file")]
    for folder in made:
        folder.mkdir()
    for folder in made[1:]:
        (folder / ".opparity-temporary").touch()
    (made[2] / "notes").touch()
    held = json.dumps(list(map(str, made))) + "\n"
    subprocess.run([sys.executable, "-m", "opparity.system.cleanup"], input=held, text=True)
    assert list(tmp_path.iterdir()) == [made[2]]
