"""One run's handle on a runner."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from opparity import files_read
from opparity.answers import Answer, parser
from opparity.protection.layers import Layers
from opparity.protocol import KEEP_LAYER_FILE, Ending, Request, Task
from opparity.runner_process import RunnerProcess


@dataclass(frozen=True)
class Runner:
    """Each task gets a new folder for its results, and a new layer. Safe to share among threads."""

    process: RunnerProcess
    layers: Layers
    stop: threading.Event

    def run(self, task: Task, *, patience: float, ranks: int = 1) -> Answer:
        folder = Path(tempfile.mkdtemp(prefix="task", dir=self.layers.shared))
        request = Request(task, ranks, patience, folder, self.layers.new())
        (folder / "request").write_bytes(request.pickled())
        try:
            with files_read.listed_in(folder):
                reply = self.process.run(folder / "request", self.stop)
        finally:
            if not any(folder.glob(f"*/{KEEP_LAYER_FILE}")):
                self.layers.discard(request.layer)
        answer = Answer(request, parser(Ending).validate_json(reply))
        self.layers.review(request.layer, answer.all_output())
        return answer
