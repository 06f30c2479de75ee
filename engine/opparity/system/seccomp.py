"""Refuses the system calls that reach past namespaces, as a seccomp filter for bubblewrap."""

import errno
import platform
import socket
import struct

# The numbers on x86-64, and on 64-bit ARM.
_MACHINES = ("x86_64", "aarch64")
_ARCHITECTURES = (0xC000003E, 0xC00000B7)
_REFUSED = {
    # Keyrings may hold the user's credentials.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # No filter sees what these are asked for. The C library falls back to `clone`.
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
    # No check needs these, and each opens much of the kernel.
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_X32, _CLONE_NEWUSER = 0x40000000, 0x10000000
_REFUSED_BY_ARGUMENT = {
    # It leads to a virtual machine's host, from any network namespace.
    "socket": ((41, 198), _IF_EQUAL, socket.AF_VSOCK),
    # In a new user namespace, a program could mount a file system that no limit covers.
    "clone": ((56, 220), _IF_ANY_BIT, _CLONE_NEWUSER),
    "unshare": ((272, 97), _IF_ANY_BIT, _CLONE_NEWUSER),
}
# An instruction is a code, how many to skip if its test holds and if not, and an operand.
_ALLOW, _REFUSE = (_RETURN, 0, 0, 0x7FFF0000), (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


def seccomp_filter() -> bytes:
    if platform.machine() not in _MACHINES:
        raise OSError(f"there is no filter of system calls for {platform.machine()}")
    machine = _MACHINES.index(platform.machine())
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), _REFUSE]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), _REFUSE]
    for numbers in _REFUSED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[machine]), _REFUSE]
    for numbers, test, operand in _REFUSED_BY_ARGUMENT.values():
        program += [(_IF_EQUAL, 0, 4, numbers[machine]), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
        program += [(test, 0, 1, operand), _REFUSE, _ALLOW]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, _ALLOW])
