"""Training by the auto-parallel Engine, in the old IR and on one device."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import paddle
from paddle.distributed.fleet import auto

from opparity.arrays import Array
from opparity.runner import heartbeat
from opparity.runner.backend import compat, device
from opparity.runner.backend.compat import auto_engine, graphs
from opparity.runner.backend.randomness import RandomState
from opparity.runner.backend.tensors import to_array
from opparity.runner.modes.engine_adapters import Accuracy, Adapter, Fetched, OneBatch
from opparity.runner.modes.fetches import Fetches, RunProgram
from opparity.runner.modes.graph_trainer import GraphTrainer
from opparity.runner.modes.trainer import Predict, Prediction, Step, step_schedule
from opparity.runner.workload.batches import Batch, for_any_batch_size

_CALLS = {"train": "fit", "eval": "evaluate", "predict": "predict"}
_ROUTE_MODES = {"Engine.save and predict": "predict", "Engine.save and evaluate": "eval"}


class EngineTrainer(GraphTrainer):
    ROUTES: ClassVar[tuple[str, ...]] = tuple(_ROUTE_MODES)

    def _build(self) -> None:
        graphs.require_old_ir(self.side.mode)
        auto_engine.keep_errors_as_raised()
        # An Engine leaves the process in static mode.
        paddle.disable_static(device.place())
        with paddle.utils.unique_name.guard(), paddle.LazyGuard():
            self._model = self._start().model
        given = {k: to_array(v) for k, v in self._state.items() if auto_engine.has_values(v)}
        self._adapter = Adapter(self._model, self.objective, self._example)
        self._engine = auto.Engine(
            self._adapter,
            self._adapter.loss,
            self._optimizer,
            Accuracy(),
            cluster=auto_engine.one_device_cluster(),
        )
        self._fetches: dict[str, Fetches] = {}
        self._op_counts: dict[str, Counter[str]] = {}
        fetches = self._prepare("train")
        program = self._engine.main_program
        fetches.add_gradients(
            self._trained_parameters(),
            lambda values: [graphs.named_gradient(program, value) for value in values],
        )
        fetches.keep_gradients_from_update(program)
        self._complete_weights(given)

    def _complete_weights(self, given: dict[str, Array]) -> None:
        """Restores the weights that the factory set, and adds those that training does not use."""
        stored = self._stored()
        for name in (name for name in self._state if name not in stored):
            self._scope.var(self._state[name].name)
            with compat.eager_mode():
                if name not in given:
                    self._state[name].initialize()
                given[name] = to_array(self._state[name])
        self.set_weights(given.items())

    def step(self, batch: Batch) -> Step:
        heartbeat.advance("run")
        step = self._fetches["train"].step(self._run("train", batch), self.on_gradients)
        step_schedule(self._optimizer, step.loss)
        return step

    def prepared_step(self, batch: Batch) -> Callable[[], object]:
        """Uses `run`, since `fit` would set up an epoch and its loader for each step."""
        batch.require_like(self._example)
        feed = self._feed(batch, self._adapter.inputs + self._adapter.labels)

        def step() -> None:
            with self._in_scope():
                loss = self._engine.run(feed)["loss"]
            step_schedule(self._optimizer, loss)

        return step

    def predict(self, batch: Batch) -> Prediction:
        return self._infer("predict", batch)

    def save(self, route: str, folder: Path) -> None:
        self._engine.to_mode("train")
        with self._in_scope():
            self._engine.save(str(folder / "model"))

    def load(self, route: str, folder: Path) -> Predict:
        self._engine.to_mode("train")
        with self._in_scope():
            auto_engine.load(self._engine, str(folder / "model"))
        return lambda batch: self._infer(_ROUTE_MODES[route], batch).outputs

    def programs(self) -> dict[str, dict[str, int]]:
        # The route that evaluates meets the same error, and reports it.
        with contextlib.suppress(Exception):
            self._prepare_inference("eval")
        return {mode: dict(counts) for mode, counts in self._op_counts.items()}

    def inconclusive_reasons(self) -> list[str]:
        return [
            *self._fetches["train"].inconclusive_reasons(),
            *self._lost_ops(),
            *self._misplaced_updates(),
        ]

    def _lost_ops(self) -> Iterator[str]:
        compiled = compat.custom_op_names()
        for mode, fetches in self._fetches.items():
            called = {record.call.op for record in fetches.calls}
            for op in sorted(called.intersection(compiled) - self._op_counts[mode].keys()):
                yield f"The model calls {op}, but the Engine's {mode} program does not contain it."

    def _misplaced_updates(self) -> Iterator[str]:
        counts = graphs.optimizer_op_counts(self._engine.get_dist_main_program("train"))
        for name in self.trained:
            count, expected = counts[self.parameters[name].name], int(name in self._optimized)
            if count != expected:
                yield (
                    f"The Engine's train program has {count} optimizer ops for {name}, "
                    f"and should have {expected}. Freeze what the loss or the optimizer leaves out."
                )

    def _infer(self, mode: str, batch: Batch) -> Prediction:
        return self._prepare_inference(mode).prediction(self._run(mode, batch))

    def _prepare_inference(self, mode: str) -> Fetches:
        if mode not in self._fetches:
            drawn = RandomState()
            self._model.eval()
            self._prepare(mode)
            drawn.restore()
        return self._fetches[mode]

    def _prepare(self, mode: str) -> Fetches:
        """Builds the Engine's one program for a mode. All but training's take any batch size."""
        shapes = self._shapes if mode == "train" else for_any_batch_size(self._shapes)

        def specs(names: list[str]) -> list[Any]:
            return [
                paddle.static.InputSpec(
                    shapes[k], self._example.dtype_of(k), self._feed_names[k], stop_gradient=True
                )
                for k in names
            ]

        self._recorder.take_calls()
        self._recorder.enter("forward" if mode == "train" else "evaluate")
        adapter = self._adapter
        with self._in_scope():
            self._engine.prepare(specs(adapter.inputs), specs(adapter.labels), mode=mode)
        program = self._engine.main_program
        fetches = Fetches({"loss": adapter.last_loss} if mode == "train" else adapter.last_outputs)
        fetches.take_from(self._recorder, program)
        self._fetches[mode], self._op_counts[mode] = fetches, graphs.op_counts(program)
        return fetches

    def _run(self, mode: str, batch: Batch) -> RunProgram:
        batch.require_like(self._example)
        data = OneBatch(self._feed(batch, self._adapter.inputs + self._adapter.labels))

        def run(values: list[Any]) -> list[Any]:
            names, fetched = [value.name for value in values], Fetched()
            # In place of the one that would step the schedule, which ReduceOnPlateau cannot take.
            still = paddle.callbacks.LRScheduler(by_step=False)
            auto_engine.fetch_only(names)
            with self._in_scope():
                call = getattr(self._engine, _CALLS[mode])
                call(data, collate_fn=data.collate, callbacks=[fetched, still], verbose=0)
            return [fetched.by_name[name] for name in names]

        return run
