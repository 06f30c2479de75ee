"""One run's handle on a runner."""

import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

from opparity import files_read
from opparity.answers import Answer, parser
from opparity.protocol import Ending, Request, Task
from opparity.runner_process import RunnerProcess


@dataclass(frozen=True)
class Runner:
    """Each task gets a new folder in `scratch`. Safe to share among threads."""

    process: RunnerProcess
    scratch: Path
    stop: threading.Event

    def run(self, task: Task, *, patience: float, ranks: int = 1) -> Answer:
        folder = Path(tempfile.mkdtemp(prefix="task", dir=self.scratch))
        request = Request(task, ranks, patience, folder)
        (folder / "request").write_bytes(request.pickled())
        with files_read.listed_in(folder):
            reply = self.process.run(folder / "request", self.stop)
        return Answer(request, parser(Ending).validate_json(reply))
