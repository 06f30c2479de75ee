"""Puts together the C++ file of a kernel: its functions, and the `Kernel` that describes it."""

import graphlib
import math

from opparity.simulator.ptx import Module
from opparity.simulator.ptx.syntax import Function, Unsupported
from opparity.simulator.translator.context import (
    RESERVED_SHARED,
    KernelContext,
    function_identifier,
)
from opparity.simulator.translator.coverage import write_coverage
from opparity.simulator.translator.function import Translation, parameter_offsets, write_function
from opparity.simulator.translator.variables import cpp_list, cpp_string, write_variables

MAX_BLOCK_THREADS = 1024
MAX_RECURSION = 256
# With more loads than this, inlining them costs more in the compiler than it saves in a check.
MOST_INLINED_LOADS = 100
# The first two are checked at each launch, and the rest only tune ptxas.
_DIRECTIVES = {"maxntid", "reqntid", "minnctapersm", "maxnctapersm", "maxnreg", "pragma"}


def write_kernel(module: Module, name: str) -> str:
    kernel = KernelContext()
    if variable := module.variable(name):
        kernel.address_of(variable)
        entry = Function(name, is_kernel=True, results=[], parameters=[], directives={})
    else:
        entry = module.function(name)
    for directive in sorted(entry.directives.keys() - _DIRECTIVES):
        raise Unsupported(f".{directive}")

    functions = {name: write_function(entry, kernel)}
    pending = list(functions[name].callees)
    for callee in pending:
        if callee not in functions:
            functions[callee] = write_function(module.function(callee), kernel)
            pending += functions[callee].callees
    repeats = 1
    if _is_recursive(functions):
        repeats = MAX_RECURSION
        kernel.traits.add("WAITS")  # For a stack of a known size.
    frames = {function: 1 if function == name else repeats for function in functions}
    local_arrays = sum(functions[f].local_arrays * count for f, count in frames.items())
    stack_bytes = sum(functions[f].stack_bytes * count for f, count in frames.items())
    written = [function.written_pointers for function in functions.values()]

    definitions, variables = write_variables(module, kernel)
    lines = [
        "#define SIM_LARGE_KERNEL" if kernel.loads > MOST_INLINED_LOADS else "",
        "#define SIM_RECORD_ALL_READS" if None in written else "",
        '#include "kernel/kernel.h"',
        "using namespace sim;",
        f"constexpr u32 MAX_CALL_DEPTH = {max(repeats, len(functions))};",
        *definitions,
        *write_coverage(kernel),
        *(f"{function.signature};" for function in functions.values()),
    ]
    for function in functions.values():
        lines += [f"{function.signature} {{", *function.body, "}"]
    lines += [
        "static void run(Thread* thread) {",
        f"LocalArray locals[{local_arrays + 1}];",
        "thread->locals = locals;",
        "thread->local_count = thread->call_depth = 0;",
        f"{function_identifier(name)}(thread);",
        "}",
        *_describe(entry, kernel, stack_bytes + 16 * local_arrays, written[0] or set(), variables),
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _is_recursive(functions: dict[str, Translation]) -> bool:
    try:
        graphlib.TopologicalSorter({name: f.callees for name, f in functions.items()}).prepare()
    except graphlib.CycleError:
        return True
    return False


def _describe(
    entry: Function,
    kernel: KernelContext,
    stack_bytes: int,
    written_pointers: set[int],
    variables: list[str],
) -> list[str]:
    parameters = [f"{{{at}, {each.size}}}" for each, at in parameter_offsets(entry).items()]
    shared = [
        f"{{{cpp_string(a.name.encode())}, {a.size}, {int(a is RESERVED_SHARED)}}}"
        for a in kernel.shared_arrays
    ]
    sites = [
        f"{{{cpp_string(file.encode(errors='replace'))}, {line}}}" for file, line in kernel.sites
    ]
    lists = [
        cpp_list("parameters", "Parameter", parameters),
        cpp_list("written_pointers", "u32", [str(at) for at in sorted(written_pointers)]),
        cpp_list("shared_arrays", "SharedArray", ['{"", 0}', *shared]),
        cpp_list("variables", "Variable", variables),
        cpp_list("sites", "Site", sites),
    ]
    required = (*entry.directives["reqntid"], 1, 1)[:3] if "reqntid" in entry.directives else ()
    fields = [
        "run",
        "&services",
        " | ".join(sorted(kernel.traits)) or "0",
        stack_bytes,
        min(math.prod(entry.directives.get("maxntid", [MAX_BLOCK_THREADS])), MAX_BLOCK_THREADS),
        f"{{{', '.join(map(str, required))}}}",
        kernel.smallest_write["global"],
        kernel.smallest_write["shared"],
        *(reference for _, reference in lists),
    ]
    return [
        *(definition for definition, _ in lists),
        'extern "C" __attribute__((visibility("default"))) const Kernel opparity_sim_kernel =',
        f"{{{', '.join(map(str, fields))}}};",
    ]
