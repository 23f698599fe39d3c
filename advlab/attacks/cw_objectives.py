"""The choices that Carlini and Wagner compare: the objective f, and how to stay in [0, 1]."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.attacks.goal import Goal


def _log_goal(logits: Tensor, goal: Goal) -> Tensor:
    """log p_t. Without a target, p_t is the probability of all wrong classes together."""
    if goal.target is not None:
        return -F.cross_entropy(logits, goal.target, reduction="none")
    return logits.scatter(1, goal.y[:, None], -math.inf).logsumexp(1) - logits.logsumexp(1)


def _log_rest(logits: Tensor, goal: Goal) -> Tensor:
    """log(1 - p_t), which without a target is log p_y."""
    return _log_goal(logits, Goal(goal.y, goal.y) if goal.target is None else Goal(goal.target))


# Each is minimised (lecture 6.5). f1 and f5 are repaired: as printed, f1 = 1 - CE leads away from
# the target, and f5 = -log(2 p_t - 2) is the logarithm of a negative number.
OBJECTIVES: dict[str, Callable[[Tensor, Goal], Tensor]] = {
    "f1": lambda z, goal: -_log_goal(z, goal) - 1,
    "f2": lambda z, goal: goal.margin(z.softmax(1)).relu(),
    "f3": lambda z, goal: F.softplus(goal.margin(z.softmax(1))) - math.log(2),
    "f4": lambda z, goal: (0.5 - _log_goal(z, goal).exp()).relu(),
    "f5": lambda z, goal: math.log(2) + _log_rest(z, goal),
    "f6": lambda z, goal: goal.margin(z).relu(),
    "f7": lambda z, goal: F.softplus(goal.margin(z)) - math.log(2),
    "probability": lambda z, goal: _log_rest(z, goal).exp(),
    "log_probability": _log_rest,
}


def handicapped(logits: Tensor, goal: Goal, kappa: Tensor) -> Tensor:
    """Logits whose margin is larger by kappa, so that every f asks for that confidence.

    For f6 this gives the lecture's max(margin, -kappa), plus a constant.
    """
    if goal.target is None:
        return logits.scatter_add(1, goal.y[:, None], kappa[:, None].to(logits))
    return logits.scatter_add(1, goal.target[:, None], -kappa[:, None].to(logits))


@dataclass(frozen=True)
class Box:
    """The variable w that Adam moves, for a pixel value p (lecture 6.3)."""

    variable: Callable[[Tensor], Tensor]  # p -> w
    pixel: Callable[[Tensor], Tensor]  # w -> p
    slope: Callable[[Tensor], Tensor | float]  # p -> dp/dw
    low: float = -math.inf  # w is cut to [low, high] after each step
    high: float = math.inf


# p = (tanh w + 1) / 2 puts black at w = -inf, where it cannot move. Stretching tanh a little
# brings black and white within reach, and the attack still starts exactly at x.
SHRINK = 0.99

BOXES = {
    "projected": Box(torch.clone, torch.clone, lambda p: 1.0, low=0, high=1),
    "clipped": Box(torch.clone, torch.clone, lambda p: 1.0),
    "tanh": Box(
        variable=lambda p: (SHRINK * (2 * p - 1)).atanh(),
        pixel=lambda w: (w.tanh() / SHRINK + 1) / 2,
        slope=lambda p: (1 - (SHRINK * (2 * p - 1)) ** 2) / (2 * SHRINK),
        low=-math.atanh(SHRINK),
        high=math.atanh(SHRINK),
    ),
}
