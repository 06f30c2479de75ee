"""`opparity.log`, by which a training script hands over its metrics."""

from collections.abc import Callable, Mapping
from typing import Any

# Takes a name, and the value and the step as the script gave them.
receivers: list[Callable[[Any, Any, Any], None]] = []
# A report keeps this many metrics, and looks at this many of the last values of each.
MOST_METRICS, TAIL = 100, 1000


def log(
    name: str | Mapping[str, Any] | None = None,
    value: Any = None,
    step: int | None = None,
    **values: Any,
) -> None:
    """Keeps metrics with the run: `log("accuracy", 0.9)`, `log(accuracy=0.9)`, or with a dict.

    `step` is by default the step that was last taken. Outside opparity this does nothing.
    """
    for receive in receivers:
        named = name if isinstance(name, Mapping) else {} if name is None else {name: value}
        for key, number in {**named, **values}.items():
            receive(key, number, step)
