"""Writes the functions that stand between an op and Paddle, from what this Paddle exports.

The op's library is linked with `--wrap=SYMBOL` for each, which turns its calls into calls of
`__wrap_SYMBOL`. Paddle's calls of its own functions are left alone.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opparity.system.elf import Symbols, demangled_in_full

_LIBRARIES = ("libs/libphi_core.so", "libs/libphi.so")
_API_HEADERS = {
    "paddle::experimental::": ("api.h", "fused_api.h"),
    "paddle::Tensor::": ("tensor.h",),
}
_CANDIDATE = re.compile(r"_ZNK?(6paddle(?!9framework)|3phi11DenseTensor4data)")
_FUNCTION = re.compile(
    r"(?:.* )??(?P<scope>(?:paddle|phi)::(?:\w+::)*)(?P<name>operator[^(\s]+|\w+)(?:<.*>)?"
    r"\((?P<parameters>[^()]*(?:\([^()]*\)[^()]*)*)\)(?P<const> const)?"
)
_RETURNS_TENSORS = re.compile(
    r"^ *(?:PADDLE_API )?(Tensor&?|std::vector<Tensor>|std::tuple<[^&(]*>) (operator[^(]+|\w+)\(",
    re.MULTILINE,
)
_HOLDS_TENSORS = re.compile(
    r"(paddle::optional<)?(std::vector<)?paddle::Tensor(, std::allocator<paddle::Tensor> >)? ?>?"
    r"( const)?&"
)
_PLACE = "phi::Place const&"
_CLASSES = (
    "paddle::Tensor::",
    "phi::DenseTensor::",
    "paddle::OpMetaInfoBuilder::",
    "paddle::experimental::DeviceContextPool::",
)

# The functions that `source/shim.h` answers itself: what each returns, and what answers it. That
# is given Paddle's own function first.
_ANSWERED = {
    "paddle::Tensor::place": ("const phi::Place&", "place"),
    "paddle::Tensor::is_cpu": ("bool", "is_cpu"),
    "paddle::Tensor::is_gpu": ("bool", "is_gpu"),
    "paddle::Tensor::stream": ("void*", "stream"),
    "paddle::Tensor::data": ("void*", "data"),
    "phi::DenseTensor::data": ("void*", "data"),
    "paddle::Tensor::mutable_data": ("void*", "mutable_data"),
    "paddle::Tensor::copy_": ("void", "copy_into"),
    "paddle::DefaultGPUPlace": ("phi::GPUPlace", "default_gpu_place"),
    "paddle::GetAllocator": ("phi::Allocator*", "allocator"),
    "paddle::from_blob": ("Tensor", "from_blob"),
    "paddle::OpMetaInfoBuilder::SetKernelFn": ("paddle::OpMetaInfoBuilder&", "set_kernel"),
    "paddle::experimental::DeviceContextPool::Get": ("void*", "device_context"),
    "paddle::experimental::DeviceContextPool::GetMutable": ("void*", "device_context"),
}


@dataclass(frozen=True)
class Wrapper:
    """One function of Paddle's. A method takes its object as the first of `parameters`."""

    symbol: str
    name: str
    result: str
    parameters: list[str]

    def definition(self, number: int) -> str:
        """The C++ that defines `__wrap_SYMBOL`."""
        listed = ", ".join(f"Type<{each}> a{at}" for at, each in enumerate(self.parameters))
        return (
            f'{self.result} real{number}({listed}) asm("{self.symbol}");\n'
            f'SHIM_EXPORT {self.result} wrap{number}({listed}) asm("__wrap_{self.symbol}");\n'
            f"{self.result} wrap{number}({listed}) {{\n{self._body(f'real{number}')}}}\n"
        )

    def _body(self, real: str) -> str:
        arguments = [f"a{at}" for at in range(len(self.parameters))]
        if self.name in _ANSWERED:
            return f"  return shim::{_ANSWERED[self.name][1]}({', '.join([real, *arguments])});\n"
        typed = list(zip(arguments, self.parameters, strict=True))
        reads = [f"  call.reads({a});\n" for a, kind in typed if _HOLDS_TENSORS.fullmatch(kind)]
        passed = [f"call.asks_for({a})" if kind == _PLACE else a for a, kind in typed]
        return (
            f'  shim::ApiCall call("{self.name}");\n{"".join(reads)}'
            f"  try {{\n    return call.placed({real}({', '.join(passed)}));\n"
            "  } catch (const std::exception& error) {\n    call.examine(error);\n    throw;\n  }\n"
        )


def find_wrappers(paddle: Path) -> list[Wrapper]:
    """Lists the functions that tell where a tensor is, or that make tensors in some place."""
    results = _tensor_results(paddle / "include/paddle/phi/api/include")
    results |= {name: result for name, (result, _) in _ANSWERED.items()}
    exported = {name for file in _LIBRARIES for name in Symbols(paddle / file).exported()}
    wrappers = []
    for symbol in sorted(filter(_CANDIDATE.match, exported)):
        function = _FUNCTION.fullmatch(demangled_in_full(symbol))
        if function and (name := function["scope"] + function["name"]) in results:
            parameters = list(_split(function["parameters"]))
            if function["scope"] in _CLASSES:
                parameters.insert(0, f"{function['scope'][:-2]}{function['const'] or ''}&")
            # An operation in place leaves its tensor where it is, unless it names a place.
            if not results[name].endswith("Tensor&") or _PLACE in parameters:
                wrappers.append(Wrapper(symbol, name, results[name], parameters))
    return wrappers


def wrappers_source(wrappers: list[Wrapper]) -> str:
    definitions = (wrapper.definition(number) for number, wrapper in enumerate(wrappers))
    preamble = (
        '#include "shim.h"\n\nusing paddle::Tensor;\n\n'
        "// Lets a parameter's name follow any type, such as a pointer to a function.\n"
        "template <typename T>\nusing Type = T;\n"
    )
    return "\n".join([preamble, *definitions])


def _tensor_results(folder: Path) -> dict[str, str]:
    """The result type of each function that returns tensors. A symbol's name does not hold it."""
    found: dict[str, set[str]] = defaultdict(set)
    for scope, headers in _API_HEADERS.items():
        for header in headers:
            for result, name in _RETURNS_TENSORS.findall((folder / header).read_text()):
                found[scope + name].add(result)
    return {name: results.pop() for name, results in found.items() if len(results) == 1}


def _split(parameters: str) -> Iterator[str]:
    """Splits at the commas that are outside all brackets."""
    depth, start = 0, 0
    for at, character in enumerate(f"{parameters},"):
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0 and parameters:
            yield parameters[start:at].strip()
            start = at + 1
