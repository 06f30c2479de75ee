"""References for Paddle's losses."""

import paddle
from paddle import Tensor
from pieces import log_softmax, positive_part, select, sigmoid, softplus


def mse_loss(input: Tensor, label: Tensor) -> Tensor:
    return ((input - label) * (input - label)).mean()


def l1_loss(input: Tensor, label: Tensor) -> Tensor:
    return (input - label).abs().mean()


def smooth_l1_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    size = (input - label).abs()
    return paddle.where(size <= delta, 0.5 * size * size, delta * (size - 0.5 * delta)).mean()


def binary_cross_entropy(input: Tensor, label: Tensor) -> Tensor:
    return -(label * input.log() + (1 - label) * (-input).log1p()).mean()


def binary_cross_entropy_with_logits(logit: Tensor, label: Tensor) -> Tensor:
    return _logistic_losses(logit, label).mean()


def log_loss(input: Tensor, label: Tensor, epsilon: float) -> Tensor:
    return -label * (input + epsilon).log() - (1 - label) * (1 - input + epsilon).log()


def kl_div(input: Tensor, label: Tensor, reduction: str) -> Tensor:
    assert reduction == "sum"
    return (label * (select(label > 0, label, 1.0, label).log() - input)).sum()


def nll_loss(input: Tensor, label: Tensor) -> Tensor:
    return -input.take_along_axis(label.unsqueeze(1), 1).mean()


def cross_entropy(input: Tensor, label: Tensor) -> Tensor:
    return nll_loss(log_softmax(input, -1), label)


def margin_ranking_loss(input: Tensor, other: Tensor, label: Tensor, margin: float) -> Tensor:
    return positive_part(margin - label * (input - other)).mean()


def sigmoid_focal_loss(logit: Tensor, label: Tensor, alpha: float) -> Tensor:
    wrong = label * sigmoid(-logit) + (1 - label) * sigmoid(logit)
    weight = alpha * label + (1 - alpha) * (1 - label)
    return (weight * wrong * wrong * _logistic_losses(logit, label)).sum()


def poisson_nll_loss(input: Tensor, label: Tensor) -> Tensor:
    return (input.exp() - label * input).mean()


def label_smooth(label: Tensor, epsilon: float) -> Tensor:
    return (1 - epsilon) * label + epsilon / label.shape[-1]


def _logistic_losses(logit: Tensor, label: Tensor) -> Tensor:
    return label * softplus(-logit) + (1 - label) * softplus(logit)
