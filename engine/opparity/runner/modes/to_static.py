"""Training with the model and its loss as one traced program, and an eager optimizer."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paddle

from opparity.arrays import Array
from opparity.runner.backend import compat
from opparity.runner.backend.compat import graphs
from opparity.runner.backend.tensors import to_array
from opparity.runner.modes.dygraph import DygraphTrainer
from opparity.runner.modes.export import ExportedModel, export
from opparity.runner.modes.tracing import Traced
from opparity.runner.modes.trainer import Predict
from opparity.runner.workload.batches import Batch
from opparity.runner.workload.objective import Objective, named_tensors
from opparity.runner.workload.recorder import RecordedCall

# Takes a batch and its tensors, and returns named tensors.
_Function = Callable[[Batch, dict[str, Any]], dict[str, Any]]


@dataclass
class _TracedValues:
    """What the recorder saw while tracing. Each value is a place in the program's results."""

    results: dict[str, int] = field(default_factory=dict)
    calls: list[RecordedCall] = field(default_factory=list)
    activations: dict[str, int] = field(default_factory=dict)
    op_counts: Counter[str] = field(default_factory=Counter)


class ToStaticTrainer(DygraphTrainer):
    ROUTES = ("jit.save",)

    def _build(self) -> None:
        super()._build()
        self._traces: dict[tuple[str, str], tuple[Traced, _TracedValues]] = {}
        self._programs: dict[str, dict[str, int]] = {}
        self._backward_ops: set[str] = set()
        self._fell_back = False

    def _loss(self, batch: Batch) -> Any:
        def function(batch: Batch, tensors: dict[str, Any]) -> dict[str, Any]:
            loss = self._workload.loss and compat.converted(self._workload.loss)
            objective = Objective(dataclasses.replace(self._workload, loss=loss))
            output = objective.output(compat.converted(self._model), batch, tensors)
            return {"loss": objective.loss(output, batch, tensors)}

        return self._run("train", function, batch)["loss"]

    def _poison(self) -> contextlib.AbstractContextManager[Any]:
        """Leaves the poison on, since there is no telling when a traced op begins."""
        return contextlib.nullcontext()

    def _outputs(self, batch: Batch) -> dict[str, Any]:
        def function(batch: Batch, tensors: dict[str, Any]) -> dict[str, Any]:
            model = compat.converted(self._model)
            return named_tensors(self.objective.output(model, batch, tensors))

        return self._run("eval", function, batch)

    def _run(self, program: str, function: _Function, batch: Batch) -> dict[str, Any]:
        """Runs the traced function. Like Paddle, it traces again for new shapes or plain values."""
        key = (program, repr([batch.tree, [array.shape for array in batch.arrays.values()]]))
        if is_new := key not in self._traces:
            self._traces[key] = self._trace(function, batch)
        traced, trace = self._traces[key]
        with traced.plain_errors():
            results = traced(list(batch.tensors().values()))
        if is_new and program == "train" and not self._fell_back:
            backward = graphs.op_counts(compat.traced_backward(traced.forward))
            self._backward_ops.update(backward)
            self._programs.setdefault("forward", dict(trace.op_counts))
            self._programs.setdefault("backward", dict(backward))

        def arrays(places: dict[str, int]) -> dict[str, Array]:
            return {name: to_array(results[place]) for name, place in places.items()}

        self._recorder.calls += [
            dataclasses.replace(record, outputs=arrays(record.outputs)) for record in trace.calls
        ]
        self._recorder.activations |= arrays(trace.activations)
        return {name: results[place] for name, place in trace.results.items()}

    def _trace(self, function: _Function, batch: Batch) -> tuple[Traced, _TracedValues]:
        trace, recorder = _TracedValues(), self._recorder

        def body(tensors: dict[str, Any]) -> list[Any]:
            results: list[Any] = []

            def returned(values: dict[str, Any]) -> dict[str, int]:
                results.extend(values.values())
                return {name: n for n, name in enumerate(values, len(results) - len(values))}

            if paddle.in_dynamic_mode():
                self._fell_back = True
                trace.results = returned(function(batch, tensors))
                return results
            program, earlier = paddle.static.default_main_program(), len(recorder.calls)

            def reachable(values: dict[str, Any]) -> dict[str, Any]:
                return {
                    k: v for k, v in values.items() if graphs.is_outside_control_flow(program, v)
                }

            with recorder.tracing(copies=True):
                trace.results = returned(function(batch, tensors))
            trace.calls, recorder.calls[earlier:] = recorder.calls[earlier:], []
            activations = recorder.take_activations()
            copies = len(activations) + sum(len(record.outputs) for record in trace.calls)
            trace.op_counts = graphs.op_counts(program) - Counter(assign=copies)
            trace.activations = returned(reachable(activations))
            for record in trace.calls:
                record.outputs = returned(reachable(record.outputs))
            return results

        return Traced(self._model, list(batch.arrays), body), trace

    def save(self, route: str, folder: Path) -> None:
        counts = export(self._model, self.objective, self.eval_batches, self._recorder, folder)
        self._programs["export"] = counts

    def load(self, route: str, folder: Path) -> Predict:
        exported = ExportedModel.read(folder)
        model = paddle.jit.load(exported.prefix)
        model.eval()

        def predict(batch: Batch) -> dict[str, Array]:
            tensors = batch.tensors()
            outputs = model(*(tensors[name] for name in exported.inputs.values()))
            arrays = map(to_array, named_tensors(outputs).values())
            return dict(zip(exported.outputs, arrays, strict=True))

        return predict

    def programs(self) -> dict[str, dict[str, int]]:
        return self._programs

    def inconclusive_reasons(self) -> list[str]:
        if self._fell_back:
            return [
                "paddle.jit.to_static fell back to dygraph, so no program was checked. Look for "
                "paddle.jit.enable_to_static(False) in the workload."
            ]
        return [
            f"The traced backward pass never calls {op}'s grad op. Paddle drops the gradients of "
            "a loop whose first input has `stop_gradient`, so look for such a loop."
            for op in sorted(self._undifferentiated())
            if self._task.other.ops == "reference"
        ]

    def _undifferentiated(self) -> set[str]:
        """Finds the ops whose grad op the traced program left out, which dygraph cannot show."""
        traces = [trace for _, trace in self._traces.values()]
        calls = [record for trace in traces for record in trace.calls]
        wanted = {record.call.op for record in calls if record.could_pass_gradient}
        signatures = self._task.context.signatures
        with_grad = {op for op, signature in signatures.items() if signature.has_grad}
        compiled = {op for trace in traces for op in trace.op_counts if op in with_grad}
        missing = {op for op in compiled if f"{op}_grad" not in self._backward_ops}
        # A wrapper may well keep some of its ops out of the gradient, but not all.
        wrapped = compiled - {record.call.op for record in calls}
        lost_in_wrappers = wrapped if wanted - compiled and wrapped <= missing else set()
        return (missing & wanted) | lost_in_wrappers
