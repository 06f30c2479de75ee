"""The most that opparity accepts of anything that a repository controls.

Each lies well above real use, and is there so that a slip is refused by name instead of filling
the machine. docs/reference/limits.md lists them. The runner imports this module.
"""

from dataclasses import dataclass

from opparity.errors import SetupError

_MIB = 1 << 20


@dataclass(frozen=True)
class SizeLimit:
    """The largest size of something, and the error for one that is larger."""

    name: str
    most: int
    remedy: str
    is_bytes: bool = False

    def __str__(self) -> str:
        return f"{self.most // _MIB:,} MiB" if self.is_bytes else f"{self.most:,}"

    def refusal(self, found: int) -> str:
        """Bytes are not counted to the end, so their number would mislead."""
        amount = "more" if self.is_bytes else f"{found:,}"
        return f"expected at most {self}, found {amount} (the limit on {self.name}). {self.remedy}"

    def require(self, found: int, of: str) -> None:
        if found > self.most:
            raise SetupError(f"{of}: {self.refusal(found)}")


MANIFEST_BYTES = SizeLimit("manifest size", _MIB, "Move its data into `cases`.", is_bytes=True)
NESTING = SizeLimit("nesting", 32, "Move such data into `cases`.")
CHECKS = SizeLimit("checks", 5_000, "Split the manifest between folders.")
KNOWN_FAULTS = SizeLimit("known faults", 1_000, "One entry can name several checks, with `*`.")
STEPS = SizeLimit("steps", 1_000_000, "Most faults show in the first few.")
RANKS = SizeLimit("ranks", 16, "They all run on one machine.")
THREADS = SizeLimit("threads", 1_024, "Use about as many as the machine has cores.")
BATCH_SIZE = SizeLimit("batch size", 1 << 20, "Use smaller batches, and more steps.")
DIMENSIONS = SizeLimit("dimensions", 9, "Paddle's tensors have no more.")
TENSORS = SizeLimit("tensors in a list", 10_000, "Use a shorter list.")
TENSOR_ELEMENTS = SizeLimit("tensor size", 1 << 28, "Use fewer elements.")
LOG_BYTES = SizeLimit("log size", 256 * _MIB, "Print less.", is_bytes=True)

# These cut or drop what exceeds them, and refuse no run.
KEPT_LOG_BYTES = 16_000
SAVED_CASE_BYTES = 128 * _MIB
