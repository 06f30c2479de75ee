"""Headers that go ahead of Paddle's, so that an op compiles for CUDA against the CPU build.

The op's own code must see PADDLE_WITH_CUDA. Most of Paddle's headers must not: they would include
cuDNN and cuBLAS, and lay classes out otherwise than the CPU build's libraries do.
"""

from pathlib import Path

_HEADERS = Path(__file__).with_name("headers")
_MACRO = "PADDLE_WITH_CUDA"
_CUB = "cub/cub.cuh"

# These only add inline CUDA code, or `Tensor::stream`, which the shim answers.
_SEE_CUDA = {
    "paddle/common/backend_header.h",
    "paddle/phi/api/include/tensor.h",
    "paddle/phi/backends/gpu/gpu_device_function.h",
    "paddle/phi/backends/gpu/gpu_primitives.h",
    "paddle/phi/common/bfloat16.h",
    "paddle/phi/common/complex.h",
    "paddle/phi/common/float16.h",
    "paddle/phi/common/float8_e4m3fn.h",
    "paddle/phi/common/float8_e5m2.h",
}
# Files of `headers/` that take the place of one of Paddle's.
_REPLACED = {
    "paddle/phi/backends/gpu/gpu_info.h": "gpu_info.h",
    "paddle/phi/core/cuda_stream.h": "cuda_stream.h",
}
# Files of `headers/` that follow one of Paddle's, or of CUDA's.
_EXTENDED = {"paddle/phi/core/enforce.h": "enforce_gpu.h", _CUB: "cub_2.h"}


def overlay_headers(paddle_include: Path) -> dict[str, str]:
    """The text of each header of the overlay, by the name under which sources include it."""
    headers = {}
    for path in sorted((paddle_include / "paddle").rglob("*.h")):
        if _MACRO.encode() in path.read_bytes():
            name = str(path.relative_to(paddle_include))
            headers[name] = _with_macro(name, is_defined=name in _SEE_CUDA)
    headers[_CUB] = f"#include_next <{_CUB}>\n"
    for name, file in _EXTENDED.items():
        headers[name] += (_HEADERS / file).read_text()
    return headers | {name: (_HEADERS / file).read_text() for name, file in _REPLACED.items()}


def _with_macro(name: str, is_defined: bool) -> str:
    """Includes Paddle's header with the macro set or unset, whichever header included this one."""
    lines = [
        f'#pragma push_macro("{_MACRO}")',
        f"#undef {_MACRO}",
        *([f"#define {_MACRO} 1"] if is_defined else []),
        f"#include_next <{name}>",
        f'#pragma pop_macro("{_MACRO}")',
    ]
    return "".join(f"{line}\n" for line in lines)
