"""PGD without gradients: estimate each one from the scores of nearby points (§9.3).

NES, SPSA and ZOO differ only in the directions u that they probe. `start` is a first guess, such
as an example crafted on a surrogate. With `tile`, pixels first move in squares of that side.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from advlab.attacks.gradient import first_point, project_and_clip, uphill
from advlab.attacks.tiles import Tile, axes, tiled_noise
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import (
    Amounts,
    AtLeastOne,
    Loss,
    Scale,
    Seed,
    Share,
    Start,
    Target,
)
from advlab.core.oracle import Oracle, probe_groups
from advlab.core.rows import Unfinished
from advlab.core.seeds import Random


def estimate_gradient(
    oracle: Oracle, x: Tensor, rows: Tensor, goal: Goal, u: Tensor, sigma: float, loss: str
) -> Tensor:
    """§9.3: g = 1 / (n sigma) * sum over k of [loss(x + sigma u_k) - loss(x - sigma u_k)] u_k.

    x is (N, d), and u is (pairs, d), so that n = 2 * pairs. `rows` pay for the queries.
    """
    differences = []
    for some in probe_groups(u, x):  # a few pairs at a time, to save memory
        probes = (x + sigma * torch.cat([some, -some])[:, None]).clamp_(0, 1)  # §9.3: x +- sigma u
        example = torch.arange(len(x), device=x.device).repeat(len(probes))
        losses = goal[example].loss(oracle(probes.flatten(0, 1), rows[example]), loss)
        ahead, behind = losses.view(2, len(some), len(x))
        differences.append((ahead - behind).nan_to_num(0, 0, 0))
    return torch.cat(differences).T @ u / (2 * len(u) * sigma)


def pgd_on_estimates(
    oracle: Oracle, x: Tensor, goal: Goal, directions: Iterator[Tensor], eps: float | Tensor,
    alpha: float | Tensor, sigma: float, loss: str, start: Tensor | None, momentum: float = 0.0,
) -> Tensor:  # fmt: skip
    """§9.3: each round is one check, 2 * pairs probes and a PGD step, until fooled or spent."""
    oracle.require_scores()
    x, batch = x.flatten(1), Unfinished(x)
    x_adv, m = first_point(x, eps, "linf", start, at_random=False, seed=0), torch.zeros_like(x)
    x_adv, m, x, goal, eps, alpha = batch.drop(oracle.remaining == 0, x_adv, m, x, goal, eps, alpha)
    for _, u in zip(batch.steps(oracle.budget), directions, strict=False):
        fooled = goal.reached(oracle(x_adv, batch.rows))  # §9.3: the one check
        done = fooled | (oracle.remaining[batch.rows] <= 2 * len(u))
        x_adv, m, x, goal, eps, alpha = batch.drop(done, x_adv, m, x, goal, eps, alpha)
        if len(x_adv):
            g = estimate_gradient(oracle, x_adv, batch.rows, goal, u, sigma, loss)  # §9.3
            m = momentum * m + g  # the lecture has no momentum, so there m is g
            x_adv = uphill(x_adv, m, alpha, "linf")  # §9.3: a PGD step with sign(g)
            x_adv = project_and_clip(x_adv, x, eps, "linf")  # §5.1
    return batch.results(x_adv)


@attack
def nes(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: AtLeastOne = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    momentum: Share = 0.0,
    tile: Tile | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """Natural evolution strategies. Lecture §9.3; Ilyas, Engstrom, Athalye and Lin 2018.

    By default step_size = eps / 10. `momentum` averages the estimates, which allows longer steps.
    """
    u = tiled_noise(x, tile, Random(seed, x).normal, pairs)  # §9.3: Gaussian directions
    goal, alpha = Goal.of(oracle, y, target), eps / 10 if step_size is None else step_size
    return pgd_on_estimates(oracle, x, goal, u, eps, alpha, sigma, loss, start, momentum)


@attack
def spsa(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: AtLeastOne = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    momentum: Share = 0.0,
    tile: Tile | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """Simultaneous perturbation stochastic approximation. Lecture §9.3; Uesato et al. 2018.

    This is `nes` with other directions.
    """
    u = tiled_noise(x, tile, Random(seed, x).signs, pairs)  # §9.3: each entry is +1 or -1
    goal, alpha = Goal.of(oracle, y, target), eps / 10 if step_size is None else step_size
    return pgd_on_estimates(oracle, x, goal, u, eps, alpha, sigma, loss, start, momentum)


@attack
def zoo(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: AtLeastOne = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    tile: Tile | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """Zeroth-order optimisation, `pairs` pixels at a time. Lecture §9.3; Chen et al. 2017.

    The sign for one pixel is reliable, so by default it crosses the ball: step_size = 2 * eps.
    """
    u = axes(x, tile, pairs, Random(seed, x))  # §9.3: unit vectors e_i
    goal, alpha = Goal.of(oracle, y, target), 2 * eps if step_size is None else step_size
    return pgd_on_estimates(oracle, x, goal, u, eps, alpha, sigma, loss, start)
