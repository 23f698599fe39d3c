"""The three attacks of Carlini and Wagner (§6). For the smallest result soonest, use `minimal`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated

import torch
from torch import Tensor

from advlab.attacks.cw_variants import (
    BOXES,
    OBJECTIVES,
    other_objective,
    suitable_rate,
    without_tanh,
)
from advlab.attacks.gradient import gradient
from advlab.attacks.restarts import restarted_for_the_smallest
from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.optim import AdamByRow
from advlab.core.options import Amount, Amounts, AtLeastOne, Seed, Start, Target, Whole, one_of
from advlab.core.rows import Best, Unfinished, largest, per_row, size

Objective = Annotated[str, one_of(*OBJECTIVES)]
Box = Annotated[str, one_of(*BOXES)]

FIRST_C, LAST_C = 0.1, 1e10
EDGE = 0.99  # black and white lie at w = -inf and +inf, so w starts a little short of them
DECAY = 0.98  # of the rate after each step of a search, so that x' settles on the boundary
PATIENCE, LEAST_GAIN = 20, 0.01  # a run has stalled if 20 steps gain under 1% of its distance


def f(logits: Tensor, goal: Goal, objective: str) -> Tensor:
    """§6.3: max(margin, -kappa). It stops pulling once the margin is kappa past the boundary."""
    if objective == "f6":
        return goal.margin(logits).maximum(-goal.depth(logits))
    return other_objective(objective, logits, goal)  # §6.5


def solve(
    model: Model, x: Tensor, goal: Goal, c: float | Tensor, start: Tensor,
    steps: int, lr: float | Tensor, objective: str, box: str,
    *, stop: str = "stalled", free: Tensor | None = None, tau: Tensor | None = None,
) -> Best:  # fmt: skip
    """Minimise |x' - x|^2 + c * f(x') with Adam (§6.3), and keep the closest x' that fools.

    An example may `stop` "never", once "stalled", or also once "fooled". Only the other two norms
    use `free` and `tau` (§6.8).
    """
    # §6.3: optimise w, where x' = (tanh w + 1) / 2, so that x' cannot leave [0, 1].
    w = (2 * start - 1).clamp(-EDGE, EDGE).atanh() if box == "tanh" else start.clone()
    adam, closest, batch = AdamByRow(w), Best(x), Unfinished(x)
    norm, earlier = "l2" if tau is None else "linf", x.new_full((len(x),), math.inf)
    for step in batch.steps(steps + 1):
        w.requires_grad_()
        x_adv = (w.tanh() + 1) / 2 if box == "tanh" else without_tanh(w, box)  # §6.3
        x_adv = x_adv if free is None else x_adv.where(free, x)  # §6.8, L0: the rest is frozen
        logits, delta = model(x_adv), (x_adv - x).flatten(1)
        if tau is None:
            distance = delta.square().sum(1)  # §6.3
        else:
            distance = (delta.abs() - tau[:, None]).relu().sum(1)  # §6.8, Linf
        loss = distance + c * f(logits, goal, objective)  # §6.2: the constraint as a penalty
        w = w.detach() + per_row(lr, w) * adam.move(input_gradient(loss, w))  # §6.4: Adam

        fooled = goal.reached(logits)  # §6.2: a minimum of the loss need not be adversarial,
        closest.offer(x_adv, size(delta.detach(), norm), fooled, batch.rows)  # so keep the best

        # The rest only saves time: examples whose loss has stopped falling leave the batch.
        done, lr = fooled & (stop == "fooled"), DECAY * lr if stop == "stalled" else lr
        if stop != "never" and step % PATIENCE == 0:
            done, earlier = done | (earlier - loss <= LEAST_GAIN * distance), loss.detach()
        w, adam, x, goal, c, lr, earlier, free, tau = batch.drop(
            done, w, adam, x, goal, c, lr, earlier, free, tau
        )
    return closest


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
    steps: Whole = 200,
    rounds: AtLeastOne = 9,
    lr: Amount | None = None,
    objective: Objective = "f6",
    box: Box = "tanh",
    restarts: AtLeastOne = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner L2 attack. Lecture §6.2 to §6.4; Carlini and Wagner 2017.

    A given `c` gets one run of `steps` steps at rate `lr` (0.05). Otherwise each example's c is
    bisected in up to `rounds` runs. The result is the closest x' that lies `kappa` past the
    boundary, or else x.
    """
    goal, start = Goal.of(model, y, target, kappa), x if start is None else start
    if c is not None:  # the table of §6.4
        lr = 0.05 if lr is None else lr
        return solve(model, x, goal, c, start, steps, lr, objective, box, stop="never").points

    rate = suitable_rate(model, x, goal, box) if lr is None else lr
    c, low, high = (x.new_full((len(x),), value) for value in (FIRST_C, 0, math.inf))
    closest, batch = Best(x), Unfinished(x)
    for _ in batch.steps(rounds):
        run = solve(model, x, goal, c, start, steps, rate, objective, box)
        closest.offer(run.points, run.scores, rows=batch.rows)
        low, high = low.where(run.found, c), c.where(run.found, high)  # §6.4: a success lowers c,
        c = ((low + high) / 2).where(high < math.inf, 10 * c)  # and a failure raises it
        settled = (low > 0.7 * high) | (c > LAST_C)  # §6.4: c is just large enough, or none is
        x, goal, start, rate, c, low, high = batch.drop(settled, x, goal, start, rate, c, low, high)
    return closest.points


