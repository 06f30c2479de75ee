"""Correct CUDA programs give right results, in either order of threads, and draw no finding."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.support.simulator import Simulator, as_type

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"


def expect_all_to_pass(simulator, program, source):
    for order in ("forward", "reverse"):
        printed, findings = simulator.run_program(program, OPPARITY_SIM_ORDER=order)
        assert findings == []
        cases = re.findall(r"^CASE\((\w+)", source.read_text(), re.M)
        if not (simulator.toolkit / "include/curand_kernel.h").exists():
            cases = [case for case in cases if case != "curand"]
        assert re.findall(r"^(\w+): ok$", printed, re.M) == sorted(cases), printed
    return printed


def test_the_conformance_program(simulator):
    source = PROGRAMS / "conformance.cu"
    printed = expect_all_to_pass(simulator, simulator.build_program(source), source)
    assert "printed 3  4.50 text 1099511627776%\n" in printed


@pytest.mark.long
def test_cub_and_thrust(simulator):
    source = PROGRAMS / "libraries.cu"
    program = simulator.build_program(source)
    expect_all_to_pass(simulator, program, source)
    _, [finding, *_] = simulator.run_program(program, "cub_storage_reused", WITHOUT_BARRIER="1")
    assert (finding["check"], Path(finding["file"]).name) == ("race", source.name)


@pytest.mark.long
def test_the_paths_that_are_otherwise_rare(simulator):
    """Those for other processors than x86-64, and stamps that start again at most launches."""
    rare = Simulator(simulator.folder, ["-DSIM_PORTABLE", "-DSIM_STAMP_RESTART=64"])
    source = PROGRAMS / "conformance.cu"
    expect_all_to_pass(rare, rare.build_program(source), source)
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    instructions = ["cvt.f32.f16 d32, a16", "mul.f16 d16, a16, a16"]
    widened, squares = rare.evaluate(instructions, halves).values()
    np.testing.assert_array_equal(as_type(widened, np.float32), halves)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(as_type(squares, np.float16), halves * halves)
