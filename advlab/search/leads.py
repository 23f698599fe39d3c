"""What the searches share.

`strongest` and `minimal` attack one wrong class, the rival, at a time: the one that leads on x is
often not the nearest.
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


def log_odds(logits: Tensor, goal: Goal) -> Tensor:
    """log(p / (1 - p)), where p is the probability of the classes that count as a success.

    Its gradient points the same way as cross-entropy's, but does not vanish when the model is sure.
    """
    label = goal.y if goal.target is None else goal.target
    own = logits.gather(1, label[:, None])[:, 0]
    rest = logits.scatter(1, label[:, None], -math.inf).logsumexp(1)
    return rest - own if goal.target is None else own - rest


def movable(point: Tensor, direction: Tensor) -> Tensor:
    """1 for each pixel that can move along `direction`, and 0 where [0, 1] blocks it."""
    return direction.sign().add_(point).clamp_(0, 1).sub_(point).sign_().abs_()


def diameter(x: Tensor, norm: str) -> float:
    """The budget that reaches all of [0, 1]^d from any input."""
    return math.sqrt(x.shape[1:].numel()) if norm == "l2" else 1.0
