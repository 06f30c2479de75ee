"""Runs hand-written PTX in the CUDA simulator, inside the test's own process."""

import ctypes
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

from opparity.simulator import NVCC_FLAGS
from opparity.simulator.standalone import build_kernel, build_runtime
from opparity.system.prerequisites import find_nvcc

HEAD = ".version 8.1\n.target sm_90\n.address_size 64\n"
COMPILER = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t
)


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


def find_toolkit() -> Path:
    """The folder that holds CUDA's `bin` and `include`."""
    plan = subprocess.run(
        [find_nvcc(), "--dryrun", "-c", "none.cu"],
        capture_output=True,
        text=True,
    )
    return Path(plan.stderr.split("#$ TOP=")[1].splitlines()[0]).resolve()


class Simulator:
    def __init__(self, folder: Path, flags=()):
        self.folder, self.flags = folder, flags
        self.toolkit = find_toolkit()
        self.path = build_runtime(folder, self.toolkit / "include", flags)
        self.library = ctypes.CDLL(str(self.path))
        self._kernels = {}

    def call(self, name, *arguments, returns=ctypes.c_int):
        function = self.library[name]
        function.restype = returns
        return function(*arguments)

    def register(self, array, name="x"):
        host, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        arguments = (host, size, name.encode())
        return ctypes.c_void_p(
            self.call("opparity_sim_register", *arguments, returns=ctypes.c_void_p)
        )

    def launch(self, ptx, arrays, blocks=1, threads=1):
        """Runs the PTX's kernel `test` on the arrays, in place. Returns the findings."""
        handle, callback = self._kernels.get(ptx) or self._add(ptx)
        findings = self.folder / f"findings-{os.getpid()}.jsonl"
        findings.write_text("")
        self.call("opparity_sim_set_findings_file", bytes(findings))
        self.call("opparity_sim_set_compiler", callback)
        pointers = [self.register(array, f"array {i}") for i, array in enumerate(arrays)]
        arguments = (ctypes.c_void_p * len(arrays))(*map(ctypes.addressof, pointers))
        grid, block = Dim3(blocks, 1, 1), Dim3(threads, 1, 1)
        self.call("cudaLaunchKernel", handle, grid, block, arguments, ctypes.c_size_t(0), None)
        for pointer in pointers:
            self.call("opparity_sim_release", pointer)
        return [json.loads(line) for line in findings.read_text().splitlines()]

    def _add(self, ptx):
        # NVIDIA's assembler vouches that a test's PTX is what a GPU would accept.
        ptxas = [self.toolkit / "bin/ptxas", "-arch=sm_90", "-O0", "-o", os.devnull, "-"]
        subprocess.run(ptxas, input=ptx, text=True, check=True)
        path = bytes(build_kernel(self.folder, ptx, "test", self.flags)) + b"\0"

        @COMPILER
        def callback(_ptx, _kernel, answer, _capacity):
            ctypes.memmove(answer, path, len(path))
            return 0

        entry = struct.pack("<HHIQ", 1, 0, 16, len(ptx)) + ptx.encode()
        binary = ctypes.create_string_buffer(
            struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry)) + entry
        )
        wrapper = struct.pack("<IIQ", 0x466243B1, 1, ctypes.addressof(binary))
        module = self.call("__cudaRegisterFatBinary", wrapper, returns=ctypes.c_void_p)
        handle = ctypes.create_string_buffer(1)
        self.call("__cudaRegisterFunction", ctypes.c_void_p(module), handle, None, b"test")
        self._kernels[ptx] = handle, callback
        return handle, callback

    def evaluate(self, instructions, *inputs):
        """Runs each instruction on every row of the inputs, and returns its results' bits.

        An instruction names the inputs a, b and c, and its result d, each with a width: `a32`.
        p and q are spare predicates.
        """
        count = len(inputs[0])
        rows = np.zeros((-(-count // 256) * 256, 3), np.uint64)
        for column, values in enumerate(inputs):
            rows[:count, column] = bits(values)
        results = np.zeros((len(rows), len(instructions)), np.uint64)
        lines = [
            ".reg .b64 a64, b64, c64, d64, in, out, row; .reg .pred p, q;",
            ".reg .b32 a32, b32, c32, d32, block, lane; .reg .b16 a16, b16, c16, d16;",
            "mov.u32 block, %ctaid.x; mov.u32 lane, %tid.x; mad.lo.u32 lane, block, 256, lane;",
            "ld.param.u64 in, [x]; mad.wide.u32 in, lane, 24, in;",
            f"ld.param.u64 out, [y]; mad.wide.u32 out, lane, {8 * len(instructions)}, out;",
        ]
        for column, name in enumerate("abc"):
            lines += [f"ld.b{n} {name}{n}, [in+{8 * column}];" for n in (16, 32, 64)]
        for i, instruction in enumerate(instructions):
            width = next(n for n in (64, 32, 16) if f" d{n}" in instruction)
            lines.append(f"{instruction}; st.b{width} [out+{8 * i}], d{width};")
        findings = self.launch(
            kernel("x y", "\n".join(lines)), [rows, results], len(rows) // 256, 256
        )
        assert findings == []
        return dict(zip(instructions, results[:count].T, strict=True))

    def build_program(self, source: Path, *flags) -> Path:
        program = self.folder / f"{source.stem}-{os.getpid()}"
        target = ["-gencode", "arch=compute_80,code=compute_80", *NVCC_FLAGS]
        link = ["-cudart=none", "-cudadevrt=none", "-Xlinker", self.path]
        command = [self.toolkit / "bin/nvcc", "-std=c++17", *target, *flags, source, *link]
        subprocess.run([*command, "-o", program], check=True)
        return program

    def run_program(self, program: Path, *cases, **variables):
        """Returns what the program printed, and its findings."""
        findings = program.with_suffix(".jsonl")
        findings.write_text("")
        environment = {
            **os.environ,
            "OPPARITY_SIM_COMPILER": f"{sys.executable} -m opparity.simulator kernel {self.folder}",
            "OPPARITY_SIM_FINDINGS": str(findings),
            **variables,
        }
        done = subprocess.run(
            [program, *cases], env=environment, stdout=subprocess.PIPE, text=True, timeout=1200
        )
        return done.stdout, [json.loads(line) for line in findings.read_text().splitlines()]


def kernel(pointers: str, body: str) -> str:
    parameters = ", ".join(f".param .u64 {name}" for name in pointers.split())
    return f"{HEAD}.visible .entry test({parameters})\n{{\n{body}\nret;\n}}\n"


def bits(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def as_type(raw, dtype):
    """The opposite of `bits`."""
    return raw.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)
