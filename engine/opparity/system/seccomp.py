"""Assembles seccomp filters: the small programs with which the kernel screens system calls.

A system call's number comes as a pair, for x86-64 and then for 64-bit ARM.
"""

import errno
import functools
import os
import struct
from collections.abc import Iterable

_MACHINES = ("x86_64", "aarch64")
_ARCHITECTURES = (0xC000003E, 0xC00000B7)

# An opcode, how many instructions to skip if its test holds and if not, and an operand.
Instruction = tuple[int, int, int, int]

_LOAD, IF_EQUAL, _IF_AT_LEAST, IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
# Offsets in the kernel's `seccomp_data`.
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16

ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
TRACE = (_RETURN, 0, 0, 0x7FF00000)
REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.ENOSYS)


@functools.cache
def machine() -> int:
    """Which number of each pair holds here. Raises OSError on any other machine."""
    if (name := os.uname().machine) not in _MACHINES:
        raise OSError(errno.ENOSYS, f"there is no table of system calls for {name}")
    return _MACHINES.index(name)


def rule(number: int, action: Instruction) -> list[Instruction]:
    return [(IF_EQUAL, 0, 1, number), action]


def rule_by_argument(
    number: int, position: int, test: int, operand: int, then: Instruction, otherwise: Instruction
) -> list[Instruction]:
    """A rule whose action depends on a `test` of one argument against `operand`."""
    argument = (_LOAD, 0, 0, _ARGUMENTS + 8 * position)
    return [(IF_EQUAL, 0, 4, number), argument, (test, 0, 1, operand), then, otherwise]


def assemble(rules: Iterable[list[Instruction]], refused_from: int) -> bytes:
    """A filter that applies the rules, and allows the calls that none of them names.

    It refuses another architecture's calls, and every number from `refused_from` on.
    """
    program = [(_LOAD, 0, 0, _ARCHITECTURE), (IF_EQUAL, 1, 0, _ARCHITECTURES[machine()]), REFUSE]
    program += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, refused_from), REFUSE]
    program += [instruction for each in rules for instruction in each]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, ALLOW])
