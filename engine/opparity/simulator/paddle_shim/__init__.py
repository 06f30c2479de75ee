"""Makes an op believe that Paddle's CPU build keeps its tensors on a GPU.

`overlay` lets the op's sources compile with PADDLE_WITH_CUDA. `wrappers` lists the functions of
Paddle that the linker redirects into the shim, whose C++ is in `source/`.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
SOURCE_DIR = FOLDER / "source"
# An include folder that spares nvcc the largest headers behind Paddle's.
LEAN_HEADERS = FOLDER / "lean_headers"
