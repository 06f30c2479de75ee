"""What makes a second verdict quick must not make it stale."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from benchmarks.turnaround.__main__ import lay_out
from opparity.build.compiler import Compiler
from opparity.options import RunOptions
from opparity.run import run_checks
from opparity.spec.manifest import BuildSpec
from tests.support.files import edit
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

COUNTED = """
import os, socket, models

def tiny_mlp(ops):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"called", ("127.0.0.1", PORT))
    with open("settings.yaml", "w") as file:
        print("process:", os.getpid(), file=file)
    return models.tiny_mlp(ops)
"""
MANIFEST = """
build.sources = ["ops/*.cc"]
ops.custom_relu.reference = "refs:relu"
workloads.tiny_mlp = { factory = "counted:tiny_mlp", steps = 3, batch_size = 4 }
"""


def runners(parent=None):
    children = psutil.Process(parent).children()
    return {each.pid: each for each in children if "opparity.runner" in each.cmdline()}


class Calls:
    """Counts the calls of the factory, which can leave no file behind."""

    def __init__(self, server):
        self.server, self.count = server, 0

    def __len__(self):
        while select.select([self.server], [], [], 0)[0]:
            self.count += bool(self.server.recv(16))
        return self.count

    def reset(self):
        len(self)
        self.count = 0


@pytest.fixture
def calls():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        yield Calls(server)


@pytest.fixture
def root(tmp_path, calls):
    lay_out(tmp_path / "tree", bundled=False)
    (tmp_path / "tree/counted.py").write_text(f"PORT = {calls.server.getsockname()[1]}{COUNTED}")
    (tmp_path / "tree/opparity.toml").write_text(MANIFEST)
    return tmp_path / "tree"


def test_a_warm_runner_and_a_head_start_see_each_edit(root, cache_dir, calls):
    def check(after_the_reference=False):
        def wait(progress):
            if after_the_reference and progress.message == "Loading Paddle":
                wait_for(lambda: len(calls) == 2)

        calls.reset()
        return run_checks(root, RunOptions(cache_dir=cache_dir, progress=wait)).report

    first, warm = check(), runners().keys()
    assert first.verdict == "identical"
    assert list(first.timings) == ["start", "build", "load", "checks"]
    assert {"reference train", "candidate evaluate"} <= first.checks[0].timings.keys()

    # The reference is trained and evaluated before the library is loaded, and not again.
    early = len(os.sched_getaffinity(0)) > 1
    assert check(after_the_reference=early).verdict == "identical"
    assert len(calls) == 4

    # It was begun with the old signature, so its answer is of no use.
    edit(root / "ops/relu.cc", '"X"', '"Input"')
    assert check(after_the_reference=early).verdict == "identical"
    assert len(calls) == (6 if early else 4)

    edit(root / "refs.py", "functional.relu(x)", "functional.leaky_relu(x)")
    assert check(after_the_reference=early).verdict == "diverged"
    assert runners().keys() == warm


def test_a_runner_that_was_killed_between_runs_is_replaced(root, cache_dir):
    assert run_checks(root, RunOptions(cache_dir=cache_dir)).report.passed
    for runner in (killed := runners().values()):
        runner.kill()
    wait_for(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in killed))
    assert run_checks(root, RunOptions(cache_dir=cache_dir)).report.passed


def test_a_header_and_an_embedded_file_are_seen_behind_the_precompiled_one(tmp_path, cache_dir):
    def compiled():
        build = BuildSpec(sources=["a.cc"])
        return Compiler(tmp_path, build, cache_dir, threading.Event(), False).compile("a.cc")

    source = '#include "paddle/extension.h"\n#include "a.h"\n'
    (tmp_path / "a.cc").write_text(source)
    (tmp_path / "a.h").write_text('const char* word = "alpha";')
    assert (first := compiled()) == compiled()
    assert b"alpha" in first.read_bytes()
    (tmp_path / "a.h").write_text('asm(".incbin \\"word.txt\\"");')
    for word in ("bravo", "delta"):
        (tmp_path / "word.txt").write_text(word)
        assert word.encode() in compiled().read_bytes()


@pytest.mark.parametrize(
    ("include", "headers"),
    [("", b"all_headers"), ('#include "paddle/pir/include/core/value.h"\n', b"fewer_headers")],
)
def test_a_source_may_use_what_the_precompiled_header_leaves_out(
    tmp_path, cache_dir, include, headers
):
    (tmp_path / "a.cc").write_text(
        f'#include "paddle/extension.h"\n{include}'
        # A condition on the macro would itself get all the headers.
        "#define TEXT(...) #__VA_ARGS__\n#define EXPANDED(...) TEXT(__VA_ARGS__)\n"
        "const bool expands = sizeof(EXPANDED(REGISTER_IR_PASS(a, b))) > 40;\n"
        'const char* headers = expands ? "all_headers" : "fewer_headers";\n'
        "int size = sizeof(pir::Value) + sizeof(std::set<int>);\n"
    )
    compiler = Compiler(tmp_path, BuildSpec(sources=["a.cc"]), cache_dir, threading.Event(), False)
    assert headers in compiler.compile("a.cc").read_bytes()


def test_a_watch_runs_again_for_each_edit_and_ends_with_the_last_verdict(root, cache_dir):
    shutil.copy(root / "opparity.toml", saved := root.parent / "saved.toml")
    report, command = root / "report.json", Path(sys.executable).with_name("opparity")
    arguments = [command, "check", root, "--watch", "--json", report]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as watch:
        said = []

        def verdict():
            while not (line := watch.stderr.readline()).startswith("Waiting for an edit"):
                assert line, said
                said.append(line)
            return json.loads(report.read_text())["verdict"]

        try:
            assert verdict() == "identical"
            (runner,) = runners(watch.pid).values()
            (root / "opparity.toml").write_text("[oops")
            assert verdict() == "error"
            edit(root / "ops/relu.cc", "? incoming[i] : 0", "? 2 * incoming[i] : 0")
            assert verdict() == "error"
            shutil.copy(saved, root / "opparity.toml")
            assert verdict() == "diverged"
            assert list(runners(watch.pid).values()) == [runner]
            assert "relu.cc changed.\n" in said
        finally:
            watch.send_signal(signal.SIGINT)
        assert watch.wait(30) == 1
    assert not runner.is_running()
