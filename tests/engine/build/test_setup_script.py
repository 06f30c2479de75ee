"""Builds through a setup script."""

import ctypes
import os
import shutil
import threading

import pytest

from opparity.build.extension import as_build
from opparity.build.library import Builder
from opparity.build.nvcc import Nvcc
from opparity.build.tools import CompileError
from opparity.errors import SetupError
from opparity.options import RunOptions
from opparity.protocol.build_requests import BuildRequest
from opparity.report.models import Verdict
from opparity.run import run_checks
from opparity.spec.manifest import BuildSpec
from opparity.system.installation import own_installation
from tests.support.paths import KERNELS
from tests.support.repositories import contents, layers_for

SCRIPT = """\
from pathlib import Path
from paddle.utils.cpp_extension import CUDAExtension, setup
import naming
Path("version.h").write_text("#define VERSION 2")
extension = CUDAExtension(["../src/a.cc", "../src/a.cu"], include_dirs=["."])
setup(name=naming.NAME, ext_modules=extension)
"""


@pytest.fixture
def root(tmp_path):
    files = {
        "python/setup.py": SCRIPT,
        "python/naming.py": "NAME = 'my_ops'",
        "python/version.h": "#error The script rewrites this",
        "src/a.cc": '#include "version.h"\nextern "C" int first(int* x) { return *x + VERSION; }',
        "src/a.cu": "",
    }
    for name, text in files.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(text)
    return tmp_path / "tree"


def build(root, sanitize=False, cache=None, cuda=False, **keys):
    spec, stop = BuildSpec(**{"setup": "python/setup.py"} | keys), threading.Event()
    cache = cache or root.parent / "cache"
    builder = Builder(
        root,
        spec,
        own_installation(),
        cache,
        stop,
        layers_for(root),
        toolchain=Nvcc if cuda else None,
        sanitize=sanitize,
    )
    return builder.build(root.parent)


@pytest.mark.slow
@pytest.mark.long
def test_the_correct_op_passes_and_a_fault_in_a_header_is_then_found(tmp_path, cache_dir):
    kernels = shutil.copytree(KERNELS, tmp_path / "kernels")

    def check():
        return run_checks(kernels / "packaged", RunOptions(cache_dir=cache_dir)).report

    assert check().verdict == Verdict.IDENTICAL
    header = kernels / "ops/relu.h"
    before = header.stat()
    header.write_text(header.read_text().replace("(out > T(0) ?", "(out >= T(0) ?"))
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    report = check()
    assert report.verdict == Verdict.DIVERGED
    assert any("gradient" in c.summary for c in report.checks if c.verdict == Verdict.DIVERGED)


@pytest.mark.slow
def test_a_sanitized_build_for_the_cpu_leaves_the_tree_untouched(root):
    before = contents(root)
    built = build(root, sanitize=True)
    assert (built.library.name, built.left_out) == ("my_ops.so", ["src/a.cu"])
    assert b"__asan_report_load4" in built.library.read_bytes()
    assert b"libcudart" not in built.library.read_bytes()
    assert contents(root) == before


@pytest.mark.slow
def test_a_compile_error_is_the_compilers_first_message(root):
    (root / "src/a.cc").write_text("int f() {\n  return first_typo + second_typo;\n}\n")
    with pytest.raises(CompileError, match=r"^src/a\.cc:2:10: error: .first_typo. was not"):
        build(root)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "does not exist"),
        ("", "built nothing. It must call"),
        ("\nimport no_such_module", "failed at line 2.*No module named 'no_such_module'"),
        ("import setuptools; setuptools.setup()", "built nothing. It must call"),
        (
            "import setuptools as s; s.setup(ext_modules=[s.Extension('x', ['gone.cc'])])",
            "No such file or directory: 'python/gone.cc'",
        ),
        ("import os; os.environ['SDK']", "KeyError: 'SDK'. If that is an environment variable"),
    ],
)
def test_a_script_that_cannot_start_a_build_is_named(root, script, message):
    path = root / "python/setup.py"
    path.unlink() if script is None else path.write_text(script)
    with pytest.raises(SetupError, match=rf'build\.setup: "python/setup\.py".*{message}'):
        build(root)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc, from the CUDA toolkit")
