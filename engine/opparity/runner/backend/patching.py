"""Installs hooks in Paddle's functions and classes. They last as long as the process."""

import functools
from collections.abc import Callable
from typing import Any


def intercept(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Replaces `owner.name` with `hook`, which gets the original and then its arguments."""
    inner = getattr(owner, name)

    @functools.wraps(inner)
    def outer(*args: Any, **kwargs: Any) -> Any:
        return hook(inner, *args, **kwargs)

    setattr(owner, name, outer)


def on_creation(base: Any, callback: Callable[[Any], None]) -> None:
    """Reports each new instance from `__new__`, as copies and AdamW skip the base's `__init__`."""

    def create(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = object.__new__(cls)
        callback(made)
        return made

    base.__new__ = staticmethod(create)
