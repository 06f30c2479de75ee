"""One run of a script in this process, from its start to the process's end."""

import os
import sys
import traceback
from abc import ABC, abstractmethod
from typing import NoReturn

from opparity.errors import SetupError
from opparity.protocol.files import LOG_FILE
from opparity.protocol.tasks import WorkloadTask
from opparity.runner.backend import device
from opparity.runner.backend.compat.scripts import stop_loader_workers
from opparity.runner.loading.libraries import Libraries
from opparity.runner.loading.operators import Operator
from opparity.runner.modes.trainer import Step
from opparity.runner.rank_context import RankContext
from opparity.runner.script import program
from opparity.runner.script.loop import STEPS_ARE, Loop
from opparity.runner.script.swapping import Wrappers, swap_compiled
from opparity.runner.workload.batches import Batch
from opparity.text import counted

_LAST_WORDS_BYTES = 2_000


class ScriptExit(Exception):
    """The candidate's script gave up. That is its failure, and no fault of the setup."""


class ScriptRun(ABC):
    """What is done with a script's steps. It ends the process, and never returns to the script.

    So no handler of the script can keep it alive, or save a model on the way out.
    """

    ISOLATES = False

    def __init__(self, task: WorkloadTask, rank_context: RankContext) -> None:
        self._task, self._rank_context = task, rank_context
        device.require_options(stream=False, amp=task.side.amp)
        context = task.context
        os.environ["PWD"] = str(context.root)
        self._libraries = Libraries(context, task.side.functions, rank_context.folder)
        if (tree := self._libraries.op_tree) and task.side.ops == "custom":
            tree.import_calls(program.command_of(task))
        self._operators = {
            op: Operator(context, op, self._libraries) for op in context.manifest.ops
        }
        self._loop = Loop(task, self._operators, self, self.ISOLATES)

    def run(self) -> NoReturn:
        try:
            self._run_script()
            if not self._loop.steps_taken:
                raise SetupError(f"The script ended without taking a step. {STEPS_ARE}")
            self.end()
        except BaseException as error:
            self.fail(error)

    def begin(self) -> None:  # noqa: B027
        """As in `Listener`."""

    @abstractmethod
    def step(self, index: int, batch: Batch, step: Step) -> None:
        """As in `Listener`."""

    @abstractmethod
    def end(self) -> NoReturn:
        """The script has ended by itself."""

    @abstractmethod
    def _report(self, error: BaseException) -> None: ...

    def fail(self, error: BaseException) -> NoReturn:
        traceback.print_exception(error, file=sys.__stderr__)
        self._report(error)
        self._leave()

    def _leave(self) -> NoReturn:
        try:
            stop_loader_workers()
        finally:
            os._exit(0)

    def _run_script(self) -> None:
        task, loop = self._task, self._loop
        if task.side.mode == "fleet":
            program.offer_group(self._rank_context)
        program.refuse_launchers(self.fail)
        program.notice_flags(loop.note)
        program.keep_eager(loop.note)
        loop.install()
        swap_compiled(task, self._operators, loop.call_op, self.fail)
        Wrappers(self._operators, loop.call_op).install()
        try:
            program.run_program(task, self._rank_context, self._operators.values())
        except SystemExit as ending:
            if ending.code not in (0, None):
                raise self._gave_up(ending.code) from ending

    def _ended_sooner(self) -> SetupError:
        taken = self._loop.steps_taken
        return SetupError(
            f"The script ended after {counted(taken, 'step')} in one run, and went on in another. "
            f"Set `steps` to {taken} or fewer."
        )

    def _gave_up(self, code: object) -> Exception:
        words = self._last_words() if isinstance(code, int) else str(code)
        exited = f"exited with code {code if isinstance(code, int) else 1}"
        said = f": {words[:400].rstrip('.')}" if words else ""
        if self._task.side.role == "candidate":
            return ScriptExit(f"the script {exited}{said}")
        steps = counted(self._loop.steps_taken, "step")
        return SetupError(f"On the reference's side, the script {exited} after {steps}{said}.")

    def _last_words(self) -> str:
        with (self._rank_context.folder / LOG_FILE).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
            return log.read().decode(errors="replace").strip().rpartition("\n")[2]
