"""What a build needs so that its host code records its coverage."""

from pathlib import Path

from opparity import simulator
from opparity.build.compiler import Compiler

FLAGS = [
    *("-O0", "-g1", "-fsanitize-coverage=trace-pc", "-fsanitize-coverage=trace-cmp"),
    # Whatever -O the user adds, each jump must name its target and stay inside its function.
    *("-fno-jump-tables", "-fno-optimize-sibling-calls", "-fno-reorder-blocks-and-partition"),
]


def hooks_object(compiler: Compiler) -> Path:
    """The object to link into each library that was compiled with FLAGS."""
    flags = ["-std=c++17", "-O2", "-fvisibility=hidden", f"-I{simulator.INCLUDE_DIR}"]
    return compiler.compile_text(Path(__file__).with_name("coverage_hooks.cc").read_text(), flags)
