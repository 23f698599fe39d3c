"""The lecture's simplified JSMA (§7.1)."""

from __future__ import annotations

from torch import Tensor

from advlab.attacks.gradient import gradient
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Target, Whole
from advlab.core.rows import Unfinished


@attack
def greedy_l0(
    model: Model, x: Tensor, y: Tensor, *, target: Target | None = None, max_pixels: Whole = 100
) -> Tensor:
    """Change few pixels, one at a time, each to 0 or 1. Lecture §7.1.

    Each colour channel counts as a pixel. A row that is not fooled comes back clean.
    """
    x, goal, batch = x.flatten(1), Goal.of(model, y, target), Unfinished(x)
    x_adv = x
    for _ in batch.steps(min(max_pixels, x.shape[1]) + 1):
        g, logits = gradient(model, x_adv, goal, "margin")  # §7.1: the gradient of -margin
        x_adv, g, x, goal = batch.drop(goal.reached(logits), x_adv, g, x, goal)  # stop at the flip
        extreme = (g > 0).to(x)  # §7.1: the end of [0, 1] that lowers the margin
        promise = g * (extreme - x_adv) * (x_adv == x)  # by how much; a pixel changes only once
        pixel = promise.argmax(1, keepdim=True)  # §7.1: change the most promising one
        x_adv = x_adv.scatter(1, pixel, extreme.gather(1, pixel))
    return batch.results(x)
