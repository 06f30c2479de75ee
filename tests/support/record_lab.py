"""A project whose scripts load a build of their own, for `opparity record`."""

import json
import shutil
import sys
from types import SimpleNamespace

from opparity.checks.resources import RunResources
from opparity.manifest.loader import load_manifest
from opparity.options import RunOptions
from opparity.protocol.tasks import TaskContext
from opparity.records import layout
from opparity.system.home import default_home
from tests.support.command import opparity
from tests.support.paths import SAMPLE_PROJECTS
from tests.support.records import opened


def built_lab(root, cache_dir):
    """It is compiled through the tests' cache, since Paddle's own `load` is far slower."""
    shutil.copytree(SAMPLE_PROJECTS / "record_lab", root, dirs_exist_ok=True)
    context = TaskContext(root, load_manifest(root), 0)
    with RunResources.open(context, RunOptions(cache_dir=cache_dir)) as resources:
        (root / "build").mkdir()
        shutil.copy(resources.own_library().context.libraries[0].path, root / "build/record_ops.so")
    return root


def record(root, name, *arguments, **options):
    """Records `python ARGUMENTS`. Its `checks` are by subject."""
    file = root.parent / f"{name}.json"
    named = ["--json", file, "--project", "lab", "--name", name]
    result = opparity("record", *named, "--", sys.executable, *arguments, cwd=root, **options)
    report = json.loads(file.read_text())
    return SimpleNamespace(
        **vars(result),
        report=report,
        checks={check["subject"]: check for check in report["checks"]},
        record=opened(layout.run_folder(default_home(), "lab", name)),
    )
