"""One call of an op, held as arrays so that it can be repeated, altered and saved."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from opparity.arrays import Array, tensor_shape
from opparity.errors import SetupError
from opparity.protocol.results import Phase

CASE_FORMAT = 1

Role = Literal["output", "updated input", "gradient", "double gradient"]
Layout = Literal["plain", "offset", "strided"]


class Key(NamedTuple):
    """Names one result of a call: an output, or the gradient of an input."""

    role: Role
    name: str

    @property
    def order(self) -> int:
        """Of the derivative that it is."""
        return {"gradient": 1, "double gradient": 2}.get(self.role, 0)

    @property
    def is_gradient(self) -> bool:
        return self.order > 0

    def __str__(self) -> str:
        return f"{self.role} of {self.name}" if self.is_gradient else f"{self.role} {self.name}"


@dataclass(frozen=True)
class Call:
    """The arguments of one call of an op, and the gradients that flow into its outputs.

    In `args` and `kwargs`, `{"$tensor": name}` stands for `inputs[name]`. A complex tensor's array
    is real, with a last axis for the two parts.

    Attributes:
        earlier: The inputs' dtypes in a call on other values that is to come just before.
        unknown: For each input, the axes that a static program declares as -1.
    """

    op: str
    name: str
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: dict[str, Array]
    dtypes: dict[str, str]
    wanted: list[str] = field(default_factory=list)
    incoming: dict[str, Array] = field(default_factory=dict)
    second: dict[str, Array] = field(default_factory=dict)
    layout: Layout = "plain"
    phase: Phase = "forward"
    keep_ties: bool = False
    static: bool = False
    coarse: bool = False
    ordinary: bool = False
    seed: int = 0
    earlier: dict[str, str] = field(default_factory=dict)
    unknown: dict[str, list[int]] = field(default_factory=dict)

    @property
    def attributes(self) -> str:
        """The arguments that are not tensors, in a form that can be compared."""
        given = [repr(value) for value in (*self.args, *self.kwargs.values()) if value is not None]
        return ", ".join(text for text in given if "$tensor" not in text)

    @property
    def elements(self) -> int:
        """How many its inputs hold together."""
        return sum(array.size for array in self.inputs.values())

    def shape(self, name: str) -> tuple[int, ...]:
        return tensor_shape(self.inputs[name], self.dtypes[name])

    def arguments(self, tensors: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return fill_tensors(self.args, tensors), fill_tensors(self.kwargs, tensors)


def fill_tensors(value: Any, tensors: dict[str, Any]) -> Any:
    """Undoes `take_tensors`."""
    if isinstance(value, dict) and "$tensor" in value:
        return tensors[value["$tensor"]]
    return _map_items(value, lambda item, _: fill_tensors(item, tensors))


def take_tensors(value: Any, name: str, is_tensor: Callable[[Any], bool], found: Any) -> Any:
    """Moves the tensors in an argument to `found`, and returns the argument as a Call holds it."""
    if is_tensor(value):
        found[name] = value
        return {"$tensor": name}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and abs(value) < 3e38:
        # A kernel's `float` attribute is rounded on its way in, so the reference's must be too.
        return float(np.float32(value))
    return _map_items(value, lambda item, at: take_tensors(item, f"{name}[{at}]", is_tensor, found))


def map_floats(value: Any, convert: Callable[[float], float]) -> Any:
    if isinstance(value, float):
        return convert(value)
    return _map_items(value, lambda item, _: map_floats(item, convert))


def _map_items(value: Any, convert: Callable[[Any, Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(convert(item, index) for index, item in enumerate(value))
    if type(value) is dict:
        return {key: convert(item, key) for key, item in value.items()}
    return value


_ARRAY_FIELDS = ("inputs", "incoming", "second")


def call_parts(call: Call) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
    """Splits a call into its plain values and its tables of arrays."""
    plain = {f.name: getattr(call, f.name) for f in fields(call) if f.name not in _ARRAY_FIELDS}
    return plain, {group: getattr(call, group) for group in _ARRAY_FIELDS}


def call_from(plain: dict[str, Any], tables: dict[str, Any]) -> Call:
    """Undoes `call_parts`."""
    return Call(**plain, **tables)


def save_call(call: Call, path: Path) -> None:
    """Writes a replay file, unless an argument is an object that JSON cannot hold."""
    plain, tables = call_parts(call)
    try:
        header = json.dumps({"format": CASE_FORMAT, "call": plain})
    except TypeError:
        return
    arrays: dict[str, Any] = {
        f"{group}/{name}": array for group, table in tables.items() for name, array in table.items()
    }
    # Renamed into place, since the op may crash the process while a smaller case is written.
    draft = path.with_name(f"draft-{path.name}")
    np.savez_compressed(draft, header=np.array(header), **arrays)
    draft.replace(path)


def load_call(path: Path) -> Call:
    """Reads a replay file."""
    try:
        with np.load(path, allow_pickle=False) as saved:
            header = json.loads(str(saved["header"]))
            if header["format"] > CASE_FORMAT:
                raise SetupError(f"{path} was saved by a newer opparity. Upgrade to replay it.")
            groups: dict[str, Any] = {group: {} for group in _ARRAY_FIELDS}
            for entry in saved.files:
                group, _, name = entry.partition("/")
                if name:
                    groups[group][name] = saved[entry]
        return call_from(header["call"], groups)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not a saved case"
        raise SetupError(
            f"{path} cannot be replayed: {reason}. Give the file that a failed check names."
        ) from error
