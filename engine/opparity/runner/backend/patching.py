"""Hooks into Paddle's own functions and classes, which last as long as the process."""

import functools
from collections.abc import Callable
from typing import Any


def intercept(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """`hook` gets the function that it replaces, and then that function's arguments."""
    inner = getattr(owner, name)

    @functools.wraps(inner)
    def outer(*args: Any, **kwargs: Any) -> Any:
        return hook(inner, *args, **kwargs)

    setattr(owner, name, outer)


def on_creation(base: Any, tell: Callable[[Any], None]) -> None:
    """Not in `__init__`, which a copy skips, as does AdamW that of its base class."""

    def create(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        made = object.__new__(cls)
        tell(made)
        return made

    base.__new__ = staticmethod(create)
