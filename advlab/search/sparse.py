"""`minimal` under L0."""

import torch
from torch import Tensor

from advlab.core.adapter import Model
from advlab.core.goal import Goal
from advlab.core.rows import Best, largest, size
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
    best = Best(x)
    random = Random(0, x)
    pixels = x.shape[1]
    points = x.clone()
    total = torch.zeros_like(x)  # G
    k = x.new_full((len(x),), 0.1 * pixels)
    todo = goal.rows
    for step in range(-DENSE_STEPS, steps + 1):
        point = points[todo]
        clean = x[todo]
        with SmoothRelus(0.3 * (1 - max(step, 0) / steps)):
            _, g, logits = lead_and_slope(model, point, goal[todo])
        fooled = goal[todo].reached(logits)
        best.offer(point, size(point - clean, "l0"), fooled, todo)
        total[todo] = g.add(total[todo], alpha=0.9)
        if step < 0:
            points = point.add(g.sign(), alpha=0.35).clamp_(0, 1)
            continue

        fewest = best.scores[todo]
        cut = 0.4 + 0.5 * min(1, step / BOLD_STEPS)
        wanted = k[todo] * torch.where(fooled, cut, 1.15)
        k[todo] = wanted.minimum(fewest - 1).clamp(1, pixels)

        extreme = total[todo].sign().clamp_min_(0)
        promise = total[todo] * (extreme - clean) * random.uniform(pixels, low=1, high=1.5)
        points[todo] = extreme.where(largest(promise, k[todo].floor()), clean)
        todo = todo[fewest > 1]  # one pixel cannot be beaten
        if len(todo) == 0:
            break
    return best.points
