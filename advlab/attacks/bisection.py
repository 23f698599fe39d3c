"""Turn any fixed-budget attack into an estimate of the smallest perturbation (§2.1, §3.2)."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advlab.attacks.gradient import pgd
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, Count
from advlab.core.rows import Best


@attack
def smallest_eps(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    method: Callable[..., Tensor] = pgd,
    eps: Amounts = 1.0,
    rounds: Count = 12,
) -> Tensor:
    """Bisect each example's budget between 0 and `eps`. Lecture §2.1 and §3.2.

    Success need not be monotone in eps, so the result is an upper bound on the smallest
    perturbation. An input that is never fooled comes back unchanged.

    Args:
        method: The untargeted attack to repeat, called as method(model, x, y, eps=budgets). The
            default is `advlab.pgd`.
        eps: The largest budget: a number of 0 or more, or one for each input. The default is 1.
        rounds: How often the range is halved, 1 or more. The default is 12.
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
    """The success with the smallest budget, where `attempt(budgets)` attacks the batch."""

    @torch.no_grad()
    def fooled(points: Tensor) -> Tensor:
        return goal.reached(model(points))

    smallest = Best(x)
    low = x.new_zeros(len(x))
    high = (low + most).masked_fill(fooled(x), 0)
    for _ in range(rounds):
        middle = (low + high) / 2
        x_adv = attempt(middle)
        success = fooled(x_adv)
        smallest.offer(x_adv, middle, success)
        low = low.where(success, middle)
        high = middle.where(success, high)
    return smallest.points
