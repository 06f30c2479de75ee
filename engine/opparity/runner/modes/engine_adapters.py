"""Puts a workload into the forms that `auto.Engine` takes."""

from typing import Any

import paddle

from opparity.arrays import Array
from opparity.runner.backend import compat
from opparity.runner.workload.batches import Batch
from opparity.runner.workload.objective import Objective, named_tensors


class Adapter(paddle.nn.Layer):  # type: ignore[misc]
    """Gives the model and loss the flat lists of tensors that the Engine passes.

    Only the workload's own model is converted by `to_static`.
    """

    def __init__(self, model: Any, objective: Objective, batch: Batch) -> None:
        super().__init__()
        self.model = model
        self.inputs = objective.input_names(batch)
        self.labels = [name for name in batch.arrays if name not in self.inputs]
        self._objective, self._batch = objective, batch
        # In a dict, since a Layer takes a tensor that is assigned to it for a buffer.
        self._last: dict[str, Any] = {}

    @property
    def last_loss(self) -> Any:
        return self._last["loss"]

    @property
    def last_outputs(self) -> dict[str, Any]:
        return named_tensors(self._last["output"])

    @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
    def forward(self, *inputs: Any) -> list[Any]:
        tensors = dict(zip(self.inputs, inputs, strict=True))
        output = self._objective.output(compat.converted(self.model), self._batch, tensors)
        self._last.update(tensors=tensors, output=output)
        return list(self.last_outputs.values())

    @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
    def loss(self, *outputs_and_labels: Any) -> Any:
        labels = outputs_and_labels[len(self.last_outputs) :]
        tensors = self._last["tensors"] | dict(zip(self.labels, labels, strict=True))
        self._last["loss"] = self._objective.loss(self._last["output"], self._batch, tensors)
        return self.last_loss


class Accuracy(paddle.metric.Accuracy):  # type: ignore[misc]
    """Paddle's accuracy, except that it adds no ops for a model that is not a classifier."""

    @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
    def compute(self, *outputs_and_labels: Any) -> Any:
        if len(outputs_and_labels) != 2:
            return []
        scores, label = outputs_and_labels
        has_classes = len(scores.shape) == 2 and scores.shape[1] > 1
        is_class = compat.dtype_name(label) == "int64" and list(label.shape[1:]) in ([], [1])
        return super().compute(scores, label) if has_classes and is_class else []


class OneBatch(paddle.io.Dataset):  # type: ignore[misc]
    """An epoch of one step, so that the caller decides what each step is given."""

    def __init__(self, feed: dict[str, Array]) -> None:
        self._arrays = list(feed.values())

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> int:
        return index

    def collate(self, indices: list[int]) -> list[Array]:
        return self._arrays


class Fetched(paddle.callbacks.Callback):  # type: ignore[misc]
    """A callback that keeps what the last batch fetched."""

    def __init__(self) -> None:
        super().__init__()
        self.by_name: dict[str, Any] = {}

    def on_train_batch_end(self, step: int, logs: dict[str, Any]) -> None:
        self.by_name = logs["fetches"]

    on_eval_batch_end = on_predict_batch_end = on_train_batch_end
