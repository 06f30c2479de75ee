"""Of the folders in TMPDIR, only those that opparity made and no longer uses are removed."""

import os
import shutil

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
