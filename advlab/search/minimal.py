"""The smallest perturbation that we can find, in a few dozen gradients an example."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from advlab.attacks.bisection import bisect_budget
from advlab.attacks.gradient import pgd
from advlab.attacks.projection import project_and_clip, uphill
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal, leading_rivals
from advlab.core.options import Amounts, Target, Whole, one_of
from advlab.core.rows import Best, size
from advlab.search.leads import diameter, lead_and_slope, movable
from advlab.search.smoothing import smooth_relus
from advlab.search.sparse import fewest_pixels

AnyNorm = Annotated[str, one_of("l2", "linf", "l0")]

DUAL = {"l2": "l2", "linf": "l1"}
STEPS = 16
LONG_WAY_STEPS = 64  # to a target, or to a margin of kappa
FEW_STEPS = 8  # fewer than this ask for a quick answer, with no second looks
FAR_BEHIND = 1.5  # a class that seems this many times as far as the nearest is given up
ROUGH = 0.02  # the radius of an undefended model changes by under 1% a step
EXTRA_STEPS = 20  # of each further run over rough ground
EXTRA_WIDTHS = 0.3, 0.8, 0.15  # of the ReLUs' smoothing in those runs; no one suits every model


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
    It picks the nearest wrong class, and then follows the boundary towards x. Without a target, an
    input whose distance does not settle, as on many robust models, gets 60 gradients more.

    Args:
        norm: How distance is measured: "l2" (the default), "linf" or "l0". "l0" counts each colour
            channel as a pixel.
        target: The class to reach, or one for each input. By default any wrong class does.
        kappa: How far past the boundary the logits must be: a number that is 0 (the default) or
            more, or one for each input.
        steps: How many steps follow the boundary, 0 or more. More give smaller results. The default
            is 16, or 64 for the longer way to a `target` or a `kappa`. With fewer than 8, the rest
            of the search is cut short too.
    """
    x = x.flatten(1)
    goal = Goal.of(model, y, target, kappa)
    if steps is None:
        is_far = target is not None or isinstance(kappa, Tensor) or kappa > 0
        steps = LONG_WAY_STEPS if is_far else STEPS
    if norm == "l0":
        return fewest_pixels(model, x, goal, steps + 8)

    search = _Search(model, x, goal, norm)
    if target is None:
        point = search.towards_the_nearest_class(steps)
    else:
        point = search.follow(x, [2, 1.5, 1, 1]).point
    run = search.follow(point, _shrinking(1.5, steps, first=2))
    if target is None and steps >= FEW_STEPS:  # the way to a target is rough on any model
        search.cross_rough_ground(run)
    search.leave_flat_ground()
    return search.best.points


def _shrinking(longest: float, steps: int, first: int = 0) -> list[float]:
    """Strides that fall along a cosine. The last two only bring the radius onto the boundary."""
    strides = [longest * (1 + math.cos(math.pi * i / steps)) / 2 for i in range(first, steps)]
    return [*strides, 0, 0]


@dataclass(frozen=True)
class _Run:
    point: Tensor  # where it ended
    radius: Tensor  # how far from x the boundary seemed there
    roughness: Tensor  # the mean share by which that estimate changed in a step


