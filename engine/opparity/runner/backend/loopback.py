"""Keeps Paddle's own servers on the loopback interface.

Its store listens on every interface, with no setting to change that, and whoever reaches it can
steer the ranks. So the calls of `bind` in Paddle's libraries are pointed at a function of ours.
"""

import ctypes
import functools
import mmap
import os
import socket
import struct
from pathlib import Path

import paddle

from opparity.errors import SetupError
from opparity.system.elf import import_slots

_LIBC = ctypes.CDLL(None)
_BIND = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, use_errno=True)
_real_bind = _BIND(("bind", _LIBC))
# By family: where the host lies in an address, and what stands for this machine alone.
_HOSTS = {
    socket.AF_INET: (4, socket.inet_aton("127.0.0.1")),
    socket.AF_INET6: (8, socket.inet_pton(socket.AF_INET6, "::1")),
}


def _bind(descriptor: int, pointer: int, size: int) -> int:
    address = bytearray(ctypes.string_at(pointer, size))
    start, host = _HOSTS.get(struct.unpack_from("H", address)[0], (0, b""))
    if not any(address[start : start + len(host)]):
        address[start : start + len(host)] = host
    return int(_real_bind(descriptor, bytes(address), size))


_REPLACEMENT = _BIND(_bind)


@functools.cache
def listen_on_loopback_only() -> None:
    slots = [
        start + offset
        for library, start in _paddles_libraries().items()
        for offset in import_slots(library, "bind")
    ]
    if not slots:
        raise SetupError(
            f"The ranks of Paddle {paddle.__version__} cannot be kept off the network, since none "
            "of its libraries calls `bind` as expected. Use a Paddle that opparity supports."
        )
    for slot in slots:
        page = ctypes.c_void_p(slot - slot % mmap.PAGESIZE)
        _LIBC.mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.c_void_p.from_address(slot).value = ctypes.cast(_REPLACEMENT, ctypes.c_void_p).value


def _paddles_libraries() -> dict[Path, int]:
    """Returns the address of each of Paddle's libraries that is loaded."""
    folder, starts = Path(paddle.__file__).resolve().parent, {}
    # Last first, so that each keeps its lowest address.
    for line in reversed(Path("/proc/self/maps").read_bytes().splitlines()):
        if b"/" in line:
            starts[Path(os.fsdecode(line[line.index(b"/") :]))] = int(line.partition(b"-")[0], 16)
    return {
        path: at for path, at in starts.items() if path.is_relative_to(folder) and path.exists()
    }
