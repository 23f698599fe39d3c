"""The public Carlini-Wagner attacks (§6). The L2 algorithm is in algorithms/carlini_wagner.py.

The lecture only sketches those for L0 and L∞ (§6.8), so they stand here whole.
For the smallest result soonest, use `minimal`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated

import torch
from torch import Tensor

from advlab.algorithms.carlini_wagner import SHORT_MEMORY, hinge, minimise, search_c
from advlab.attacks.cw_variants import (
    BOXES,
    LEAST_RATE,
    OBJECTIVES,
    Linearised,
    image_of,
    objective_arguments,
)
from advlab.attacks.restarts import restarted_for_the_smallest
from advlab.attacks.watching import Forward, UntilFooled, Watched
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amount, Amounts, Count, Seed, Start, Target, Whole, one_of
from advlab.core.rows import Best, largest, per_row, size

Objective = Annotated[str, one_of(*OBJECTIVES)]
Box = Annotated[str, one_of(*BOXES)]


def _settle(
    model: Model,
    x: Tensor,
    goal: Goal,
    *,
    c: Tensor,
    start: Tensor,
    rate: Tensor,
    steps: int,
    objective: str,
    box: str,
    free: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One run of a search: each image's `rate` falls to 0. Only the `free` pixels move."""
    moved = image_of(start, box, stretch=per_row(rate / LEAST_RATE, x).clamp_min(1e-30))
    return minimise(
        Watched(model),
        x,
        goal.y,
        c,
        kappa=goal.kappa,
        steps=steps + 1,  # the last pass judges the last step
        lr=LEAST_RATE,
        last_lr=0,
        betas=SHORT_MEMORY,
        w=torch.zeros_like(x),
        to_image=moved if free is None else lambda v: moved(v).where(free, x),
        **objective_arguments(objective, goal),
    )


