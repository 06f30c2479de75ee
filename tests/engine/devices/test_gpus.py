"""Finding GPUs, through a script that answers as nvidia-smi does, and choosing architectures."""

import threading

import pytest

from opparity.build.architectures import architecture_flags, planned_architectures
from opparity.build.library import Builder
from opparity.build.nvcc import Nvcc
from opparity.devices.nvidia import Gpu, find_gpus, require_gpus
from opparity.errors import SetupError
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import Installation

TWO = "echo 'GPU-aa11, 9.0, NVIDIA H100 80GB HBM3'; echo 'GPU-ab22, 7.5, Tesla T4'"
H100, T4 = Gpu("NVIDIA H100 80GB HBM3", (9, 0), "GPU-aa11"), Gpu("Tesla T4", (7, 5), "GPU-ab22")


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def paddle_in(folder, cuda_version):
    (folder / "version").mkdir(exist_ok=True)
    text = f"full_version     = '3.3.1'\ncuda_version     = '{cuda_version}'\n"
    (folder / "version/__init__.py").write_text(text)
    return Installation("python", folder, folder)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        (None, [H100, T4]),
        ("", []),
        ("-1", []),
        ("2", []),
        ("1, 0", [T4, H100]),
        ("1,-1,0", [T4]),
        ("0,0", []),
        ("GPU-ab", [T4]),
        ("GPU-a", []),
    ],
)
def test_only_the_visible_gpus_are_found(nvidia_smi, monkeypatch, setting, expected):
    nvidia_smi(TWO)
    if setting is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert find_gpus() == expected


def test_what_is_missing_is_named(nvidia_smi, monkeypatch, tmp_path):
    paddle = paddle_in(tmp_path, "12.6")
    with pytest.raises(SetupError, match=r"^No GPU.*not installed.*never falls back to the CPU"):
        require_gpus(paddle)
    nvidia_smi("echo 'Driver/library version mismatch'; exit 18")
    assert find_gpus() == []
    with pytest.raises(SetupError, match="version mismatch"):
        require_gpus(paddle)
    nvidia_smi(TWO)
    assert require_gpus(paddle) == [H100, T4]
    with pytest.raises(SetupError, match=r"^Paddle 3\.3\.1 was built for the CPU alone"):
        require_gpus(paddle_in(tmp_path, "False"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(SetupError, match='CUDA_VISIBLE_DEVICES is "-1"'):
        require_gpus(paddle)


def test_a_gpu_gets_its_own_code_or_else_the_newest_ptx_that_it_can_run():
    assert architecture_flags([], [75, 86]) == []
    assert architecture_flags([H100, T4, T4], [75, 80, 86, 100]) == [
        "-gencode=arch=compute_75,code=sm_75",
        "-gencode=arch=compute_86,code=compute_86",
    ]
    with pytest.raises(SetupError, match=r"Tesla T4, whose compute capability is 7\.5"):
        architecture_flags([H100, T4], [80, 90])


def test_an_older_nvccs_plan_is_read_too():
    plan = 'fatbinary "--image=profile=sm_70,file=a" "--image=profile=compute_70,file=b"'
    assert planned_architectures(plan) == "compute_70, sm_70"


def test_the_sanitizer_is_refused_for_a_gpu(tmp_path):
    paddle, stop = paddle_in(tmp_path, "12.6"), threading.Event()
    with pytest.raises(SetupError, match="compute-sanitizer"):
        Builder(tmp_path, BuildSpec(), paddle, tmp_path, stop, None, toolchain=Nvcc, sanitize=True)
