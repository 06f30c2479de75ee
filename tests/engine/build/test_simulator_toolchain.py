"""Which architecture the simulator compiles for, and which of the user's flags it keeps."""

import pytest

from opparity.build.simulator_toolchain import named_architecture, split_architectures
from opparity.errors import Unavailable

SUPPORTED = [75, 80, 86, 89, 90]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], None),
        (["-arch=sm_86"], "86"),
        (["-arch", "sm_90a"], "90a"),
        (["-gencode", "arch=compute_89,code=sm_89"], "89"),
        (["-gencode arch=compute_89,code=sm_89"], "89"),
        ([f"-gencode=arch=compute_{n},code=sm_{n}" for n in (70, 75, 80, 90)], "80"),
        ([f"-gencode=arch=compute_{n},code=sm_{n}" for n in (90, 86)], "86"),
        (["-arch=native"], "80"),
    ],
)
def test_the_architecture_comes_from_the_flags(flags, expected):
    kept, naming = split_architectures(["-O3", *flags, "-DFAST=sm_75"])
    assert kept == ["-O3", "-DFAST=sm_75"]
    assert named_architecture(naming, SUPPORTED) == expected


def test_an_architecture_that_nvcc_has_dropped_is_not_replaced():
    with pytest.raises(Unavailable, match="compute_60"):
        named_architecture(["-arch=sm_60"], SUPPORTED)


def test_flags_that_would_hide_the_ptx_are_left_out():
    flags = ["-G", "-Xfatbin", "-compress-all", "--compress-mode=size", "-g"]
    assert split_architectures(flags) == (["-g"], [])
