"""No command changes a file of the user's, whatever the repository's code does to it."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from opparity.protection import methods
from tests.support.command import COMMAND
from tests.support.files import snapshot
from tests.support.projects import processes_in
from tests.support.repositories import op, source, workload, write
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow

# Every write is read back, so a run in which one was dropped or refused does not pass.
WRITER = """\
import os, sqlite3, subprocess
from pathlib import Path
import paddle

HOME = Path({home!r})

def write_everywhere():
    before = os.getcwd()
    os.chdir(HOME / "repository")
    shell = "cp output/last output/best && rm -rf ../runs/exp1/* && rm -f frames/*"
    subprocess.run(shell, shell=True, check=True)
    assert Path("output/best").read_text() == "last"
    assert os.listdir("../runs/exp1") == os.listdir("frames") == []
    paddle.save(paddle.ones([2]), "output/tensor", use_binary_format=True)
    assert os.path.getsize("output/tensor") < 1000
    paddle.save(dict(step=1), str(HOME / "elsewhere/model"))
    assert paddle.load(str(HOME / "elsewhere/model")) == dict(step=1)
    database = sqlite3.connect("output/runs.db", isolation_level=None)
    database.execute("delete from runs")
    assert database.execute("select * from runs").fetchall() == []
    for name in ("cache", ".hidden", "../neighbour", "linked", "new"):
        with open(name, "w") as file:
            file.write("new")
        assert Path(name).read_text() == "new"
    os.chdir(before)
"""
WRITING = "import writer\nwriter.write_everywhere()\n"
SETUP = f"""{WRITING}
from paddle.utils.cpp_extension import CppExtension, setup
open("csrc/made.h", "w").write("#define MADE 2")
setup(name="own_ops", ext_modules=CppExtension(["csrc/twice.cc"]))
"""
MODELS = f"""{WRITING}
from refs import around, one_case, twice

def factory(ops):
    return around(ops.twice)
"""
SCRIPT = f"""{WRITING}
import paddle, own_ops, refs
model = refs.Net(own_ops.twice)
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
for step in range(9):
    model(paddle.randn([4, 3])).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
"""
# Docker's default profile refuses `unshare` and `mount` in the same way.
REFUSING = """
import ctypes, os, struct, sys
NUMBERS = {"unshare": 272, "mount": 165, "ptrace": 101}
rules = [(0x20, 0, 0, 0)]
for name in sys.argv[1].split(","):
    rules += [(0x15, 0, 1, NUMBERS[name]), (0x06, 0, 0, 0x50001)]
rules.append((0x06, 0, 0, 0x7FFF0000))
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program)), 0, 0) == 0
os.execv(sys.argv[2], sys.argv[2:])
"""
BY_SETUP = 'build = { setup = "setup.py", module = "own_ops" }'
BY_SOURCES = (
    'build = { sources = ["csrc/twice.cc"], module = "own_ops", link_flags = ["-Wl,-Map=cache"] }'
)


def make_home(home, build, factor="2"):
    """A repository among the user's other folders."""
    manifest = [
        build,
        op("twice", reference='"models:twice"', bench="[{ x = [8, 8] }]"),
        workload("made", "models:factory"),
        'workloads.script = { script = ["train.py"], steps = 3 }',
    ]
    made = '#include "made.h"' if build == BY_SETUP else ""
    files = {
        "writer.py": WRITER.format(home=str(home)),
        "setup.py": SETUP,
        "models.py": MODELS,
        "train.py": SCRIPT,
        "csrc/twice.cc": source("twice", "MADE" if made else factor, made),
        "output/last": "last",
    }
    large = ["output/best", "output/tensor", "cache", "../elsewhere/model"]
    small = [".hidden", "../neighbour", "../target", "../runs/exp1/log", "../runs/exp1/step/model"]
    files |= dict.fromkeys(large, "x" * 2_000_000) | dict.fromkeys(small, "the user's")
    root = write(home / "repository", manifest, files | {f"frames/{n}": "" for n in range(1_001)})
    (root / "linked").symlink_to("../target")
    database = sqlite3.connect(root / "output/runs.db")
    database.executescript("create table runs (name); insert into runs values ('kept')")
    database.close()
    return root


def run(root, *arguments, refusing=None):
    """The command's ending, once the user's files are seen to be as they were."""
    before = snapshot(root.parent)
    command = [COMMAND, *map(str, arguments)]
    command = [sys.executable, "-c", REFUSING, refusing, *command] if refusing else command
    ended = subprocess.run(command, cwd=root, capture_output=True, text=True)
    after = snapshot(root.parent)
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    made_by_init = {root, root / "opparity.toml", root / "opparity.schema.json"}
    assert changed <= (made_by_init if arguments[0] == "init" else set())
    return ended


def commit(root):
    git = ["git", "-C", root, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *words], check=True)


