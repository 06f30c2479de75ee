"""Edits files, and records a folder's state."""


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def snapshot(folder):
    def about(path):
        status = path.lstat()
        return status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()

    return {path: about(path) for path in folder.rglob("*")}