def test_a_guard_macro_is_defined_with_the_cuda_sources_alone(root):
    (root / "src/a.cu").write_text("#if MY_GPU\nint from_cuda() { return 5; }\n#endif")
    (root / "src/a.cc").write_text(
        'int from_cuda();\nextern "C" int which() {\n'
        "#if MY_GPU\nreturn from_cuda();\n#endif\nreturn 1; }"
    )
    for cuda, answer in ((True, 5), (False, 1)):
        built = build(root, cuda=cuda, cuda_macros=["MY_GPU"])
        assert ctypes.CDLL(str(built.library)).which() == answer


OWN_COMMAND = """\
import os, pathlib, setuptools
from setuptools.command.build_ext import build_ext

class Generating(build_ext):
    def run(self):
        pathlib.Path("made.h").write_text("#define MADE 7")
        super().run()

if "CUDA_HOME" not in os.environ:
    raise ValueError("Not found CUDA runtime, please use `export CUDA_HOME=XXX` to specific it.")
extensions = [
    setuptools.Extension(name, ["../src/b.c", "../src/a.cu"], ["."], [("WITH_GPU", None)])
    for name in ("pkg.first", "second")
]
setuptools.setup(name="pkg", ext_modules=extensions, cmdclass={"build_ext": Generating})
os.rename("build", "dist")
"""


@pytest.mark.slow
def test_a_script_with_a_command_of_its_own_builds_through_it(root, cache_dir, monkeypatch):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    (root / "python/setup.py").write_text(OWN_COMMAND)
    (root / "src/b.c").write_text(
        '#include "made.h"\n#ifndef WITH_GPU\nint made() { int new = MADE; return new; }\n#endif'
    )
    with pytest.raises(SetupError, match=r'line 16, after `setup`.*set `module = "second"`'):
        build(root, cache=cache_dir)
    built = build(root, cache=cache_dir, module="first")
    assert (built.libraries[0].names, built.left_out) == (["first", "pkg.first"], ["src/a.cu"])
    assert ctypes.CDLL(str(built.library)).made() == 7


def test_an_extensions_paths_come_to_start_at_the_root(root):
    (root / "python/libz.a").touch()
    paddle = own_installation()
    extension = BuildRequest(
        name="ext",
        folder=str(root / "python"),
        sources=["../src/a.cc", str(root / "src/a.cc")],
        include_dirs=[*"/xy", "../src", str(paddle.paddle / "include")],
        cxx_flags=[
            "-Igone",
            "-DNAME=version.h",
            "-include",
            "version.h",
            "-DMY_GUARD",
            "-std=c++20",
        ],
        link_flags=["libz.a", "-L/opt/lib", "-lcudnn", "-lcurl", "-Wl,--version-script=naming.py"],
    )
    added = BuildSpec(cuda_macros=["MY_GUARD"], cxx_flags=["-g"])
    spec = as_build(extension, added, paddle, root=root, top=root, cuda=False)
    assert (spec.sources, spec.include_dirs) == (["src/a.cc"], ["/", "src"])
    assert " ".join(spec.cxx_flags) == (
        "-Ipython/gone -DNAME=version.h -include python/version.h -std=c++20 -g"
    )
    assert " ".join(spec.link_flags) == (
        "python/libz.a -L/opt/lib -lcurl -Wl,--version-script=python/naming.py"
    )


@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        ({"sources": ["src/a.cc", "vendor/lib/*.cc"]}, SetupError, "submodule vendor/lib, which"),
        ({"sources": ["src/a.cc"], "include_dirs": ["vendor/lib/x"]}, SetupError, "update --init"),
        ({"sources": ["src/a.cc"]}, CompileError, "version.h: No such.*vendor/lib is not checked"),
        ({"sources": ["src/gpu.cc"]}, CompileError, "for the CPU: include it only under"),
    ],
)
def test_a_missing_submodule_or_toolkit_is_named(root, keys, error, words):
    (root / "vendor/lib").mkdir(parents=True)
    (root / ".gitmodules").write_text('[submodule "lib"]\n\tpath = vendor/lib\n\turl = ../lib\n')
    (root / "src/gpu.cc").write_text("#include <cuda_of_no_toolkit.h>")
    with pytest.raises(error, match=words):
        build(root, setup=None, **keys)
