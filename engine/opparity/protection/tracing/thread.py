"""Reads and changes the registers and the memory of a traced thread."""

import contextlib
import ctypes
import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opparity.protection.linux import call
from opparity.system.seccomp import machine

_GET_REGISTERS, _SET_REGISTERS, _GENERAL = 0x4204, 0x4205, 1
_PATH_MAX = 4096
# A function may use this much below its stack pointer.
_RED_ZONE = 128
# No call accepts it as a pointer or as a descriptor.
_INVALID = -1


class _Layout(NamedTuple):
    """Positions in the kernel's `user_regs_struct`, and the size of a `syscall` instruction."""

    size: int
    number: int
    arguments: tuple[int, ...]
    result: int
    stack: int
    counter: int
    instruction: int


_LAYOUTS = (
    _Layout(27, 15, (14, 13, 12, 7, 9, 8), 10, 19, 16, 2),
    _Layout(34, 8, (0, 1, 2, 3, 4, 5), 0, 31, 32, 4),
)


class StackTooShort(Exception):
    """The stack has yet to grow to `address`, which only the thread's own access can make it."""

    def __init__(self, address: int) -> None:
        self.address = address


class Thread:
    """A traced thread, which is stopped in a system call.

    Changes to `arguments` take effect in `start`, and are undone in `finish`.
    """

    def __init__(self, identity: int) -> None:
        self.id = identity
        self._layout = layout = _LAYOUTS[machine()]
        self._registers = (ctypes.c_long * layout.size)()
        self._transfer(_GET_REGISTERS)
        self._before = list(self._registers)
        self.number = self._before[layout.number]
        self.arguments = [self._before[index] for index in layout.arguments]
        self._free = self._before[layout.stack] - _RED_ZONE
        self._afterwards: Callable[[int], int] | None = None
        self._repeats = False

    def descriptor(self, position: int) -> int:
        """An argument as a C int, such as a file descriptor."""
        return ctypes.c_int(self.arguments[position]).value

    def read(self, address: int, size: int) -> bytes:
        with self._memory() as memory:
            return os.pread(memory, size, address)

    def read_path(self, position: int) -> str:
        """Reads the string that an argument points to. A null pointer gives an empty one."""
        if not self.arguments[position]:
            return ""
        path, end, _ = self.read(self.arguments[position], _PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(path)

    def write(self, address: int, data: bytes) -> None:
        with self._memory() as memory:
            if os.pwrite(memory, data, address) != len(data):
                raise OSError(errno.EFAULT, "")

    def replace(self, position: int, data: bytes) -> None:
        """Points an argument at these bytes, which are put below the stack."""
        self._free = (self._free - len(data) - 1) & ~15
        try:
            self.write(self._free, data + b"\0")
        except OSError:
            raise StackTooShort(self._free) from None
        self.arguments[position] = self._free

    def afterwards(self, change_result: Callable[[int], int]) -> None:
        self._afterwards = change_result

    def skip_with(self, result: int) -> None:
        """Makes the call do nothing, and return this result."""
        self.arguments = [_INVALID] * len(self.arguments)
        self._afterwards = lambda _: result

    def grow_stack(self, positions: tuple[int, ...], address: int) -> None:
        """Has the kernel grow the stack by reading an empty name there, and repeats the call."""
        self.arguments = [self._before[index] for index in self._layout.arguments]
        for position in positions:
            self.arguments[position] = address
        self._repeats = True

    def start(self) -> bool:
        """Writes the changed arguments, and says whether `finish` must follow the call."""
        for index, value in zip(self._layout.arguments, self.arguments, strict=True):
            self._registers[index] = value
        if is_changed := list(self._registers) != self._before:
            self._transfer(_SET_REGISTERS)
        return is_changed or self._afterwards is not None

    def finish(self) -> None:
        """Restores the arguments after the call, and sets its result."""
        layout, registers = self._layout, self._registers
        self._transfer(_GET_REGISTERS)
        result = registers[layout.result]
        for index in layout.arguments:
            registers[index] = self._before[index]
        if not self._repeats:
            registers[layout.result] = self._afterwards(result) if self._afterwards else result
        else:
            registers[layout.counter] -= layout.instruction
            if layout.result not in layout.arguments:
                registers[layout.result] = self.number
        self._transfer(_SET_REGISTERS)

    def _transfer(self, request: int) -> None:
        registers = self._registers
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
        call("ptrace", request, self.id, _GENERAL, vector)

    @contextlib.contextmanager
    def _memory(self) -> Iterator[int]:
        memory = os.open(f"/proc/{self.id}/mem", os.O_RDWR)
        try:
            yield memory
        finally:
            os.close(memory)