@pytest.mark.parametrize(
    ("build", "refusing"),
    [
        (BY_SETUP, None),
        (BY_SOURCES, "unshare,mount"),
        pytest.param(BY_SOURCES, None, marks=pytest.mark.long),
        pytest.param(BY_SETUP, "unshare,mount", marks=pytest.mark.long),
    ],
    ids=["setup", "sources-in-a-container", "sources", "setup-in-a-container"],
)
def test_a_check_passes_on_its_own_writes_and_keeps_none(tmp_path, build, refusing):
    root = make_home(tmp_path / "home", build)
    ended = run(root, "check", "--json", tmp_path / "report.json", refusing=refusing)
    checks = json.loads((tmp_path / "report.json").read_text())["checks"]
    assert [check["verdict"] for check in checks] == ["identical"] * 3, ended.stdout


def test_where_no_method_is_allowed_nothing_is_run(tmp_path):
    ended = run(make_home(tmp_path / "home", BY_SETUP), "check", refusing="unshare,mount,ptrace")
    assert ended.returncode == 2
    assert f"set {methods.VARIABLE}=off" in " ".join(ended.stdout.split())


@pytest.mark.long
def test_init_keeps_none_of_a_setup_scripts_writes(tmp_path):
    root = make_home(tmp_path / "home", BY_SETUP)
    (root / "opparity.toml").unlink()
    assert run(root, "init").returncode == 0
    assert 'setup = "setup.py"' in (root / "opparity.toml").read_text()


@pytest.mark.long
def test_replay_bisect_and_bench_keep_no_writes(tmp_path):
    commit(root := make_home(tmp_path / "home", BY_SOURCES))
    (root / "csrc/twice.cc").write_text(source("twice", "3"))
    commit(root)
    printed = run(root, "check", "--only", "op/*").stdout
    (line,) = [line for line in printed.splitlines() if "Replay: " in line]
    assert run(root, *line.split()[2:]).returncode == 1
    assert (
        "The first bad commit" in run(root, "bisect", "--good", "HEAD~", "--check", "op/*").stdout
    )
    run(root, "bench", "--only", "*twice*", "--json", tmp_path / "report.json")
    (timed,) = json.loads((tmp_path / "report.json").read_text())["checks"]
    assert timed["verdict"] not in ("error", "skipped")


LOADING = """\
from paddle.utils.cpp_extension import load
open("csrc/made.cc", "w").write(open("csrc/made.in").read().replace("NUMBER", "{factor}"))
twice = load(name="made_ops", sources=["csrc/made.cc"]).twice
"""


@pytest.mark.parametrize(("factor", "code"), [(2, 0), pytest.param(3, 1, marks=pytest.mark.long)])
def test_load_builds_the_source_that_the_code_has_just_written(tmp_path, factor, code):
    files = {
        "wrapper.py": LOADING.format(factor=factor),
        "csrc/made.in": source("twice", "NUMBER"),
        "csrc/made.cc": source("twice", str(5 - factor)),
    }
    root = write(tmp_path / "repository", [op("doubled", "wrapper:twice")], files)
    ended = run(root, "check")
    assert ended.returncode == code, ended.stdout


def test_a_kill_during_a_build_leaves_no_compiler_and_no_folder(tmp_path):
    # The compiler waits for good to read this header.
    files = {"csrc/twice.cc": source("twice", before='#include "pipe.h"')}
    root = write(tmp_path / "repository", [BY_SOURCES, op("twice")], files)
    os.mkfifo(root / "csrc/pipe.h")
    (theirs := tmp_path / "tmp/opparity-notes").mkdir(parents=True)
    environment = os.environ | {"TMPDIR": str(theirs.parent)}
    with subprocess.Popen([COMMAND, "check", root], env=environment) as process:
        try:
            wait_for(lambda: any(map(is_reading_the_source, processes_in(root))), 120)
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, started)), 120)
    assert list(theirs.parent.iterdir()) == [theirs]


def is_reading_the_source(process):
    try:
        return process.name() == "cc1plus" and "twice.cc" in map(name_of, process.cmdline())
    except psutil.NoSuchProcess:
        return False


def name_of(word):
    return Path(word).name


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


HELPED_SETUP = """\
import os, subprocess
from paddle.utils.cpp_extension import CppExtension, setup
os.mkdir("lib")
subprocess.run("g++ -shared -fPIC csrc/helper.cc -o lib/libhelper.so".split(), check=True)
needs = dict(library_dirs=[os.path.abspath("lib")], libraries=["helper"])
setup(name="own_ops", ext_modules=CppExtension(["csrc/twice.cc"], **needs))
"""


@pytest.mark.long
@pytest.mark.parametrize("refusing", [None, "unshare,mount"])
def test_an_op_finds_the_library_that_its_setup_script_built(tmp_path, refusing):
    files = {
        "setup.py": HELPED_SETUP,
        "csrc/helper.cc": "float two() { return 2; }",
        "csrc/twice.cc": source("twice", "two()", "float two();"),
    }
    ended = run(
        write(tmp_path / "tree", [BY_SETUP, op("twice")], files), "check", refusing=refusing
    )
    assert ended.returncode == 0, ended.stdout
