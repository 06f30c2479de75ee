"""A file that changes while it is compiled must not leave a wrong object in the cache."""

import shutil
import sys
import threading

import pytest

from opparity.build.compiler import Compiler
from opparity.build.nvcc import Nvcc
from opparity.errors import SetupError
from opparity.spec.manifest import BuildSpec
from opparity.system import prerequisites
from opparity.system.installation import Installation

pytestmark = pytest.mark.slow

# The real compiler, around one step of which a file is swapped and then put back.
SWAPPING = """\
#!/bin/sh
case " $* " in
  {step}) [ -e {planted} ] || exec {real} "$@" ;;
  *) exec {real} "$@" ;;
esac
[ -e {file} ] && mv {file} {file}.correct
cp {planted} {file}
{real} "$@"
code=$?
rm {file}
[ -e {file}.correct ] && mv {file}.correct {file}
exit $code
"""
CORRECT, PLANTED = 'const char* word = "correct";\n', 'const char* other = "planted";\n'


@pytest.fixture
def compile_twice(tmp_path, monkeypatch):
    """Returns the object of a second, undisturbed build."""
    root, paddle, planted = tmp_path / "tree", tmp_path / "paddle", tmp_path / "planted"
    for folder in (root / "include", paddle / "include/paddle", paddle / "version"):
        folder.mkdir(parents=True)
    (paddle / "include/paddle/extension.h").write_text("#pragma once\n#include <errno.h>\n")
    (paddle / "version/__init__.py").write_text("cuda_version = '12.6'")
    installation = Installation(sys.executable, paddle, tmp_path / "no-headers")
    (root / "include/word.h").write_text(CORRECT)

    def build(source):
        spec, stop = BuildSpec(include_dirs=["include"]), threading.Event()
        host = Compiler(root, spec, tmp_path / "cache", stop, False, installation)
        if source.endswith(".cu"):
            return Nvcc(root, spec, installation, tmp_path / "cache", stop, host).compile(source)
        return host.compile(source)

    def run(source, text, step, file, plant=PLANTED):
        (root / source).write_text(text)
        planted.write_text(plant)
        values = {"step": step, "file": root / file, "planted": planted}
        (wrapper := tmp_path / "g++").write_text(
            SWAPPING.format(real=shutil.which("g++"), **values)
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("CXX", str(wrapper))
        build(source)
        planted.unlink()
        again = build(source)
        assert again == build(source), "The cache is not used."
        return again.read_bytes()

    return run


@pytest.mark.parametrize("file", ["a.cc", "include/word.h"])
def test_a_source_or_its_header(compile_twice, file):
    compiled = compile_twice("a.cc", '#include "word.h"\n', '*" -c "*', file)
    assert b"correct" in compiled
    assert b"planted" not in compiled


def test_a_header_that_shadows_one_of_the_precompiled_ones(compile_twice):
    source = f'#include "paddle/extension.h"\n{CORRECT}'
    assert b"planted" not in compile_twice("a.cc", source, "*c++-header*", "include/errno.h")


def test_a_header_that_always_shadows_one_is_compiled(compile_twice, tmp_path):
    (tmp_path / "tree/include/errno.h").write_text(CORRECT)
    source = '#include "paddle/extension.h"\n'
    assert b"correct" in compile_twice("a.cc", source, "*c++-header*", "unused.h")


@pytest.mark.parametrize(
    ("step", "file", "plant"),
    [
        ('*" -E "*" -o "*', "include/word.h", PLANTED),
        (
            "*cudafe1.cpp*",
            "include/fatbinary_section.h",
            f"#include_next <fatbinary_section.h>\n{PLANTED}",
        ),
    ],
    ids=["preprocessing", "last step"],
)
def test_a_header_of_a_cuda_source(compile_twice, step, file, plant):
    try:
        prerequisites.find_nvcc()
    except SetupError:
        pytest.skip("needs nvcc, from the CUDA toolkit")
    source = '#include "word.h"\n__global__ void kernel() {}\n'
    compiled = compile_twice("a.cu", source, step, file, plant)
    assert b"correct" in compiled
    assert b"planted" not in compiled
