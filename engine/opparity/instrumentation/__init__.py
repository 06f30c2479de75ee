"""What the instrumented build of a C++ op is made of. It finds accesses out of bounds, and races.

With `flags.COMPILE_FLAGS`, g++ calls a function before each access to memory, as it does for
ThreadSanitizer. `runtime` is the C++ library that answers those calls, and takes the place of the
allocator, of OpenMP and of the thread library. `runtime/runtime.h` describes its parts.
"""

from pathlib import Path

RUNTIME_DIR = Path(__file__).with_name("runtime")
