"""What the machine's processor and memory are."""

import contextlib
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple


class Processor(NamedTuple):
    """The processor's model, and its features as the kernel lists them, such as "sse2 avx2"."""

    model: str
    features: str | None


def find_processor() -> Processor:
    about = kernel_file("/proc/cpuinfo")
    model = re.search(r"^(?:model name|CPU part)\s*: (.+)", about, re.MULTILINE)
    features = re.search(r"^(?:flags|Features)\s*: (.+)", about, re.MULTILINE)
    return Processor(model[1] if model else platform.processor(), features[1] if features else None)


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def kernel_file(path: str) -> str:
    """The text of a file in /proc or /sys, which is empty if this machine hides it."""
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""
