"""How well a score, such as the label change rate, separates adversarial from normal inputs."""

import math

import torch
from torch import Tensor


def rate_ratio(normal: Tensor, adversarial: Tensor) -> float:
    """The mean score of adversarial inputs over that of normal ones."""
    normal, adversarial = _checked(normal, adversarial)
    return (adversarial.mean() / normal.mean()).item()


def roc(normal: Tensor, adversarial: Tensor) -> tuple[Tensor, Tensor]:
    """The shares of normal and of adversarial inputs flagged, as the threshold falls."""
    normal, adversarial = _checked(normal, adversarial)
    thresholds = torch.cat([normal, adversarial]).unique().flip(0)
    return _flagged(normal, thresholds), _flagged(adversarial, thresholds)


def _flagged(scores: Tensor, thresholds: Tensor) -> Tensor:
    """The share of scores that reach each threshold, after a first share of 0."""
    below = torch.searchsorted(scores.sort().values, thresholds)
    counts = torch.cat([scores.new_zeros(1), len(scores) - below])
    return counts / len(scores)


def auroc(normal: Tensor, adversarial: Tensor) -> float:
    """The chance that an adversarial input outscores a normal one; ties count half.

    It is NaN if either group is empty.
    """
    false_alarms, caught = roc(normal, adversarial)
    return torch.trapezoid(caught, false_alarms).item() if len(caught) > 1 else math.nan


def _checked(normal: Tensor, adversarial: Tensor) -> list[Tensor]:
    groups = [torch.as_tensor(group).detach().cpu().double() for group in (normal, adversarial)]
    if any(group.ndim != 1 or group.isnan().any() for group in groups):
        raise ValueError("pass one score for each input, shaped (N,) and without NaN")
    return groups
