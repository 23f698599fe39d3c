"""The choices around the Carlini-Wagner attack: other objectives than the margin (§6.5), other
ways to stay in [0, 1] than tanh (exercise 3b), and Adam's rate, which the lecture leaves open."""

import math
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from advlab.attacks.gradient import gradient
from advlab.core.adapter import Model
from advlab.core.goal import Goal
from advlab.core.rows import size


def _log_goal(logits: Tensor, goal: Goal) -> Tensor:
    """log p_t. Without a target, p_t is the probability of all wrong classes together."""
    if goal.target is not None:
        return -F.cross_entropy(logits, goal.target, reduction="none")
    return logits.scatter(1, goal.y[:, None], -math.inf).logsumexp(1) - logits.logsumexp(1)


def _log_rest(logits: Tensor, goal: Goal) -> Tensor:
    """log(1 - p_t), which without a target is log p_y."""
    return _log_goal(logits, Goal(goal.y, goal.y) if goal.target is None else Goal(goal.target))


# Each is minimised. As printed, f1 = 1 - CE leads away from the target and f5 = -log(2 p_t - 2)
# is never defined; here they are CE - 1 and -log(2 p_t). The margin, f6, is in carlini_wagner.py.
OTHER_OBJECTIVES: dict[str, Callable[[Tensor, Goal], Tensor]] = {
    "f1": lambda z, goal: -_log_goal(z, goal) - 1,
    "f2": lambda z, goal: goal.margin(z.softmax(1)).relu(),
    "f3": lambda z, goal: F.softplus(goal.margin(z.softmax(1))) - math.log(2),
    "f4": lambda z, goal: (0.5 - _log_goal(z, goal).exp()).relu(),
    "f5": lambda z, goal: -_log_goal(z, goal) - math.log(2),
    "f7": lambda z, goal: F.softplus(goal.margin(z)) - math.log(2),
    "probability": lambda z, goal: _log_rest(z, goal).exp(),
    "log_probability": _log_rest,
}
OBJECTIVES = sorted([*OTHER_OBJECTIVES, "f6"])
BOXES = "tanh", "projected", "clipped"


def other_objective(name: str, logits: Tensor, goal: Goal) -> Tensor:
    """These have no kappa of their own, so they see logits whose margin is kappa worse."""
    depth = goal.depth(logits)[:, None]
    index, shift = (goal.y, depth) if goal.target is None else (goal.target, -depth)
    return OTHER_OBJECTIVES[name](logits.scatter_add(1, index[:, None], shift), goal)


def without_tanh(w: Tensor, box: str) -> Tensor:
    """Here w is the image itself. "projected" cuts it to [0, 1] after each step. Under "clipped"
    it may leave [0, 1], where it has no gradient (exercise 3b)."""
    if box == "projected":
        w.data.clamp_(0, 1)
    return w.where((w >= 0) & (w <= 1), w.detach().clamp(0, 1))


def suitable_rate(model: Model, x: Tensor, goal: Goal, box: str) -> Tensor:
    """For each row, about as far as w would have to move if the model were linear (§7.2).

    No one rate suits both a digit of 256 pixels and a photo of 150,000.
    """
    g, logits = gradient(model, x, goal, "margin")
    distance = (goal.margin(logits) + goal.depth(logits)).abs() / size(g, "l2")
    slope = (2 * x * (1 - x)).flatten(1).mean(1) if box == "tanh" else 1  # exercise 3b: dx'/dw
    return (distance / math.sqrt(x[0].numel()) / slope).nan_to_num(1).clamp(1e-4, 0.2)
