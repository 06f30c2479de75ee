"""Receives the scalars that a script gives to `opparity.log` or to VisualDL."""

import contextlib
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opparity import scalars
from opparity.runner.backend.patching import intercept
from opparity.system.imports import after_import
from opparity.text import plain

_LONGEST_NAME = 200


def listen(keep: Callable[[str, float, int | None], None]) -> None:
    """Calls `keep` with the name, value and step of each scalar. It imports no Paddle.

    What is no number is passed over, since a metric is never worth the end of a run.
    """

    def receive(name: Any, value: Any, step: Any) -> None:
        with contextlib.suppress(Exception):
            number = float(value.item() if hasattr(value, "item") else value)
            name = plain(str(name)[:_LONGEST_NAME])
            keep(name, number, None if step is None else operator.index(step))

    def one(tag: Any, value: Any, step: Any, *_: Any, **__: Any) -> None:
        receive(tag, value, step)

    def several(main_tag: Any, tag_scalar_dict: Any, step: Any, *_: Any, **__: Any) -> None:
        for tag, value in tag_scalar_dict.items():
            receive(f"{main_tag}/{tag}", value, step)

    def watch(visualdl: ModuleType) -> None:
        for method, read in (("add_scalar", one), ("add_scalars", several)):
            with contextlib.suppress(AttributeError):
                intercept(visualdl.LogWriter, method, _also(read))

    scalars.receivers.append(receive)
    after_import("visualdl", watch)


def _also(read: Callable[..., None]) -> Callable[..., Any]:
    def hook(write: Callable[..., Any], writer: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = write(writer, *args, **kwargs)
        with contextlib.suppress(Exception):
            read(*args, **kwargs)
        return result

    return hook
