"""One op of the bundled kernels, so that a commit is checked in seconds."""

import shutil
from types import SimpleNamespace

from opparity_cli.demo.history import bundled_kernels, commit_all, git
from opparity_cli.demo.story import Edit

MANIFEST = """\
[build]
sources = ["ops/relu.cc", "ops/relu.cu"]

[ops.custom_relu]
reference = "refs:relu"
inputs = { x = ["..."] }

[workloads.tiny_mlp]
factory = "models:tiny_mlp"
modes = ["dygraph", "static", "fleet"]
steps = 10
batch_size = 4
"""


def copy_relu_project(folder):
    shutil.copytree(bundled_kernels(), folder, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "opparity.toml").write_text(MANIFEST)
    return folder


def build_history(repository):
    """A correct commit, a faulty one and its fix, each with its `sha`."""
    git(copy_relu_project(repository), "init", "--quiet")
    correct, faulty = "(out > T(0) ?", "(out >= T(0) ?"
    shas = [commit_all(repository, "Add a custom relu")]
    for subject, edit in [
        ("Let relu's gradient through at zero", Edit("ops/relu.h", faulty, correct)),
        ("Fix relu's gradient", Edit("ops/relu.h", correct, faulty)),
    ]:
        edit.apply(repository)
        shas.append(commit_all(repository, subject))
    return [SimpleNamespace(sha=sha) for sha in shas]
