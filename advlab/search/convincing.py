"""An attack for showing: the model is sure of its answer, and the answer is absurd."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from advlab.algorithms.pgd import step_l2
from advlab.attacks.projection import project_and_clip, uphill
from advlab.core.adapter import Adapter, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, Target
from advlab.core.rows import Best
from advlab.search.leads import log_odds
from advlab.search.precision import quickened

STEPS = 40  # at most
STRIDE = 0.4  # of the first step, as a share of eps
MOMENTUM = 0.6
SURE = math.log(0.9 / 0.1)  # the log odds at which it stops
PLAUSIBLE = 0.25  # the share of the classes, the likeliest on x, that would surprise nobody


@attack
def convincing(
    model: Adapter, x: Tensor, y: Tensor, *, eps: Amounts, target: Target | None = None
) -> Tensor:
    """PGD under Linf on 8-bit images, until the model gives `target` a probability of 90%.

    Without a target, each step aims at whichever implausible class leads. That takes far fewer
    steps than the least likely class. It may use half precision, so the caller must judge.
    """
    quick = quickened(model, x)
    best = Best(x)
    point = x
    momentum = torch.zeros_like(x)
    for step in range(STEPS):
        saved = ((255 * point).round() / 255).requires_grad_()
        logits = quick(saved)
        if step == 0:
            plausible = logits.topk(math.ceil(PLAUSIBLE * logits.shape[1])).indices
        leader = logits.scatter(1, plausible, -math.inf).argmax(1)
        odds = log_odds(logits, Goal.of(model, y, leader if target is None else target))
        best.offer(saved, -odds)
        if (best.scores <= -SURE).all():
            break

        momentum = MOMENTUM * momentum + step_l2(input_gradient(odds, saved))
        alpha = eps * STRIDE * (1 - step / STEPS)
        point = project_and_clip(uphill(point, momentum, alpha, "linf"), x, eps, "linf")
    return best.points
