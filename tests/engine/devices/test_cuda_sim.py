"""What the device `cuda-sim` needs of a machine, and who takes its jobs."""

import sys

import pytest

from opparity.devices.cuda_sim import CudaSimulator
from opparity.errors import SetupError, Unavailable
from opparity.system import prerequisites
from opparity.system.installation import Installation
from opparity_worker.machine.capabilities import devices_served


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """Hides this machine's nvcc, and gives the folder in which NVIDIA's wheels would be."""
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(prerequisites, "USUAL_NVCC", str(tmp_path / "nvcc"))
    (folder := tmp_path / "nvidia").mkdir()
    (folder / "__init__.py").touch()
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    return folder


def test_without_nvcc_it_names_the_extra_and_no_worker_takes_its_jobs(wheels):
    with pytest.raises(SetupError, match=r"\[cpu,cuda-sim\]"):
        CudaSimulator().require()
    assert devices_served("cpu") == ["cpu"]


def test_with_nvidias_wheels_a_worker_for_the_cpu_takes_its_jobs(wheels):
    (nvcc := wheels / "cu13/bin/nvcc").parent.mkdir(parents=True)
    nvcc.touch(0o755)
    assert CudaSimulator().compilers() == [str(nvcc)]
    assert devices_served("cpu") == ["cpu", "cuda-sim"]
    assert devices_served("gpu") == ["gpu"]


def test_a_gpu_build_of_paddle_is_refused(tmp_path):
    (tmp_path / "version").mkdir()
    (tmp_path / "version/__init__.py").write_text("full_version = '3.3.1'\ncuda_version = '12.6'")
    with pytest.raises(Unavailable, match="this is a GPU build"):
        CudaSimulator().require(Installation("python", tmp_path, tmp_path))


def test_benchmarks_are_refused():
    with pytest.raises(SetupError, match="--device gpu"):
        CudaSimulator().require_benchmarks()