@attack
@restarted_for_the_smallest("l2")
def cw_l2(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None = None,
    kappa: Amounts = 0.0,
    c: Amounts | None = None,
    steps: Whole | None = None,
    rounds: Count = 9,
    lr: Amount | None = None,
    objective: Objective = "f6",
    box: Box = "tanh",
    restarts: Count = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner L2 attack. Lecture §6.2 to §6.4; Carlini and Wagner 2017.

    Returns each input's closest success. An input that is not fooled comes back unchanged.

    Args:
        target: The class to reach, or one for each input. By default any wrong class will do.
        kappa: How far past the boundary the margin has to be: a number of 0 (the default) or
            more, or one for each input.
        c: The weight of the objective: a number of 0 or more, or one for each input. If it is
            given, the attack makes one run at a constant rate. By default each input's c is
            found by bisection.
        steps: Adam's steps in a run, 0 or more. The default is 200 with a given c, and else 100.
        rounds: The most runs of the bisection, 1 or more. The default is 9.
        lr: Adam's rate, 0 or more. With a given c the default is 0.05. In the bisection the rate
            falls to 0 within each run, and by default starts at one that suits the input.
        objective: The f of §6.5: "f1" to "f7", "probability" or "log_probability". The default
            is "f6", the margin.
        box: How pixels stay in [0, 1]: "tanh" (the default), "projected" or "clipped".
        restarts: How often the whole attack runs, 1 (the default) or more. Later ones start at
            random points.
        start: A batch like x to start from, which is kept if nothing closer is found. The
            default is x.
        seed: A whole number for the restarts, by default 0. None draws from torch's global
            generator.
    """
    goal = Goal.of(model, y, target, kappa)
    start = x if start is None else start
    if c is not None:  # as in the table of §6.4
        lr = 0.05 if lr is None else lr
        steps = 200 if steps is None else steps
        x_adv, _ = minimise(
            Watched(model),
            x,
            y,
            c,
            kappa=kappa,
            steps=steps + 1,  # the last pass judges the last step
            lr=lr,
            last_lr=lr,
            w=torch.zeros_like(x),
            to_image=image_of(start, box, stretch=1.0),
            **objective_arguments(objective, goal),
        )
        return x_adv

    linear = Linearised.at(model, x, goal)
    rate = linear.rate(box, start) if lr is None else x.new_full((len(x),), lr)

    def attempt(todo: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        return _settle(
            model,
            x[todo],
            goal[todo],
            c=c,
            start=start[todo],
            rate=rate[todo],
            steps=100 if steps is None else steps,
            objective=objective,
            box=box,
        )

    # Once c is large enough, the margin's minimum lies on the boundary. That of any other
    # objective moves on with c, so every round is needed.
    factor = 2 if objective == "f6" else 1
    return search_c(attempt, x, linear.first_c(), rounds, factor)


@attack
@restarted_for_the_smallest("l0")
def cw_l0(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None = None,
    kappa: Amounts = 0.0,
    steps: Whole = 30,
    rounds: Count = 200,
    objective: Objective = "f6",
    box: Box = "projected",
    restarts: Count = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner L0 attack. Lecture §6.8; Carlini and Wagner 2017.

    It solves the L2 problem, freezes the pixels that help least, and repeats until that problem has
    no solution. An input that is not fooled comes back unchanged.

    Args:
        target: The class to reach, or one for each input. By default any wrong class will do.
        kappa: How far past the boundary the margin has to be: a number of 0 (the default) or
            more, or one for each input.
        steps: Adam's steps in a round, 0 or more. The default is 30.
        rounds: The most rounds, 1 or more. The default is 200.
        objective: "f1" to "f7", "probability" or "log_probability". The default is "f6", the
            margin.
        box: How pixels stay in [0, 1]: "projected" (the default), "tanh" or "clipped".
        restarts: How often the whole attack runs, 1 (the default) or more.
        start: A batch like x to start from, which is kept if nothing sparser is found. The
            default is x.
        seed: A whole number for the restarts, by default 0. None draws from torch's global
            generator.
    """
    goal = Goal.of(model, y, target, kappa)
    linear = Linearised.at(model, x, goal)
    x_adv = (x if start is None else start).clone()
    rate = linear.rate(box, x_adv)
    c = linear.first_c()

    free = torch.ones_like(x, dtype=torch.bool)
    failures = torch.zeros_like(y)  # in a row
    sparsest = Best(x)
    todo = goal.rows
    for _ in range(rounds):
        count = free[todo].flatten(1).sum(1)
        # Fewer pixels have to move further, and so may those of an image that has just failed.
        boost = (x[0].numel() / count).sqrt() * 2 ** failures[todo]
        points, distance = _settle(
            model,
            x[todo],
            goal[todo],
            c=c[todo],
            start=x_adv[todo],
            rate=rate[todo] * boost,
            steps=steps,
            objective=objective,
            box=box,
            free=free[todo],
        )
        fooled = distance.isfinite()
        sparsest.offer(points, size(points - x[todo], "l0"), fooled, todo)

        # A success freezes the pixels whose change does least for the margin (§6.8).
        won = todo[fooled]
        if len(won):
            x_adv[won] = points[fooled]
            g = Linearised.at(model, x_adv[won], goal[won]).g
            usefulness = (g * (x_adv[won] - x[won])).abs()
            free[won] = _most_useful(usefulness, free[won])
            failures[won] = 0

        # A failure raises c. Before the first success it may be far too small.
        lost = todo[~fooled]
        c[lost] *= 10
        failures[lost] += 1
        allowed = torch.where(sparsest.found[todo], 3, 9)

        done = (failures[todo] >= allowed) | (fooled & (count == 1))
        todo = todo[~done]
        if len(todo) == 0:
            break
    return sparsest.points


def _most_useful(usefulness: Tensor, free: Tensor) -> Tensor:
    """The `free` pixels, less the least useful one and any more that together do under 3%."""
    values = usefulness.where(free, -1).flatten(1)
    count = free.flatten(1).sum(1)
    done_by = values.clamp_min(0).sort(1, descending=True).values.cumsum(1)
    needed = (done_by < 0.97 * done_by[:, -1:]).sum(1) + 1
    return largest(values, needed.minimum(count - 1).clamp_min(1)).view(free.shape)


@attack
@restarted_for_the_smallest("linf")
def cw_linf(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None = None,
    kappa: Amounts = 0.0,
    c: Amounts | None = None,
    steps: Whole = 50,
    rounds: Count = 30,
    objective: Objective = "f6",
    box: Box = "projected",
    restarts: Count = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner L∞ attack. Lecture §6.8; Carlini and Wagner 2017.

    It penalises only the part of each pixel's change that exceeds tau, and shrinks tau after each
    success. An input that is not fooled comes back unchanged.

    Args:
        target: The class to reach, or one for each input. By default any wrong class will do.
        kappa: How far past the boundary the margin has to be: a number of 0 (the default) or
            more, or one for each input.
        c: The weight of the objective: a number of 0 or more, or one for each input. The default
            is so small that no single pixel gains by exceeding tau.
        steps: Adam's most steps for one tau, 0 or more. The default is 50.
        rounds: The most values of tau, 1 or more. The default is 30.
        objective: "f1" to "f7", "probability" or "log_probability". The default is "f6", the
            margin.
        box: How pixels stay in [0, 1]: "projected" (the default), "tanh" or "clipped".
        restarts: How often the whole attack runs, 1 (the default) or more.
        start: A batch like x to start from, which is kept if nothing smaller is found. The
            default is x.
        seed: A whole number for the restarts, by default 0. None draws from torch's global
            generator.
    """
    goal = Goal.of(model, y, target, kappa)
    x_adv = x if start is None else start
    if c is None:
        steepest = size(Linearised.at(model, x_adv, goal).g, "linf")
        c = (0.5 / steepest).nan_to_num(posinf=1)
    c = c + x.new_zeros(len(x))

    tau = torch.ones_like(c)
    cut = torch.full_like(c, 0.3)  # the share by which tau shrinks
    smallest = Best(x)
    for _ in range(rounds):
        todo = (cut >= 0.005).nonzero()[:, 0]
        if len(todo) == 0:
            break
        rate = cut * tau / (1 if box == "tanh" else 4)  # finer steps as tau closes in
        descend = partial(
            _descend_within_tau,
            x=x[todo],
            goal=goal[todo],
            c=c[todo],
            tau=tau[todo],
            to_image=image_of(x_adv[todo], box, per_row(rate[todo] / LEAST_RATE, x)),
            steps=steps,
            objective=objective,
        )
        until_fooled = UntilFooled(Watched(model), x[todo], goal[todo])
        points = until_fooled.run(descend)
        sizes = size(points - x[todo], "linf")
        sizes[until_fooled.todo] = torch.inf
        smallest.offer(points, sizes, rows=todo)

        # After a failure tau shrinks by less. The next run starts from the best point, cut to tau.
        failed = sizes >= (tau * (1 + cut / 2))[todo]
        cut[todo[failed]] /= 1.5
        tau = (1 - cut) * smallest.scores.clamp_max(1)
        x_adv = smallest.points.clamp(x - per_row(tau, x), x + per_row(tau, x))
    return smallest.points


def _descend_within_tau(
    model: Forward,
    *,
    x: Tensor,
    goal: Goal,
    c: Tensor,
    tau: Tensor,
    to_image: Callable[[Tensor], Tensor],
    steps: int,
    objective: str,
) -> Tensor:
    """§6.8: minimise c * f(x') + the sum over pixels of max(|delta| - tau, 0)."""
    arguments = objective_arguments(objective, goal)
    margin = arguments["margin"]
    f = arguments.get("f", hinge)

    v = torch.zeros_like(x, requires_grad=True)
    optimiser = torch.optim.Adam([v], lr=LEAST_RATE, betas=SHORT_MEMORY)
    for _ in range(steps + 1):
        x_adv = to_image(v)
        excess = ((x_adv - x).flatten(1).abs() - tau[:, None]).relu().sum(1)
        loss = excess + c * f(margin(model(x_adv), goal.y), goal.kappa)
        (v.grad,) = torch.autograd.grad(loss.sum(), v)
        optimiser.step()
    return x_adv


BY_NORM: dict[str, Callable[..., Tensor]] = {"l0": cw_l0, "l2": cw_l2, "linf": cw_linf}
