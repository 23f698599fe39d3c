"""`minimal` under L0."""

import torch
from torch import Tensor

from advlab.core.adapter import Model
from advlab.core.goal import Goal
from advlab.core.rows import Best, Unfinished, largest, size
from advlab.core.seeds import Random
from advlab.search.leads import lead_and_slope
from advlab.search.smoothing import SmoothRelus

DENSE_STEPS = 4  # before the search turns to a few pixels
BOLD_STEPS = 24  # in which a success cuts k by up to 60%; after them, by 10%


def fewest_pixels(model: Model, x: Tensor, goal: Goal, steps: int) -> Tensor:
    """Send the k most promising pixels to 0 or 1; lower k after a success, raise it otherwise.

        promise_j = G_j * (0 or 1 - x_j),   G = decaying sum of the gradients so far

    The first steps move every pixel, so that G also knows of ReLUs that are off at x. Noise in the
    promise keeps a long search from going round in circles.
    """
    best, batch, random = Best(x), Unfinished(x), Random(0, x)
    point, total, k = x, torch.zeros_like(x), x.new_full((len(x),), 0.1 * x.shape[1])
    for step in batch.steps(DENSE_STEPS + steps + 1):
        i = step - DENSE_STEPS
        with SmoothRelus(0.3 * (1 - max(i, 0) / steps)):
            _, g, logits = lead_and_slope(model, point, goal)
        fooled = goal.reached(logits)
        best.offer(point, size(point - x, "l0"), fooled, batch.rows)
        total, fewest = g.add(total, alpha=0.9), best.scores[batch.rows]
        if i < 0:
            point = point.add(g.sign(), alpha=0.35).clamp_(0, 1)
            continue
        k = k * torch.where(fooled, 0.4 + 0.5 * min(1, i / BOLD_STEPS), 1.15)
        k = k.minimum(fewest - 1).clamp(1, x.shape[1])
        extreme = total.sign().clamp_min_(0)
        promise = total * (extreme - x) * random.uniform(x.shape[1], low=1, high=1.5)
        point = extreme.where(largest(promise, k.floor()), x)
        point, x, total, k, goal = batch.drop(fewest <= 1, point, x, total, k, goal)
    return best.points
