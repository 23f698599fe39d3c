"""The smallest perturbation that we can find, in a few dozen gradients an example."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from advlab.attacks.bisection import bisect_budget
from advlab.attacks.gradient import pgd, project_and_clip, uphill
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal, leading_rivals
from advlab.core.options import Amounts, Target, Whole, one_of
from advlab.core.rows import Best, size
from advlab.search.leads import diameter, lead_and_slope, movable
from advlab.search.sparse import fewest_pixels

AnyNorm = Annotated[str, one_of("l2", "linf", "l0")]

DUAL = {"l2": "l2", "linf": "l1"}
STEPS, LONG_WAY_STEPS = 16, 64


@attack
def minimal(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    norm: AnyNorm = "l2",
    target: Target | None = None,
    kappa: Amounts = 0.0,
    steps: Whole | None = None,
) -> Tensor:
    """The nearest input that we can find at which the margin is below -kappa. §2.1 and §8.1.

    The sizes give the whole accuracy curve: an input is robust at eps only if its size exceeds eps.
    More `steps` give smaller results. By default there are 16, or 64 for the longer way to a
    `target` or a `kappa`. "l0" counts each colour channel as a pixel.
    """
    x, goal = x.flatten(1), Goal.of(model, y, target, kappa)
    if steps is None:
        far = target is not None or isinstance(kappa, Tensor) or kappa > 0
        steps = LONG_WAY_STEPS if far else STEPS
    if norm == "l0":
        return fewest_pixels(model, x, goal, steps + 8)
    best = Best(x)
    follow = partial(_follow_boundary, model, x, goal, norm, best)
    if target is None:
        point = _towards_the_nearest_class(model, x, y, follow, effort=max(1, steps // STEPS))
    else:
        point, _ = follow(x, [2, 1.5, 1, 1], None)
    shrinking = [0.75 * (1 + math.cos(math.pi * i / steps)) for i in range(2, steps)]
    follow(point, [*shrinking, 0, 0], None)
    if len(lost := (~best.found).nonzero()[:, 0]):  # on flat ground only a random start helps
        x, goal = x[lost], goal[lost]
        attempt = partial(pgd, model, x, goal.y, norm=norm, target=goal.target, loss="margin")
        best.points[lost] = bisect_budget(
            lambda eps: attempt(eps=eps, steps=10), model, x, goal, 2 * diameter(x, norm), rounds=9
        )
    return best.points


def _towards_the_nearest_class(
    model: Model, x: Tensor, y: Tensor, follow: Callable[..., list[Tensor]], effort: int
) -> Tensor:
    """Take a few steps towards each leading class, more towards the nearest two, and pick one."""
    with torch.no_grad():
        rivals = leading_rivals(model(x), y, 4 + effort).T  # (rivals, N)
    points, rows = x.expand(len(rivals), -1, -1), torch.arange(len(x), device=x.device)
    for strides in [2] + [1] * min(effort, 2), [1.5] + [1] * 2 * effort:
        ends = [follow(point, strides, rival) for point, rival in zip(points, rivals, strict=True)]
        points, radii = map(torch.stack, zip(*ends, strict=True))
        nearest = radii.argsort(0)[: 2 + effort // 4], rows
        points, rivals = points[nearest], rivals[nearest]
    return points[0]


def _follow_boundary(
    model: Model, x: Tensor, goal: Goal, norm: str, best: Best,
    point: Tensor, strides: Sequence[float], rival: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    """PGD in a ball whose radius tracks the boundary, after FMN (Pintor et al. 2021).

        radius <- |delta| + lead / |g|_dual      Newton's step to where the lead is 0

    Returns the last point and its radius. The longest steps follow sign(g) even under L2: a robust
    model is flat near x, and only moving every pixel shows where it is steep.
    """
    velocity = torch.zeros_like(x)
    for stride in strides:
        lead, g, logits = lead_and_slope(model, point, goal, rival)
        length = size(point - x, norm)
        best.offer(point, length, goal.reached(logits))
        free = movable(point, g)
        slope = size(g * free, DUAL[norm]).clamp_min(1e-20)
        radius = 1.0003 * (length + (lead + goal.depth(logits)) / slope)  # just past the boundary
        trusted = radius.clamp(0.7 * length, 2 * length)
        radius = trusted.where(length > 0, radius.clamp(0, 0.3 * diameter(x, norm)))
        direction = velocity.mul_(0.5).addcdiv_(g, slope[:, None])
        if norm == "l2":
            direction = free * (direction.sign() if stride >= 1.5 else direction)
        point = x.lerp(point, (radius / length.clamp_min(1e-12))[:, None])
        point = uphill(point, direction, stride * radius, norm).clamp_(0, 1)
        point = project_and_clip(point, x, radius, norm)
    return [point, radius]
