"""The life of one rank: set the process up, do the task, write the answer."""

import faulthandler
import os
import resource
import sys
import traceback
from typing import Any

import paddle

from opparity.protection.layer import Layer
from opparity.protocol import (
    ERROR_FILE,
    RESULT_FILE,
    Context,
    DescribeTask,
    OpSideTask,
    OpTask,
    ReplayTask,
    Request,
    Task,
    TimedCaseTask,
    TimeTask,
    rank_folder,
)
from opparity.runner import compat, devices, heartbeat
from opparity.runner.checkpoints import evaluate_checkpoints
from opparity.runner.compat.amp import watch_auto_cast
from opparity.runner.description import describe_libraries
from opparity.runner.failures import describe
from opparity.runner.flags import require_flags
from opparity.runner.libraries import require_fresh_code
from opparity.runner.lockstep import run_lockstep
from opparity.runner.memory import poison_memory
from opparity.runner.modes import trainer_class
from opparity.runner.op_check import run_op_check
from opparity.runner.op_sides import run_op_side
from opparity.runner.replay import run_replay
from opparity.runner.review import run_review
from opparity.runner.script.copies import Start
from opparity.runner.script.program import command_of
from opparity.runner.script.tasks import run_script
from opparity.runner.seat import Seat
from opparity.runner.shadow import run_shadow
from opparity.runner.timing.blocks import run_timed
from opparity.runner.timing.case import run_timed_case
from opparity.runner.training import make_trainer, run_band, run_control, run_probe, run_side
from opparity.startup import sitecustomize

_WITH_A_WORKLOAD = {
    "train": run_side,
    "probe": run_probe,
    "control": run_control,
    "band": run_band,
    "shadow": run_shadow,
    "step": run_lockstep,
    "evaluate": lambda task, seat: evaluate_checkpoints(task, seat, make_trainer(task, seat)),
    "review": run_review,
}


def run_rank(request: Request, rank: int, ports: list[int], beat: heartbeat.Heartbeat) -> None:
    seat = Seat(rank, request.ranks, ports, rank_folder(request.folder, rank))
    heartbeat.adopt(beat)
    try:
        sitecustomize.prepare(str(request.folder))
        _prepare_process(request.task.context, seat)
        answer = _perform(request.task, seat, request.layer)
        if not isinstance(request.task, DescribeTask):
            require_fresh_code()
        seat.write(RESULT_FILE, answer)
    except BaseException as error:
        traceback.print_exc()
        seat.write(ERROR_FILE, describe(error))


def _prepare_process(context: Context, seat: Seat) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    paddle.disable_signal_handler()
    if "LD_PRELOAD" not in os.environ:
        faulthandler.enable(all_threads=False)
    os.chdir(context.root)
    sys.path.insert(0, str(context.root))
    # It would be thrown away.
    sys.dont_write_bytecode = True
    compat.keep_converted_code_in(seat.folder)
    devices.use(context.device, seat)
    require_flags(context.flags)


def _perform(task: Task, seat: Seat, layer: Layer) -> Any:
    if isinstance(task, TimeTask):
        return run_timed(task, seat)
    poison_memory()
    watch_auto_cast()
    if isinstance(task, TimedCaseTask):
        return run_timed_case(task, seat)
    if isinstance(task, DescribeTask):
        return describe_libraries(task.context, seat.folder)
    if isinstance(task, OpTask):
        return run_op_check(task, seat)
    if isinstance(task, OpSideTask):
        return run_op_side(task, seat)
    if isinstance(task, ReplayTask):
        return run_replay(task, seat)
    if command_of(task):
        return run_script(task, seat, Start(_prepare_process, layer))
    with trainer_class(task.side.mode).process(seat):
        return _WITH_A_WORKLOAD[task.purpose](task, seat)
