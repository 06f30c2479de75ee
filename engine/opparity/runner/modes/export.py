"""Exports a model with `paddle.jit.save`, for batches of any size."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from opparity.runner.backend import compat
from opparity.runner.backend.compat import graphs
from opparity.runner.modes.tracing import Traced
from opparity.runner.workload.batches import Batches, for_any_batch_size
from opparity.runner.workload.objective import Objective, named_tensors
from opparity.runner.workload.recorder import Recorder

_NAMES_FILE = "names.json"


@dataclass(frozen=True)
class ExportedModel:
    """The files of an exported model, and the names of its inputs and outputs.

    Attributes:
        prefix: The path of Paddle's files, without a suffix.
        inputs: The name of a batch's array, by the name of the program's input, in order.
        outputs: The outputs in order, as `named_tensors` names them.
    """

    prefix: str
    inputs: dict[str, str]
    outputs: list[str]

    @property
    def program_file(self) -> str:
        """Its suffix depends on the IR."""
        in_pir = f"{self.prefix}.json"
        return in_pir if Path(in_pir).exists() else f"{self.prefix}.pdmodel"

    @property
    def weights_file(self) -> str:
        return f"{self.prefix}.pdiparams"

    @classmethod
    def read(cls, folder: Path) -> "ExportedModel":
        return cls(**json.loads((folder / _NAMES_FILE).read_text()))


def export(
    model: Any, objective: Objective, batches: Batches, recorder: Recorder, folder: Path
) -> dict[str, int]:
    """Exports the model to `folder`, and returns how often each op appears in its program."""
    batch, shapes = batches.example(), for_any_batch_size(batches.shapes())
    inputs = {f"input{n}": name for n, name in enumerate(objective.input_names(batch))}
    exported = ExportedModel(str(folder / "model"), inputs, [])

    def body(tensors: dict[str, Any]) -> list[Any]:
        with recorder.tracing(copies=False):
            outputs = named_tensors(objective.output(compat.converted(model), batch, tensors))
        exported.outputs[:] = outputs
        return list(outputs.values())

    spec = [
        paddle.static.InputSpec(shapes[name], batch.dtype_of(name), feed, stop_gradient=True)
        for feed, name in inputs.items()
    ]
    model.eval()
    traced = Traced(model, list(inputs.values()), body, spec)
    with traced.plain_errors():
        paddle.jit.save(traced, exported.prefix)
    recorder.take_calls()
    (folder / _NAMES_FILE).write_text(json.dumps(dataclasses.asdict(exported)))
    return dict(graphs.op_counts(traced.program))
