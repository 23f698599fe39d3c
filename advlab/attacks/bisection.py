"""Turn any fixed-budget attack into an estimate of the smallest perturbation (§2.1, §3.2)."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advlab.attacks.gradient import pgd
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, AtLeastOne
from advlab.core.rows import Best


@attack
def smallest_eps(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    method: Callable[..., Tensor] = pgd,
    eps: Amounts = 1.0,
    rounds: AtLeastOne = 12,
) -> Tensor:
    """Bisect each example's budget between 0 and `eps`. Lecture §2.1 and §3.2.

    `method(model, x, y, eps=...)` is the untargeted attack to repeat. Success need not be
    monotone in eps, so the result is an upper bound on the smallest perturbation.
    """
    goal = Goal.of(model, y, None)
    return bisect_budget(
        lambda budget: method(model, x, y, eps=budget), model, x, goal, eps, rounds
    )


def bisect_budget(
    attempt: Callable[[Tensor], Tensor],
    model: Model,
    x: Tensor,
    goal: Goal,
    most: float | Tensor,
    rounds: int,
) -> Tensor:
    fooled, smallest = torch.no_grad()(lambda points: goal.reached(model(points))), Best(x)
    low, high = x.new_zeros(len(x)), most * (~fooled(x)).to(x)
    for _ in range(rounds):
        middle = (low + high) / 2
        success = fooled(x_adv := attempt(middle))
        smallest.offer(x_adv, middle, success)
        low, high = low.where(success, middle), middle.where(success, high)
    return smallest.points
