"""One run's handle on a runner."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from opparity.executor.process import RunnerProcess
from opparity.executor.task_result import TaskResult, parser
from opparity.protection.layers import Layers
from opparity.protocol.files import KEEP_LAYER_FILE
from opparity.protocol.results import TaskExit
from opparity.protocol.tasks import Request, Task
from opparity.system import files_read


@dataclass(frozen=True)
class Runner:
    """Each task gets a new folder for its results, and a new layer. Safe to share among threads."""

    process: RunnerProcess
    layers: Layers
    stop: threading.Event

    def run(self, task: Task, *, timeout: float, ranks: int = 1) -> TaskResult:
        folder = Path(tempfile.mkdtemp(prefix="task", dir=self.layers.shared))
        request = Request(task, ranks, timeout, folder, self.layers.new())
        (folder / "request").write_bytes(request.pickled())
        try:
            with files_read.listed_in(folder):
                reply = self.process.run(folder / "request", self.stop)
        finally:
            if not any(folder.glob(f"*/{KEEP_LAYER_FILE}")):
                self.layers.discard(request.layer)
        answer = TaskResult(request, parser(TaskExit).validate_json(reply))
        self.layers.review(request.layer, answer.all_output())
        return answer
