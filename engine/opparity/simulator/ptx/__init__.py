"""Parses PTX, the assembly language that nvcc compiles device code to."""


class Unsupported(Exception):
    """The PTX uses something that the simulator does not implement."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name
