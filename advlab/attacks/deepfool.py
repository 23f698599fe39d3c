"""DeepFool: walk to the nearest linearised boundary (§7.2)."""

from __future__ import annotations

from typing import Annotated

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal, leading_rivals
from advlab.core.options import Amount, Whole, checked_by
from advlab.core.rows import Unfinished, unit

Classes = Annotated[int, checked_by(checks.count, 2)]
BEYOND = 1e-4  # the authors lengthen each step by this, since an exact one ends on the boundary


def linearise(model: Model, x: Tensor, goal: Goal, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """§7.2: |f_k| = Z_y - Z_k, (N, rivals), and w_k = the gradient of Z_k - Z_y, (N, rivals, d)."""
    x = x.detach().requires_grad_()
    logits = model(x)
    f = logits.gather(1, rivals) - logits.gather(1, goal.y[:, None])
    w = torch.stack([input_gradient(f_k, x, keep_graph=True) for f_k in f.T], 1)
    goal.warn_if_flat(w, logits)
    return goal.depth(logits)[:, None] - f.detach(), w  # depth: the logits' rounding error


@attack
def deepfool(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    overshoot: Amount = 0.02,
    steps: Whole = 50,
    candidates: Classes = 10,
) -> Tensor:
    """A small L2 perturbation. Lecture §7.2; Moosavi-Dezfooli, Fawzi and Frossard 2016.

    It compares the boundaries of the `candidates` classes that lead on x. A row that is not
    fooled after `steps` steps comes back clean.
    """
    x, goal, batch = x.flatten(1), Goal.of(model, y, None), Unfinished(x)
    with torch.no_grad():
        logits = model(x)
    rivals, r = leading_rivals(logits, y, candidates - 1), torch.zeros_like(x)
    x_adv, x, r, goal, rivals = batch.drop(goal.reached(logits), x, x, r, goal, rivals)
    for _ in batch.steps(steps):
        f, w = linearise(model, x_adv, goal, rivals)
        distance, k = (f / w.norm(dim=2).clamp_min(1e-12)).min(1)  # §7.2: |f_k| / |w_k|, least
        r = r + (distance[:, None] + BEYOND) * unit(w[torch.arange(len(k)), k])  # §7.2: along w_k
        x_adv = (x + (1 + overshoot) * r).clamp(0, 1)  # §7.2: overshoot by 2%
        with torch.no_grad():
            fooled = goal.reached(model(x_adv))  # §7.2: repeat until the label changes
        x_adv, x, r, goal, rivals = batch.drop(fooled, x_adv, x, r, goal, rivals)
    return batch.results(x)
