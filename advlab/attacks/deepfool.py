"""The public DeepFool (§7.2). The algorithm is in algorithms/deepfool.py."""

from __future__ import annotations

from typing import Annotated

import torch
from torch import Tensor

from advlab.algorithms.deepfool import deepfool as plain_deepfool
from advlab.attacks.watching import watched
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amount, Between, Whole

Classes = Annotated[int, Between(2)]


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

    Returns the adversarial batch. An input that is not fooled comes back unchanged.

    Args:
        overshoot: The share by which the perturbation is lengthened, 0 or more. The default is
            0.02.
        steps: The most steps, 0 or more. The default is 50.
        candidates: How many classes are compared, 2 or more: the true one, and the wrong ones
            with the largest logits on x. The default is 10.
    """
    goal = Goal.of(model, y, None)
    with torch.no_grad():
        logits = model(x)
    todo = ~goal.reached(logits)

    x_adv = x.clone()
    if todo.any():
        with watched(model, goal[todo]) as victim:
            x_adv[todo] = plain_deepfool(
                victim,
                x[todo],
                y[todo],
                overshoot=overshoot,
                steps=steps,
                candidates=candidates,
                kappa=goal.depth(logits)[todo],  # so far that rounding cannot undo a success
            )
    return x_adv
