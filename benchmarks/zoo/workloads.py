"""One small classifier, with any kernel in it and several ways to train it.

The factory `KERNEL__RECIPE`, such as `gelu_erfc__chaotic`, exists for every pair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle
from layers import WIDTH, OpLayer
from paddle import nn

from opparity import Workload

FEATURES, CLASSES, SAMPLES = 20, 10, 1024

_TWO_WORD_FAMILIES = ("add_n", "layer_norm", "row_sum", "tanh_gelu")


@dataclass(frozen=True)
class Recipe:
    optimizer: Callable[..., Any]
    rate: float
    depth: int = 1
    after_op: Callable[[], nn.Layer] = nn.Identity
    noise: float = 2.0


RECIPES = {
    "sgd": Recipe(paddle.optimizer.SGD, 0.05, depth=2),
    "adam": Recipe(paddle.optimizer.Adam, 3e-3),
    "relu": Recipe(paddle.optimizer.SGD, 0.1, depth=2, after_op=nn.ReLU),
    "dropout": Recipe(paddle.optimizer.Adam, 3e-3, depth=2, after_op=lambda: nn.Dropout(0.2)),
    "chaotic": Recipe(paddle.optimizer.Adam, 0.03, depth=3),
    # The classes hardly overlap, so that predictions become confident.
    "confident": Recipe(paddle.optimizer.Adam, 0.01, after_op=nn.Tanh, noise=0.5),
}


def classifier(family: str, op: Callable[..., Any], recipe: Recipe) -> Workload:
    labels = np.random.randint(CLASSES, size=SAMPLES)
    centres = np.random.standard_normal((CLASSES, FEATURES))
    points = centres[labels] + recipe.noise * np.random.standard_normal((SAMPLES, FEATURES))
    layers = []
    for depth in range(recipe.depth):
        layers.append(nn.Linear(WIDTH if depth else FEATURES, WIDTH))
        layers += [] if family == "xent" else [OpLayer(family, op)]
        layers.append(recipe.after_op())

    def loss(logits: paddle.Tensor, label: paddle.Tensor) -> paddle.Tensor:
        if family == "xent":
            return op(logits, label.reshape([-1])).mean()
        return nn.functional.cross_entropy(logits, label)

    return Workload(
        model=nn.Sequential(*layers, nn.Linear(WIDTH, CLASSES)),
        loss=loss,
        optimizer=lambda parameters: recipe.optimizer(recipe.rate, parameters=parameters),
        data=list(zip(points.astype("float32"), labels[:, None], strict=True)),
    )


def __getattr__(name: str) -> Callable[[Any], Workload]:
    kernel, _, recipe = name.partition("__")
    if recipe not in RECIPES:
        raise AttributeError(name)
    family = next(filter(kernel.startswith, _TWO_WORD_FAMILIES), kernel.split("_")[0])
    return lambda ops: classifier(family, getattr(ops, kernel), RECIPES[recipe])
