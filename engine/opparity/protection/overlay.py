"""Makes a layer from mounts: overlayfs where writes are likely, and all else read-only."""

import contextlib
import errno
import fcntl
import os
import re
import stat
import struct
import zlib

from opparity.protection.layer import MEMORY, Layer, is_within
from opparity.protection.linux import call
from opparity.system.locks import locked

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_MOUNT_SETATTR, _AT_CWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_CAPABILITIES_VERSION = 0x20080522
_FLOCK = struct.Struct("hhqqi4x")
# Programs seldom write to these, and a socket cannot be reached through an overlay.
_SYSTEM = re.compile(r"s?bin|boot|dev|etc|lib\w*|lost\+found|proc|run|snap|sys|usr|var")


def enter(layer: Layer) -> None:
    """Moves this process into a mount namespace that has the layer's overlays."""
    folder = os.getcwd()
    # Its lock tells later processes where the mounts are, so it stays open, across `exec` too.
    name = f"members-{zlib.crc32(ascii(list(layer.shared)).encode())}"
    members = os.open(f"{layer.folder}/{name}", os.O_RDWR | os.O_CREAT, 0o600)
    os.set_inheritable(members, True)
    with locked(layer.folder):
        users = os.stat("/proc/self/ns/user").st_ino
        if not _join(members):
            _unshare()
            _mount(layer)
        if os.stat("/proc/self/ns/user").st_ino != users:
            # A new user namespace grants every capability, and a script would pass any permission.
            call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
        fcntl.lockf(members, fcntl.LOCK_SH)
    os.chdir(folder)


def _join(members: int) -> bool:
    """Enters the mounts of a process that is in the layer. Two overlays would miss updates."""
    while process := _member(members):
        try:
            for kind in ("user", "mnt"):
                with open(f"/proc/{process}/ns/{kind}", "rb") as theirs:
                    if os.fstat(theirs.fileno()).st_ino != os.stat(f"/proc/self/ns/{kind}").st_ino:
                        call("setns", theirs.fileno(), 0)
            return True
        except OSError:
            if not _has_ended(process):
                raise
    return False


def _member(members: int) -> int | None:
    """The id of a process that is in the layer, found by its lock on the members' file."""
    holder = fcntl.fcntl(members, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    kind, *_, process = _FLOCK.unpack(holder)
    return None if kind == fcntl.F_UNLCK else int(process)


def _has_ended(process: int) -> bool:
    """Whether the process has no memory left. An ending one loses that before its locks."""
    with contextlib.suppress(OSError), open(f"/proc/{process}/statm") as sizes:
        return sizes.read().startswith("0 ")
    return True


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    try:
        # Root needs no user namespace, and in one would lose its access to other users' files.
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        if user == 0:
            raise
        call("unshare", _NEW_USERS | _NEW_MOUNTS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    call("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)


def _mount(layer: Layer) -> None:
    with contextlib.ExitStack() as stack:

        def held(path: str) -> str:
            """A name that survives later mounts, and needs no escaping in an option."""
            descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            return f"/proc/self/fd/{descriptor}"

        targets = _targets(layer)
        shared = {folder: held(folder) for folder in layer.shared}
        own = f"{layer.folder}/mounts-{os.urandom(8).hex()}"
        os.makedirs(memory := f"{own}/memory")
        call("mount", b"tmpfs", os.fsencode(memory), b"tmpfs", 0, None)
        options = {}
        for number, target in enumerate(targets):
            in_memory = is_within(target, MEMORY) and not is_within(layer.repository, MEMORY)
            top, work = memory if in_memory else layer.upper, memory if in_memory else own
            # What cannot be covered stays read-only.
            with contextlib.suppress(OSError):
                _make_ancestors(target, (layer.repository, *layer.places), top)
                os.mkdir(work := f"{work}/{number}")
                lower, upper = held(target), held(top + target)
                options[target] = f"lowerdir={lower},upperdir={upper},workdir={held(work)}"
        writable = [target for target, text in options.items() if _cover(target, text)]
        for folder, source in shared.items():
            call("mount", os.fsencode(source), os.fsencode(folder), None, _BIND | _RECURSIVE, None)
    _set_read_only("/", True)
    for folder in (*writable, *shared):
        _set_read_only(folder, False)
    # A container may have locked it so.
    with contextlib.suppress(PermissionError):
        _set_read_only("/proc", False)
    if not any(is_within(layer.repository, target) for target in writable):
        raise OSError(errno.EROFS, f"no overlay can cover {layer.repository}")


def _cover(target: str, options: str) -> bool:
    """Mounts an overlay on the target, and says whether the kernel allowed it."""
    # Without `volatile`, each unmount would wait for the whole disk to be synced.
    options += ",userxattr,volatile"
    try:
        call("mount", b"overlay", os.fsencode(target), b"overlay", 0, options.encode())
    except OSError:
        return False
    return True


def _targets(layer: Layer) -> list[str]:
    """The folders to cover, each as high as can be, since a file cannot be renamed between two.

    An overlay would hide the mounts below it, so a folder that has any cannot be covered.
    """
    mounts = _mount_points()
    at_the_top = [f"/{name}" for name in os.listdir("/") if not _SYSTEM.fullmatch(name)]
    # One that is a mount may be a server's, and hang.
    plain = [path for path in at_the_top if path not in mounts and not os.path.islink(path)]
    targets = set()
    for place in (layer.repository, *layer.places, *plain):
        for folder in _ancestors(place):
            if not any(mount.startswith(f"{folder}/") for mount in mounts):
                targets.add(folder)
                break
    return sorted(filter(os.path.isdir, targets))


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split(b" ")[4] for line in table]
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), path))
        for path in escaped
    }


def _ancestors(path: str) -> list[str]:
    """From the top down to the path itself, without "/"."""
    names = path.strip("/").split("/")
    return ["/" + "/".join(names[: depth + 1]) for depth, name in enumerate(names) if name]


def _make_ancestors(target: str, places: tuple[str, ...], top: str) -> None:
    """Creates the places' folders in the layer beforehand.

    In a user namespace, the kernel cannot copy up a folder that another user owns.
    """
    for place in (target, *places):
        for folder in _ancestors(place) if is_within(place, target) else ():
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                mode = stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU
                os.mkdir(top + folder)
                os.chmod(top + folder, mode)


def _set_read_only(path: str, read_only: bool) -> None:
    """Makes every mount below the path read-only, or this one mount writable."""
    attributes = struct.pack("4Q", *((_READ_ONLY, 0) if read_only else (0, _READ_ONLY)), 0, 0)
    flags = _AT_RECURSIVE if read_only else 0
    call("syscall", _MOUNT_SETATTR, _AT_CWD, os.fsencode(path), flags, attributes, len(attributes))
