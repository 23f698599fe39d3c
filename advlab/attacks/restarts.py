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
    """Run again from a random start on the inputs that survive, and keep their highest loss."""

    @functools.wraps(body)
    def run(model: Model, x: Tensor, y: Tensor, **options: Any) -> Tensor:
        if options["restarts"] == 1:
            return body(model, x, y, **options)
        goal = Goal.of(model, y, options["target"])
        best = Best(x)
        todo = goal.rows
        for restart in range(options["restarts"]):
            own = options_for(todo, options)
            if restart > 0:
                own |= {"start": None, "random_start": True, "seed": derive(own["seed"], restart)}
            x_adv = body(model, x[todo], y[todo], **own)

            with torch.no_grad():
                logits = model(x_adv)
                loss = goal[todo].loss(logits, own["loss"])
            fooled = goal[todo].reached(logits)
            # The lowest score is kept, and a success beats any loss.
            best.offer(x_adv, (-loss).masked_fill(fooled, -math.inf), rows=todo)
            todo = todo[~fooled]
            if len(todo) == 0:
                break
        return best.points

    return cast(Body, run)


def restarted_for_the_smallest(norm: str) -> Callable[[Body], Body]:
    """Return the smallest success among x, `start` and the results of `restarts` runs.

    As in Carlini and Wagner's paper, later runs start in the ball that the best result spans.
    """

    def decorate(body: Body) -> Body:
        @functools.wraps(body)
        def run(model: Model, x: Tensor, y: Tensor, **options: Any) -> Tensor:
            goal = Goal.of(model, y, options["target"], options["kappa"])
            todo = _not_yet_fooled(model, x, goal)
            best = Best(x)
            if len(todo) == 0:
                return best.points

            @torch.no_grad()
            def offer(points: Tensor) -> None:
                fooled = goal[todo].reached(model(points))
                best.offer(points, size(points - x[todo], norm), fooled, todo)

            start = x
            if options["start"] is not None:
                start = options["start"]
                offer(start[todo])
            random = Random(options["seed"], x)
            for restart in range(options["restarts"]):
                if restart > 0:
                    radius = size(best.points - x, "l2").where(best.found, 1)
                    start = random.in_ball(x, radius, "l2")
                own = options_for(todo, options | {"start": start})
                offer(body(model, x[todo], y[todo], **own))
            return best.points

        return cast(Body, run)

    return decorate


def _not_yet_fooled(model: Model, x: Tensor, goal: Goal) -> Tensor:
    """Their rows. It warns if one of them has no gradient to follow."""
    x = x.detach().requires_grad_()
    logits = model(x)
    goal.warn_if_flat(input_gradient(goal.margin(logits), x), logits)
    return (~goal.reached(logits)).nonzero()[:, 0]
