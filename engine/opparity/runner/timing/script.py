"""Times the user's own training script, by holding it up after each step until its next turn."""

import os
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from opparity.errors import SetupError
from opparity.protocol.files import ERROR_FILE, RESULT_FILE
from opparity.protocol.tasks import TimeTask, WorkloadTask
from opparity.protocol.timing import Work
from opparity.runner import heartbeat
from opparity.runner.backend.compat import scripts
from opparity.runner.backend.patching import intercept, on_creation
from opparity.runner.failures import describe
from opparity.runner.loading.libraries import Libraries
from opparity.runner.loading.operators import Function, Operator
from opparity.runner.rank_context import RankContext
from opparity.runner.script import program
from opparity.runner.script.swapping import swap_compiled, swap_wrappers
from opparity.runner.timing.workload import OnCall
from opparity.text import counted

# Two show the memory, and two set the pace. A block is one untimed step and one timed.
_FEWEST_STEPS = 10


class TimedScript:
    """A step is all that the script does from the end of one optimizer's call to the next's."""

    def __init__(
        self, task: TimeTask, rank_context: RankContext, on_call: OnCall | None = None
    ) -> None:
        self._on_call = on_call
        self._task = WorkloadTask(
            context=task.context, workload=task.subject, side=task.side, other=task.side, steps=0
        )
        self._rank_context, self._process = rank_context, os.getpid()
        self.works = [Work.STEP]
        self.bytes_moved: dict[str, int] = {}
        self._steps = 0
        self._is_stepping = self._is_in_an_op = False
        self._optimizer_classes: set[type] = set()

    def prepare(self, work: Work, count: int) -> list[Callable[[], Any]]:
        """Returns a stand-in for one step, since a short script has few to spend."""
        heartbeat.advance("timing", side=self._task.side.role, step=self._steps)
        return [lambda: None] if self.works else []

    def run(self, turns: Iterator[object], result: Callable[[dict[str, int]], object]) -> NoReturn:
        """Takes a step for each of `turns`, and then ends the process with the `result`."""
        self._turns, self._result = turns, result
        try:
            next(turns)
            self._run_script()
            if self._steps < _FEWEST_STEPS:
                raise SetupError(
                    f"The script ends after {counted(self._steps, 'step')}, and a benchmark needs "
                    f"{_FEWEST_STEPS}. Let it train for longer, by the arguments in `script`."
                )
            self.works = []
            while True:
                self._await_turn()
        except BaseException as error:
            traceback.print_exc()
            self._fail(error)

    def _run_script(self) -> None:
        task, context = self._task, self._task.context
        os.environ["PWD"] = str(context.root)
        libraries = Libraries(context, task.side.functions, self._rank_context.folder)
        if libraries.op_tree and task.side.ops == "custom":
            libraries.op_tree.import_calls(program.command_of(task))
        operators = {op: Operator(context, op, libraries) for op in context.manifest.ops}
        self._libraries = libraries
        if task.side.mode == "fleet":
            program.offer_group(self._rank_context)
        program.refuse_launchers(self._fail)
        program.keep_eager(lambda _: None)
        # A loader that read ahead would do so in another contender's turn.
        scripts.load_on_demand(self._fail)
        for base in scripts.OPTIMIZERS:
            on_creation(base, self._watch_optimizer)
        heartbeat.advance("setup", side=task.side.role)
        swap_compiled(task, operators, self._call_op, self._fail)
        swap_wrappers(operators, self._call_op)
        try:
            program.run_program(task, self._rank_context, operators.values())
        except SystemExit as stop:
            if stop.code not in (0, None):
                raise

    def _call_op(self, operator: Operator, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_an_op:
            return original(*args, **kwargs)
        positional, named = operator.bind(args, kwargs)
        if self._on_call:
            self._on_call(operator, positional, named)
        self._is_in_an_op = True
        try:
            return operator.function(self._task.side.functions)(*positional, **named)
        finally:
            self._is_in_an_op = False

    def _watch_optimizer(self, optimizer: Any) -> None:
        if (kind := type(optimizer)) not in self._optimizer_classes:
            self._optimizer_classes.add(kind)
            intercept(kind, "step", self._step)
            intercept(kind, "minimize", self._step)

    def _step(self, update: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_stepping or os.getpid() != self._process:
            return update(*args, **kwargs)
        self._is_stepping = True
        try:
            result = update(*args, **kwargs)
        finally:
            self._is_stepping = False
        self._steps += 1
        self._await_turn()
        return result

    def _await_turn(self) -> None:
        if next(self._turns, None) is None:
            # The script may have caught it, and carried on without the ops.
            if self._libraries.refusal is not None:
                self._fail(self._libraries.refusal)
            self._end(RESULT_FILE, self._result(self.bytes_moved))

    def _fail(self, error: BaseException) -> NoReturn:
        self._end(ERROR_FILE, describe(error))

    def _end(self, file: str, content: Any) -> NoReturn:
        """Never returns to the script, whose handlers might go on or save a model."""
        try:
            self._rank_context.write(file, content)
            scripts.stop_loader_workers()
        finally:
            os._exit(0)
