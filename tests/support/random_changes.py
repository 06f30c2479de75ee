"""A program that makes random changes in its folder, and prints each result and the final state."""

import errno
import os
import random
import stat
import sys

NAMES = ["file", "other", "folder", "empty", "link", "door", "new", "deep"]


def write(path, flags, text):
    descriptor = os.open(path, flags)
    try:
        return os.write(descriptor, text)
    finally:
        os.close(descriptor)


def read(path):
    with open(path) as file:
        return file.read()


def state(path):
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        return {name: state(f"{path}/{name}") for name in sorted(os.listdir(path))}
    return os.readlink(path) if stat.S_ISLNK(mode) else (read(path), mode)


def change(rng, top):
    def path():
        names = rng.choices(NAMES, [3, 2, 5, 2, 2, 3, 3, 3], k=rng.choice([1, 1, 1, 2, 2, 3]))
        return rng.choice(["", "", f"{top}/", "folder/../"]) + "/".join(names)

    a, b, text = path(), path(), b"%d" % rng.randrange(1000)
    flags = os.O_WRONLY | sum(
        f for f in (os.O_CREAT, os.O_TRUNC, os.O_APPEND) if rng.random() < 0.6
    )
    changes = {
        "write": lambda: write(a, flags, text),
        "create": lambda: write(a, os.O_WRONLY | os.O_CREAT | os.O_EXCL, text),
        "read": lambda: read(a),
        "list": lambda: sorted((e.name, e.is_dir(follow_symlinks=False)) for e in os.scandir(a)),
        "mkdir": lambda: os.mkdir(a),
        "rmdir": lambda: os.rmdir(a),
        "unlink": lambda: os.unlink(a),
        "rename": lambda: os.rename(a, b),
        "link": lambda: os.link(a, b, follow_symlinks=False),
        "symlink": lambda: os.symlink(b.replace(f"{top}/", ""), a),
        "truncate": lambda: os.truncate(a, 2),
        "chmod": lambda: os.path.isfile(a) and os.chmod(a, 0o700),
    }
    name = rng.choice(sorted(changes))
    try:
        result = changes[name]()
    except OSError as error:
        # Where two errors apply, which comes first is the kernel's affair.
        result = "fails" if name in ("rename", "link") else errno.errorcode[error.errno]
    return f"{name} {a} {b}: {result}".replace(top, "TOP")


if __name__ == "__main__":
    for folder in sorted(os.listdir(home := os.getcwd())):
        os.chdir(top := f"{home}/{folder}")
        rng = random.Random(folder)
        for _ in range(int(sys.argv[1])):
            print(folder, change(rng, top))
        print(state("."))
