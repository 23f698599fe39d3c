"""The public greedy L0 attack (§7.1). The algorithm is in algorithms/greedy_l0.py."""

from __future__ import annotations

from torch import Tensor

from advlab.algorithms.greedy_l0 import greedy_l0 as plain_greedy_l0
from advlab.attacks.watching import watched
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Target, Whole


@attack
def greedy_l0(
    model: Model, x: Tensor, y: Tensor, *, target: Target | None = None, max_pixels: Whole = 100
) -> Tensor:
    """Change few pixels, one at a time, each to 0 or 1. Lecture §7.1.

    Returns the adversarial batch. An input that is not fooled comes back unchanged.

    Args:
        target: The class to reach, or one for each input. By default any wrong class will do.
        max_pixels: The most pixels to change, 0 or more. Each colour channel counts as a pixel.
            The default is 100.
    """
    goal = Goal.of(model, y, target)

    def margin(logits: Tensor, rows: Tensor) -> Tensor:
        return goal[rows].safe_margin(logits)

    with watched(model, goal) as victim:
        return plain_greedy_l0(
            victim,
            x,
            goal.rows,  # in place of the labels, which only `margin` reads
            max_pixels=min(max_pixels, x[0].numel()),
            margin=margin,
        )
