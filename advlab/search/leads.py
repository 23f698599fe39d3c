"""What `strongest` and `minimal` share.

They attack one wrong class, the rival, at a time: the one that leads on x is often not the nearest.
"""

import math

from torch import Tensor

from advlab.core.adapter import Model, input_gradient
from advlab.core.goal import Goal


def lead_and_slope(
    model: Model, point: Tensor, goal: Goal, rival: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The lead Z_y - Z_rival, the direction that lowers it fastest, and the logits.

    Without a `rival` the lead is the goal's margin. Unlike cross-entropy, a difference of logits
    does not saturate, however the logits are scaled (§6.6).
    """
    point = point.detach().requires_grad_()
    logits = model(point)
    if rival is None:
        lead = goal.margin(logits)
    else:
        lead = (logits.gather(1, goal.y[:, None]) - logits.gather(1, rival[:, None]))[:, 0]
    g = input_gradient(-lead, point)
    goal.warn_if_flat(g, logits)
    return lead.detach(), g, logits.detach()


def movable(point: Tensor, direction: Tensor) -> Tensor:
    """1 for each pixel that can move along `direction`, and 0 where [0, 1] blocks it."""
    return direction.sign().add_(point).clamp_(0, 1).sub_(point).sign_().abs_()


def diameter(x: Tensor, norm: str) -> float:
    """The budget that reaches all of [0, 1]^d from any input."""
    return math.sqrt(x.shape[1:].numel()) if norm == "l2" else 1.0
