"""What a build needs so that its host code records its coverage."""

from pathlib import Path

from opparity import simulator
from opparity.build.compiler import Compiler

FLAGS = [
    *("-O0", "-fsanitize-coverage=trace-pc", "-fsanitize-coverage=trace-cmp"),
    # From DWARF 5, the addr2line of binutils 2.40 names the wrong file for some functions.
    *("-gdwarf-4", "-g1"),
    # Whatever -O the user adds, functions must stay apart, and each jump must name its target.
    *("-fno-inline", "-fno-optimize-sibling-calls", "-fno-reorder-blocks-and-partition"),
    "-fno-jump-tables",
]


def hooks_object(compiler: Compiler) -> Path:
    """The object to link into each library that was compiled with FLAGS."""
    flags = ["-std=c++17", "-O2", "-fvisibility=hidden", f"-I{simulator.INCLUDE_DIR}"]
    return compiler.compile_text(Path(__file__).with_name("coverage_hooks.cc").read_text(), flags)
