"""Starts a script as `python` would, in a process that is set up to repeat itself."""

import contextlib
import inspect
import os
import random
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import paddle

from opparity.errors import SetupError
from opparity.protocol.tasks import WorkloadTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.backend.compat.scripts import RENDEZVOUS, TO_STATIC_HOMES
from opparity.runner.backend.patching import intercept
from opparity.runner.backend.randomness import seed_all
from opparity.runner.loading.module_files import source_of
from opparity.runner.loading.operators import Operator
from opparity.runner.loading.source_search import folder_of_package
from opparity.runner.modes.group import await_listener, set_rank_env
from opparity.runner.rank_context import RankContext

_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"}
_LAUNCHER = re.compile(r"paddle\.distributed\.(fleet\.)?launch\b|\bfleetrun\b")
_OWN_RANKS = (
    "The script starts ranks of its own with {}, where they cannot be watched. Name the script "
    'that one rank runs, and set modes = ["fleet"]: opparity starts the ranks.'
)


def command_of(task: WorkloadTask) -> list[str] | None:
    return task.context.manifest.workloads[task.workload].script


def run_program(
    task: WorkloadTask, rank_context: RankContext, operators: Iterable[Operator]
) -> None:
    command = command_of(task) or []
    is_module = command[0] == "-m"
    sys.argv = command[1:] if is_module else list(command)
    target = sys.argv[0]
    _require_found(task, target, is_module)
    # Here and on both sides, since an import in the middle of one could draw random numbers.
    for operator in operators:
        # The error comes again if the script calls this op.
        with contextlib.suppress(Exception):
            _ = operator.reference
    paddle.set_default_dtype(task.side.dtype)
    _seed(task.context.seed + rank_context.rank)
    with compat.one_gloo_group():
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            sys.path.insert(0, os.path.dirname(os.path.abspath(target)))
            runpy.run_path(os.path.abspath(target), run_name="__main__")


def _require_found(task: WorkloadTask, target: str, is_module: bool) -> None:
    fault = f"opparity.toml: workloads.{task.workload}.script: there is no"
    if not is_module and not Path(target).is_file():
        raise SetupError(f"{fault} file {target}. Give its path from the manifest's folder.")
    if is_module and not (source_of(target) or source_of(f"{target}.__main__")):
        advice = "Modules are looked for in the manifest's folder and in `pythonpath`."
        folder = folder_of_package(Path.cwd(), target.partition(".")[0])
        if folder not in (None, ".") and str(Path.cwd() / str(folder)) not in sys.path:
            advice = f'Set `pythonpath = ["{folder}"]` at the top of the manifest.'
        raise SetupError(f"{fault} module {target}. {advice}")


def _seed(seed: int) -> None:
    """Seeds a script that sets no seed itself. Its ranks draw different numbers, as usual."""
    seed_all(seed)
    # From here NumPy takes the seed of a generator that is given none.
    vars(np.random.bit_generator)["randbits"] = random.Random(seed).getrandbits


def offer_group(rank_context: RankContext) -> None:
    """Prepares a process group for the script to join, as Paddle's launcher would."""

    def meet(create_store: Callable[[], Any]) -> Any:
        phase = heartbeat.position().phase
        heartbeat.locate(phase="start")
        if rank_context.rank > 0:
            await_listener(rank_context.ports[0])
        store = create_store()
        heartbeat.locate(phase=phase)
        return store

    set_rank_env(rank_context)
    intercept(*RENDEZVOUS, meet)


def refuse_launchers(fail: Callable[[BaseException], NoReturn]) -> None:
    """Fails a script that starts ranks of its own, since those cannot be watched."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        # The arguments after these are the environment.
        if event in _STARTS_A_PROGRAM and _LAUNCHER.search(str(args[:2])):
            fail(SetupError(_OWN_RANKS.format("Paddle's launcher")))

    def spawn(*args: Any, **kwargs: Any) -> NoReturn:
        fail(SetupError(_OWN_RANKS.format("paddle.distributed.spawn")))

    sys.addaudithook(audit)
    paddle.distributed.spawn = spawn


def notice_flags(note: Callable[[str], None]) -> None:
    """Notes the Paddle flags that a script sets in the environment, too late for the import."""

    def assign(inner: Callable[..., None], environment: Any, name: Any, value: Any) -> None:
        is_new_flag = str(name).startswith("FLAGS_") and environment.get(name) != value
        if is_new_flag and not _is_inside_paddle():
            note(
                f"The script sets {name} after Paddle was imported, which is too late. Put it in "
                "the workload's `flags`."
            )
            # Each new thread would read it, and leave Paddle with half of each IR.
            if name == "FLAGS_enable_pir_api":
                return
        inner(environment, name, value)

    intercept(type(os.environ), "__setitem__", assign)


def _is_inside_paddle() -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_globals.get("__name__", "").startswith("paddle.") for frame, _ in frames)


def keep_eager(note: Callable[[str], None]) -> None:
    """Turns `to_static` off: a traced op cannot be watched, and it is often only for export."""

    def to_static(function: Any = None, *args: Any, **kwargs: Any) -> Any:
        note("paddle.jit.to_static was turned off, so the script trained in dygraph.")
        return (lambda later: later) if function is None else function

    def save(*args: Any, **kwargs: Any) -> None:
        note("The script's paddle.jit.save was skipped.")

    for home in TO_STATIC_HOMES:
        home.to_static, home.save = to_static, save
