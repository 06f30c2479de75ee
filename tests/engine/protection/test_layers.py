"""A program in a layer behaves as it does on real files, and changes none of them."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from opparity.errors import SetupError
from opparity.protection import methods
from opparity.protection.entry import command_inside
from opparity.protection.layer import OVERLAY, TRACER, Layer
from opparity.protection.layers import Layers
from opparity.system.cleanup import folders
from opparity.system.processes import clean_environment
from tests.support.files import snapshot
from tests.support.paths import ROOT

NOBODY = 65534
RANDOM_CHANGES = ROOT / "tests/support/random_changes.py"

SHELL = {
    "copy": "cp folder/other file && cat file && cp -a folder copy && ls -R copy",
    "append by a link": "echo more >> link && echo more >> door/other && cat file folder/other",
    "hard link": "ln file second && echo more >> second && cat file",
    "remove": "rm -rf folder/* ../beside/* && rm -f many/* && ls -A folder many ../beside",
    "make again": "rm -r folder && mkdir folder && cd folder && ls && basename $(/bin/pwd)",
    "move": "mv folder moved && mv file moved/deep && find . -not -path './many/*' | sort",
    "edit in place": "sed -i s/first/second/ file && truncate -s 3 .hidden && cat file .hidden",
    "attributes": "chmod 600 file && touch -d 2001-02-03 file && stat -c '%a %y' file",
    "by descriptor": "exec 3< file && echo new > /dev/fd/3; touch -c - 1< .hidden; ls",
    "archive": "tar cf ../all.tar folder && rm -r folder/deep && tar xf ../all.tar && ls -R folder",
    "absolute": 'echo new > "$PWD/file" && echo new > "$PWD/../beside/file" && cat file ../b*/*',
    "program": "printf '#!/bin/sh\\ncat $0' > file && chmod +x file && ./file",
    "long listing": "rm many/7 && touch many/new && ls many | cksum",
    "pipe": "mkfifo pipe && (echo through > pipe &) && cat pipe && echo gone > /dev/null",
}
PYTHON = {
    "database": """
import sqlite3
with sqlite3.connect("../runs.db") as db: db.execute("delete from runs")
print(sqlite3.connect("../runs.db").execute("select count(*) from runs").fetchall())
""",
    "mapped": """
import mmap
with open("file", "r+b") as file, mmap.mmap(file.fileno(), 0) as view: view[:2] = b"XX"
print(open("file").read())
""",
    "new module": """
import importlib.util, time
print(importlib.util.find_spec("made"))
time.sleep(0.02)
open("made.py", "w").write("print('imported')")
import made
""",
    "trees": """
import os, shutil
shutil.copytree("folder", "folder2"); open("folder/new", "w").close(); shutil.rmtree("folder")
os.chdir("folder2/deep"); print(os.getcwd().split("/")[-3:], sorted(os.listdir("../..")))
""",
    "processes": """
import multiprocessing as mp, os
from multiprocessing import shared_memory
memory = shared_memory.SharedMemory(create=True, size=8); memory.close(); memory.unlink()
with mp.Manager() as manager, mp.Pool(2) as pool:
    print(list(manager.list([1])), pool.map(os.remove, ["file", "link"]), os.path.exists("file"))
""",
    "threads and signals": """
import concurrent.futures as cf, os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
with cf.ThreadPoolExecutor(4) as pool: list(pool.map(os.remove, [f"many/{n}" for n in range(900)]))
signal.setitimer(signal.ITIMER_REAL, 0); print(len(os.listdir("many")))
""",
    "deep stack": """
import sys
sys.setrecursionlimit(10000)
def down(depth):
    with open("file", "a") as file: file.write("x")
    return depth and list(map(down, [depth - 1]))
down(1500); print(len(open("file").read()))
""",
    "file with no name": """
import tempfile
with tempfile.TemporaryFile(dir="folder") as file:
    file.write(b"a"); file.seek(0); print(file.read())
