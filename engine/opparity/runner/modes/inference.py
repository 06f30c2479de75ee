"""Trains eagerly, exports the model, and evaluates it with Paddle's inference predictor."""

from pathlib import Path

import paddle.inference

from opparity.arrays import Array
from opparity.runner.backend import device
from opparity.runner.backend.tensors import to_array
from opparity.runner.modes.dygraph import DygraphTrainer
from opparity.runner.modes.export import ExportedModel, export
from opparity.runner.modes.trainer import Predict
from opparity.runner.workload.batches import Batch


class InferenceTrainer(DygraphTrainer):
    ROUTES = ("inference.create_predictor",)

    def _build(self) -> None:
        super()._build()
        self._programs: dict[str, dict[str, int]] = {}

    def save(self, route: str, folder: Path) -> None:
        counts = export(self._model, self.objective, self.eval_batches, self._recorder, folder)
        self._programs = {"export": counts}

    def load(self, route: str, folder: Path) -> Predict:
        exported = ExportedModel.read(folder)
        config = paddle.inference.Config(exported.program_file, exported.weights_file)
        config.disable_glog_info()
        # With oneDNN, it lets a later op, such as the model's own loss, overwrite an output.
        config.delete_pass("inplace_pass")
        config.set_cpu_math_library_num_threads(self.side.threads)
        device.place_predictor(config)
        predictor = paddle.inference.create_predictor(config)

        def predict(batch: Batch) -> dict[str, Array]:
            arrays = batch.stored()
            for feed in predictor.get_input_names():
                predictor.get_input_handle(feed).copy_from_cpu(arrays[exported.inputs[feed]])
            predictor.run()
            device.synchronize()
            handles = map(predictor.get_output_handle, predictor.get_output_names())
            outputs = (to_array(handle.copy_to_cpu()) for handle in handles)
            return dict(zip(exported.outputs, outputs, strict=True))

        return predict

    def programs(self) -> dict[str, dict[str, int]]:
        return self._programs
