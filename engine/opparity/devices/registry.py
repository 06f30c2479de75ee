"""The list of devices, from which the manifest, the command and the service all take theirs."""

from typing import TYPE_CHECKING, Literal

from opparity.devices.base import Device
from opparity.devices.cpu import Cpu
from opparity.devices.cuda import Cuda
from opparity.devices.cuda_sim import CudaSimulator
from opparity.errors import SetupError
from opparity.text import nearest

DEVICES: dict[str, Device] = {device.name: device for device in [Cpu(), Cuda(), CudaSimulator()]}

DEVICE_NAMES = tuple(DEVICES)
DEFAULT_DEVICE = Cpu.name

# Pydantic validates a field of this type, and lists the names in its schemas.
if TYPE_CHECKING:
    DeviceName = str
else:
    DeviceName = Literal[DEVICE_NAMES]


def find_device(name: str) -> Device:
    """The device that a user named. Raises SetupError if there is none."""
    if name not in DEVICES:
        raise SetupError(f'There is no device "{name}". {nearest(name, DEVICES)}')
    return DEVICES[name]


def device_label(name: str) -> str:
    """A stored name, as a sentence has it. A newer version may have stored one that we lack."""
    return DEVICES[name].label if name in DEVICES else name


def device_option(name: str | None) -> list[str]:
    """The words that choose this device on a command line. The default needs none."""
    return ["--device", name] if name and name != DEFAULT_DEVICE else []
