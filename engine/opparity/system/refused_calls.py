"""The system calls that reach past namespaces, which a sandbox's programs may not make."""

import socket

from opparity.system.seccomp import (
    ALLOW,
    IF_ANY_BIT,
    IF_EQUAL,
    REFUSE,
    assemble,
    machine,
    rule,
    rule_by_argument,
)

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
_X32, _CLONE_NEWUSER = 0x40000000, 0x10000000
_REFUSED_BY_ARGUMENT = {
    # It leads to a virtual machine's host, from any network namespace.
    "socket": ((41, 198), IF_EQUAL, socket.AF_VSOCK),
    # In a new user namespace, a program could mount a file system that no limit covers.
    "clone": ((56, 220), IF_ANY_BIT, _CLONE_NEWUSER),
    "unshare": ((272, 97), IF_ANY_BIT, _CLONE_NEWUSER),
}


def sandbox_filter() -> bytes:
    """The seccomp filter that bubblewrap applies to each program."""
    rules = [rule(numbers[machine()], REFUSE) for numbers in _REFUSED.values()]
    for numbers, test, operand in _REFUSED_BY_ARGUMENT.values():
        rules.append(rule_by_argument(numbers[machine()], 0, test, operand, REFUSE, ALLOW))
    return assemble(rules, refused_from=_X32)
