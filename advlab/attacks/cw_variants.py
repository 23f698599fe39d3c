"""The choices around the Carlini-Wagner attack, as arguments for its plain loop.

They are other objectives than the margin (§6.5), other ways to stay in [0, 1] than tanh
(exercise 3b), and the first c and Adam's rate, which the lecture leaves open.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.algorithms.carlini_wagner import LARGEST_C, tanh_image, w_of
from advlab.core.adapter import Model, input_gradient, straight_through
from advlab.core.goal import Goal
from advlab.core.rows import size

LEAST_RATE = 1e-4
MOST_RATE = 0.2  # in 100 falling steps, this takes w from black to white and back


def _log_goal(logits: Tensor, goal: Goal) -> Tensor:
    """log p_t. Without a target, p_t is the probability of all wrong classes together."""
    if goal.target is not None:
        return -F.cross_entropy(logits, goal.target, reduction="none")
    return logits.scatter(1, goal.y[:, None], -math.inf).logsumexp(1) - logits.logsumexp(1)


def _log_rest(logits: Tensor, goal: Goal) -> Tensor:
    """log(1 - p_t), which without a target is log p_y."""
    opposite = Goal(goal.y, target=goal.y) if goal.target is None else Goal(goal.target)
    return _log_goal(logits, opposite)


# Each is minimised. As printed, f1 = 1 - CE leads away from the target and f5 = -log(2 p_t - 2)
# is never defined; here they are CE - 1 and -log(2 p_t). The margin, f6, is the plain loop's own.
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
    if goal.target is None:
        harder = logits.scatter_add(1, goal.y[:, None], depth)
    else:
        harder = logits.scatter_add(1, goal.target[:, None], -depth)
    return OTHER_OBJECTIVES[name](harder, goal)


def objective_arguments(name: str, goal: Goal) -> dict[str, Any]:
    """`margin` and `f` for the plain loop. Success is always read from the margin."""
    if name == "f6":
        return {"margin": lambda logits, _y: goal.safe_margin(logits)}

    def margin_that_pulls_like_f(logits: Tensor, _y: Tensor) -> Tensor:
        return straight_through(goal.safe_margin(logits), other_objective(name, logits, goal))

    return {"margin": margin_that_pulls_like_f, "f": lambda m, _kappa: m}


def image_of(start: Tensor, box: str, stretch: float | Tensor) -> Callable[[Tensor], Tensor]:
    """The function from Adam's variable v to x'. At v = 0 it gives `start`.

    Adam has one rate for the whole batch. Stretching an image's v multiplies that rate for it.
    """
    w = w_of(start)
    lowest = -start / stretch
    highest = (1 - start) / stretch

    def with_tanh(v: Tensor) -> Tensor:
        return tanh_image(w + stretch * v)

    def projected(v: Tensor) -> Tensor:
        """v is cut back after each step."""
        v.data.clamp_(lowest, highest)
        image = start + stretch * v
        image.data.clamp_(0, 1)  # only rounding is left to cut
        return image

    def clipped(v: Tensor) -> Tensor:
        """v may leave [0, 1], and then has no gradient (exercise 3b)."""
        image = start + stretch * v
        inside = (image >= 0) & (image <= 1)
        return image.where(inside, image.detach().clamp(0, 1))

    return {"tanh": with_tanh, "projected": projected, "clipped": clipped}[box]


@dataclass(frozen=True)
class Linearised:
    """What each image would need if the model were linear (§7.2).

    No one rate or c suits both a digit of 256 pixels and a photo of 150,000.
    """

    x: Tensor
    gap: Tensor  # by how much the margin has to fall
    g: Tensor  # its gradient

    @classmethod
    def at(cls, model: Model, x: Tensor, goal: Goal) -> "Linearised":
        point = x.detach().requires_grad_()
        logits = model(point)
        margin = goal.margin(logits)
        gap = (margin.detach() + goal.depth(logits)).abs()
        return cls(x, gap, input_gradient(margin, point))

    def slope(self) -> Tensor:
        """The length of g, without the pixels that would have to leave [0, 1]."""
        blocked = torch.where(self.g > 0, self.x == 0, self.x == 1)
        return size(self.g.masked_fill(blocked, 0), "l2")

    def distance(self) -> Tensor:
        """To the boundary. Where the model is flat that may be absurd, so it ends with the box."""
        diagonal = math.sqrt(self.x[0].numel())
        return (self.gap / self.slope()).nan_to_num(diagonal).clamp_max(diagonal)

    def first_c(self) -> Tensor:
        """|delta|^2 + c * f reaches the boundary from c = 2 distance^2 / gap. Start above it."""
        c = 3 * self.distance() ** 2 / self.gap
        return c.nan_to_num(1, posinf=1).clamp_max(LARGEST_C / 10)

    def rate(self, box: str, start: Tensor) -> Tensor:
        """Adam's first rate. About two steps reach the boundary, or return from a far `start`."""
        way = self.distance().maximum(size(start - self.x, "l2"))
        per_pixel = way / math.sqrt(self.x[0].numel())
        if box == "tanh":  # exercise 3b: a pixel moves by 2 x (1 - x) for each unit of w
            per_pixel = per_pixel / (2 * self.x * (1 - self.x)).flatten(1).mean(1)
        return (per_pixel / 2).nan_to_num(1).clamp(LEAST_RATE, MOST_RATE)
