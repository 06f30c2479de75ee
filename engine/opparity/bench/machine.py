"""Describes the machine in a benchmark's report."""

import hashlib
import json
import platform
from typing import Any

from opparity.system.hardware import find_processor, kernel_file, memory_bytes
from opparity.system.processes import usable_cores


def describe_machine(gpus: list[str]) -> dict[str, Any]:
    """The machine's facts, and their fingerprint. Only times with equal ones are comparable."""
    processor = find_processor()
    facts = {
        "cpu": processor.model,
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_gib": round(memory_bytes() / 2**30),
        "kernel": platform.release(),
        "virtual": "hypervisor" in (processor.features or "").split(),
        "governor": kernel_file("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "gpus": gpus,
    }
    known = {name: fact for name, fact in facts.items() if fact not in ("", [])}
    everything = json.dumps([known, processor.features], sort_keys=True)
    return known | {"fingerprint": hashlib.sha256(everything.encode()).hexdigest()[:16]}