""",
}


def make_tree(tree, many=1_001):
    for folder in ("folder/deep", "empty", "many"):
        (tree / folder).mkdir(parents=True)
    for name in ("file", ".hidden", "folder/other", "folder/deep/file"):
        (tree / name).write_text(f"first {name}\n")
    for number in range(many):
        (tree / "many" / str(number)).touch()
    (tree / "link").symlink_to("file")
    (tree / "door").symlink_to("folder")
    return tree


def make_home(home):
    (home / "beside").mkdir(parents=True)
    (home / "beside/file").write_text("a neighbour\n")
    with sqlite3.connect(home / "runs.db") as db:
        db.executescript("create table runs (name); insert into runs values ('kept')")
    db.close()
    return make_tree(home / "repository")


def output(command, folder, layer=None):
    environment = clean_environment() | {"PYTHONDONTWRITEBYTECODE": "1"}
    if layer:
        command, environment = command_inside(layer, command, environment)
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.fixture(params=[OVERLAY, TRACER])
def method(request, monkeypatch):
    if request.param == OVERLAY and (fault := methods.why_not(OVERLAY)):
        pytest.skip(f"This machine allows no overlay: {fault}")
    monkeypatch.setenv(methods.VARIABLE, request.param)
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("case", [*SHELL, *PYTHON])
def test_a_program_sees_its_own_changes_and_the_real_files_have_none(tmp_path, method, case):
    command = ["sh", "-c", SHELL[case]] if case in SHELL else [sys.executable, "-c", PYTHON[case]]
    real, protected = make_home(tmp_path / "real"), make_home(tmp_path / "protected")
    before = snapshot(protected.parent)
    with Layers.open(protected) as layers:
        assert output(command, protected, layers.new()) == output(command, real)
    assert snapshot(protected.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("trees", [20, pytest.param(600, marks=pytest.mark.long)])
def test_random_changes_through_the_tracer_come_out_as_on_real_files(tmp_path, monkeypatch, trees):
    monkeypatch.setenv(methods.VARIABLE, TRACER)
    for side in ("real", "protected"):
        for seed in range(trees):
            make_tree(tmp_path / side / str(seed), many=0)
    before = snapshot(protected := tmp_path / "protected")
    command = [sys.executable, str(RANDOM_CHANGES), "150"]
    with Layers.open(protected) as layers:
        traced = output(command, protected, layers.new()).splitlines()
    for ours, real in zip(traced, output(command, tmp_path / "real").splitlines(), strict=True):
        assert ours == real
    assert snapshot(protected) == before


def test_processes_in_one_layer_see_each_other_and_no_other_layer(tmp_path, method):
    tree = make_tree(tmp_path / "tree", many=0)
    waiting = "test ! -e made && echo ready && read go && cat made file && ls folder"
    with Layers.open(tree) as layers:
        layer = layers.new()
        command, environment = command_inside(layer, ["sh", "-c", waiting], clean_environment())
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tree, env=environment, **pipes) as first:
            assert first.stdout.readline() == "ready\n"
            output(["sh", "-c", "echo one > made; echo two > file; rm folder/other"], tree, layer)
            assert first.communicate("\n")[0] == "one\ntwo\ndeep\n"
        assert output(["cat", "made"], tree, layer) == "one\n"
        assert output(["cat", "file"], tree, layers.new()) == "first file\n"


def test_only_the_shared_folder_takes_real_writes(tmp_path, method):
    with Layers.open(tmp_path) as layers:
        output(["touch", str(layers.shared / "a"), str(layers.private / "b")], "/", layers.new())
        assert (os.listdir(layers.shared), os.listdir(layers.private)) == (["a"], [])
    assert not layers.shared.parent.exists()


AS_NOBODY = f"""
import ctypes, json, os, sys
from opparity.protection import entry, layer
from opparity.protection.tracing import tracer
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)
entry.enter(layer.Layer(*json.loads(sys.argv[1])))
os.execv("/bin/sh", ["sh", "-c", sys.argv[2]])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="The other tests already run as an ordinary user.")
def test_an_ordinary_user_is_protected_too(method):
    top = Path(tempfile.mkdtemp())
    try:
        top.chmod(0o755)
        tree = make_home(top / "home")
        (top / "layer").mkdir()
        for path in (top / "home", top / "layer", *(top / "home").rglob("*")):
            os.lchown(path, NOBODY, NOBODY)
        before = snapshot(top / "home")
        layer = Layer(method, str(top / "layer"), str(tree), ())
        script = f"{SHELL['absolute']} && {SHELL['make again']} && id -u && ! cat /etc/shadow"
        command = [sys.executable, "-c", AS_NOBODY, json.dumps(layer), script]
        assert output(command, tree) == f"new\nnew\nfolder\n{NOBODY}\n"
        assert snapshot(top / "home") == before
    finally:
        folders.remove(str(top))


def test_a_change_that_no_overlay_can_take_is_made_again_through_the_tracer(tmp_path):
    tree, used = make_tree(tmp_path / "tree", many=0), []
    code = "import os; os.rename('folder', 'moved'); print(os.listdir('moved/deep'))"

    def attempt():
        used.append(layer := layers.new())
        command, environment = command_inside(layer, [sys.executable, "-c", code], {})
        ended = subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)
        layers.raise_if_refused(layer, ended.stderr)
        return ended.stdout

    with Layers.open(tree) as layers:
        assert layers.retrying(attempt) == "['file']\n"
    assert used[-1].method == TRACER
    assert (tree / "folder/deep/file").exists()


def test_without_the_tracer_that_change_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv(methods.VARIABLE, OVERLAY)
    with Layers.open(tmp_path) as layers, pytest.raises(SetupError, match="refused: cp: /opt/best"):
        layers.raise_if_refused(
            Layer(OVERLAY, "", "", ()), "step 1\ncp: /opt/best: Read-only file system\nstep 2"
        )


@pytest.mark.parametrize("typed", ["maybe", "0", "overlay,ptrace"])
def test_an_unknown_method_is_refused(monkeypatch, typed):
    monkeypatch.setenv(methods.VARIABLE, typed)
    with pytest.raises(SetupError, match="auto, overlay, ptrace, off"):
        methods.best_method()
