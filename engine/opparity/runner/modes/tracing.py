"""Hands a workload's model to `paddle.jit.to_static`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import paddle

# Takes a batch's tensors by name, and returns a list of tensors.
Body = Callable[[dict[str, Any]], list[Any]]


class Traced(paddle.nn.Layer):  # type: ignore[misc]
    """One program that takes a list of tensors and returns one, whatever the model's signature.

    `body` is not rewritten, so it must pass the workload's own code through `compat.converted`.
    """

    def __init__(self, model: Any, names: list[str], body: Body, spec: Any = None) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self._error: Exception | None = None

        def run_body(tensors: list[Any]) -> list[Any]:
            try:
                return body(dict(zip(names, tensors, strict=True)))
            except Exception as error:
                self._error = error
                raise

        self._body = run_body
        paddle.jit.to_static(self, input_spec=spec and [spec], full_graph=True)

    @paddle.jit.not_to_static
    def forward(self, tensors):  # type: ignore[no-untyped-def]
        return self._body(tensors)

    @property
    def program(self) -> Any:
        return self.forward.main_program

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Raises the original error of traced code, not Paddle's copy with a listing in front."""
        try:
            yield
        except Exception as copy:
            raise self._error or copy from None
