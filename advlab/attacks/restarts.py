"""Restarts (§5.3) wrap an attack from outside, so that its own loop knows nothing of them."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import Body, options_for
from advlab.core.goal import Goal
from advlab.core.rows import Best, size
from advlab.core.seeds import Random, derive


def restarted_until_fooled(body: Body) -> Body:
    """Run again from a random start, on the examples that are not yet fooled."""

    @functools.wraps(body)
    def run(model: Model, x: Tensor, y: Tensor, **options: Any) -> Tensor:
        x_adv, rows = body(model, x, y, **options), torch.arange(len(x), device=x.device)
        for restart in range(1, options["restarts"]):
            with torch.no_grad():
                rows = rows[~Goal.of(model, y, options["target"])[rows].reached(model(x_adv[rows]))]
            if len(rows) == 0:
                break
            fresh = {"start": None, "random_start": True, "seed": derive(options["seed"], restart)}
            x_adv[rows] = body(model, x[rows], y[rows], **options_for(rows, options) | fresh)
        return x_adv

    return cast(Body, run)


def restarted_for_the_smallest(norm: str) -> Callable[[Body], Body]:
    """Return the smallest success among x, `start` and the results of `restarts` runs.

    As in Carlini and Wagner's paper, later runs start in the ball that the best result spans.
    """

    def decorate(body: Body) -> Body:
        @functools.wraps(body)
        def run(model: Model, x: Tensor, y: Tensor, **options: Any) -> Tensor:
            goal, best = Goal.of(model, y, options["target"], options["kappa"]), Best(x)

            @torch.no_grad()
            def offer(points: Tensor, rows: Tensor) -> None:
                fooled = goal[rows].reached(model(points))
                best.offer(points, size(points - x[rows], norm), fooled, rows)

            logits = model(clean := x.detach().requires_grad_())
            goal.warn_if_flat(input_gradient(goal.margin(logits), clean), logits)
            rows = (~goal.reached(logits)).nonzero()[:, 0]
            start, random = options["start"], Random(options["seed"], x)
            for restart in range(options["restarts"] if len(rows) else 0):
                if restart:
                    radius = size(best.points - x, "l2").where(best.scores < math.inf, 1)
                    start = random.in_ball(x, radius, "l2")
                elif start is not None:
                    offer(start[rows], rows)
                own = options_for(rows, options | {"start": x if start is None else start})
                offer(body(model, x[rows], y[rows], **own), rows)
            return best.points

        return cast(Body, run)

    return decorate
