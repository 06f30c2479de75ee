"""The machine's fingerprint. Times from machines with different ones say nothing of each other."""

import contextlib
import hashlib
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from opparity.system.processes import usable_cores


def describe_machine(gpus: list[str]) -> dict[str, Any]:
    processors = _read("/proc/cpuinfo")
    model = re.search(r"^(?:model name|CPU part)\s*: (.+)", processors, re.MULTILINE)
    features = re.search(r"^(?:flags|Features)\s*: (.+)", processors, re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    facts = {
        "cpu": model[1] if model else platform.processor(),
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_gib": round(memory / 2**30),
        "kernel": platform.release(),
        "virtual": bool(features and "hypervisor" in features[1].split()),
        "governor": _read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "gpus": gpus,
    }
    known = {name: fact for name, fact in facts.items() if fact not in ("", [])}
    everything = json.dumps([known, features and features[1]], sort_keys=True)
    return known | {"fingerprint": hashlib.sha256(everything.encode()).hexdigest()[:16]}


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""