class _Search:
    """Runs along the boundary, which keep each input's nearest success in `best`."""

    def __init__(self, model: Model, x: Tensor, goal: Goal, norm: str) -> None:
        self.model = model
        self.x = x
        self.goal = goal
        self.norm = norm
        self.best = Best(x)

    def towards_the_nearest_class(self, steps: int) -> Tensor:
        """Take a few steps towards each leading class, more towards the nearest, and pick one."""
        effort = max(1, steps // STEPS)
        with torch.no_grad():
            rivals = leading_rivals(self.model(self.x), self.goal.y, 4 + effort).T  # (rivals, N)
        first_look = [2] + [1] * min(effort, 2) if steps >= FEW_STEPS else [1]
        runs = [self.follow(self.x, first_look, rival=rival) for rival in rivals]

        radii, order = torch.stack([run.radius for run in runs]).sort(0)
        everyone = self.goal.rows
        points = torch.stack([run.point for run in runs])[order, everyone]
        rivals = rivals[order, everyone]
        if steps < FEW_STEPS:
            return points[0]

        second_look = [1.5] + [1] * 2 * effort
        nearest = Best(points[0])
        for rank in range(min(2 + effort // 4, len(rivals))):
            rows = everyone[radii[rank] <= effort * FAR_BEHIND * radii[0]]
            if len(rows):
                run = self.follow(points[rank, rows], second_look, rows, rivals[rank, rows])
                nearest.offer(run.point, run.radius, rows=rows)
        return nearest.points

    def cross_rough_ground(self, last: _Run) -> None:
        """Where the radius did not settle, ReLUs turn on and off at every step.

        The true gradient then misses those that are off, and the run ends in a poor optimum.
        """
        rows = (last.roughness > ROUGH).nonzero()[:, 0]
        if len(rows) == 0:
            return
        for width in EXTRA_WIDTHS:
            start = self.best.points.where(self.best.found[:, None], last.point)
            self.follow(start[rows], _shrinking(1, EXTRA_STEPS - 2), rows, width=width)

    def leave_flat_ground(self) -> None:
        """Where nothing was found, only a random start helps."""
        lost = (~self.best.found).nonzero()[:, 0]
        if len(lost) == 0:
            return
        x = self.x[lost]
        goal = self.goal[lost]

        def attempt(eps: Tensor) -> Tensor:
            return pgd(
                self.model,
                x,
                goal.y,
                eps=eps,
                norm=self.norm,
                target=goal.target,
                loss="margin",
                steps=10,
            )

        most = 2 * diameter(x, self.norm)
        self.best.points[lost] = bisect_budget(attempt, self.model, x, goal, most, rounds=9)

    def follow(
        self,
        point: Tensor,
        strides: Sequence[float],
        rows: Tensor | None = None,
        rival: Tensor | None = None,
        width: float = 0,
    ) -> _Run:
        """PGD in a ball whose radius tracks the boundary, after FMN (Pintor et al. 2021).

            radius <- |delta| + lead / |g|_dual      Newton's step to where the lead is 0

        A stride is a step's length over the radius. The longest steps follow sign(g) even under L2:
        a robust model is flat near x, and only moving every pixel shows where it is steep.
        """
        norm = self.norm
        x = self.x if rows is None else self.x[rows]
        goal = self.goal if rows is None else self.goal[rows]
        velocity = torch.zeros_like(x)
        changes = x.new_zeros(len(x))
        settling = len(strides) // 4  # every run begins far from the boundary
        for i, stride in enumerate(strides):
            # The last quarter of a run needs the true gradient, to land on the boundary.
            with smooth_relus(width * max(0, 1 - i / (0.75 * len(strides)))):
                lead, g, logits = lead_and_slope(self.model, point, goal, rival)
            length = size(point - x, norm)
            self.best.offer(point, length, goal.reached(logits), rows)

            free = movable(point, g)
            slope = size(g * free, DUAL[norm]).clamp_min(1e-20)
            radius = 1.0003 * (length + (lead + goal.depth(logits)) / slope)  # just past it
            trusted = radius.clamp(0.7 * length, 2 * length)
            radius = trusted.where(length > 0, radius.clamp(0, 0.3 * diameter(x, norm)))
            growth = radius / length.clamp_min(1e-12)
            if i >= settling:
                changes += (growth - 1).abs() * (length > 0)

            direction = velocity.mul_(0.5).addcdiv_(g, slope[:, None])
            if norm == "l2":
                direction = free * (direction.sign() if stride >= 1.5 else direction)
            point = x.lerp(point, growth[:, None])
            point = uphill(point, direction, stride * radius, norm).clamp_(0, 1)
            point = project_and_clip(point, x, radius, norm)
        return _Run(point, radius, changes / (len(strides) - settling))