@attack
@restarted_for_the_smallest("l0")
def cw_l0(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None = None,
    kappa: Amounts = 0.0,
    steps: Whole = 100,
    rounds: AtLeastOne = 200,
    objective: Objective = "f6",
    box: Box = "projected",
    restarts: AtLeastOne = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner L0 attack. Lecture §6.8; Carlini and Wagner 2017.

    Solve the L2 problem, freeze the pixels that help least, and repeat until it has no solution.
    """
    goal, x_adv = Goal.of(model, y, target, kappa), x if start is None else start
    c, free = x.new_full((len(x),), FIRST_C), torch.ones_like(x, dtype=torch.bool)
    rate = suitable_rate(model, x, goal, box)
    failures, sparsest, batch = torch.zeros_like(y), Best(x), Unfinished(x)
    for _ in batch.steps(rounds):
        count = size(free.to(x), "l1")
        lr = rate[batch.rows] * (x[0].numel() / count).sqrt()  # fewer pixels move further
        run = solve(model, x, goal, c, x_adv, steps, lr, objective, box, free=free)  # §6.8: L2
        sparsest.offer(run.points, size(run.points - x, "l0"), run.found, batch.rows)
        x_adv = run.points.where(per_row(run.found, x), x_adv)
        usefulness = (gradient(model, x_adv, goal, "margin")[0] * (x_adv - x)).abs()  # §6.8
        free = _most_useful(usefulness, free).where(per_row(run.found, x), free)  # §6.8: freeze
        c, failures = c.where(run.found, 10 * c), (failures + 1).where(~run.found, 0)
        tries = torch.where(sparsest.found[batch.rows], 3, 9)  # at first, c may be far too small
        done = (failures >= tries) | (run.found & (count == 1))
        x_adv, x, goal, c, free, failures = batch.drop(done, x_adv, x, goal, c, free, failures)
    return sparsest.points


def _most_useful(usefulness: Tensor, free: Tensor) -> Tensor:
    """The `free` pixels, less the least useful one and any more that together do under 3%."""
    values, count = usefulness.where(free, -1).flatten(1), free.flatten(1).sum(1)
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
    steps: Whole = 100,
    rounds: AtLeastOne = 30,
    objective: Objective = "f6",
    box: Box = "projected",
    restarts: AtLeastOne = 1,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """The Carlini-Wagner Linf attack. Lecture §6.8; Carlini and Wagner 2017.

    Penalise only what exceeds tau, and shrink tau after each success. By default `c` is so small
    that no single pixel gains by exceeding tau: c * |g_j| < 1.
    """
    goal, x_adv = Goal.of(model, y, target, kappa), x if start is None else start
    steepest = size(gradient(model, x_adv, goal, "margin")[0], "linf")
    c = (0.5 / steepest).nan_to_num(posinf=1) if c is None else c * torch.ones_like(steepest)
    tau, cut = torch.ones_like(c), torch.full_like(c, 0.3)
    smallest, batch = Best(x), Unfinished(x)
    for _ in batch.steps(rounds):
        lr = cut * tau / (1 if box == "tanh" else 4)  # finer steps as tau closes in
        run = solve(model, x, goal, c, x_adv, steps, lr, objective, box, stop="fooled", tau=tau)
        smallest.offer(run.points, run.scores, rows=batch.rows)
        cut = cut.where(run.scores < tau * (1 + cut / 2), cut / 1.5)  # a failure: shrink less
        tau = (1 - cut) * smallest.scores[batch.rows].clamp_max(1)  # §6.8
        x_adv = x + (smallest.points[batch.rows] - x).clamp(-per_row(tau, x), per_row(tau, x))
        x_adv, x, goal, c, tau, cut = batch.drop(cut < 0.005, x_adv, x, goal, c, tau, cut)
    return smallest.points


BY_NORM: dict[str, Callable[..., Tensor]] = {"l0": cw_l0, "l2": cw_l2, "linf": cw_linf}
