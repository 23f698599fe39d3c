"""The public NES, SPSA and ZOO (§9.3). The algorithm is in algorithms/nes.py.

The three differ only in the directions u that they probe.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from advlab.algorithms.nes import nes as plain_nes
from advlab.attacks.tiles import axes, tiled_noise
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, Count, Loss, Scale, Seed, Share, Start, Target
from advlab.core.oracle import Oracle
from advlab.core.rows import per_row
from advlab.core.seeds import Random

HUGE = 1e30  # stands for an infinite loss, whose differences would be NaN


class _Queries:
    """The parts that the plain NES needs in order to keep to each input's budget.

    A query has to be charged to its input. So the algorithm gets each input's row number in place
    of its label, and `loss` and `finished` get the points themselves and ask the oracle.
    """

    def __init__(self, oracle: Oracle, goal: Goal, loss: str, directions: Iterator[Tensor]) -> None:
        oracle.require_scores()
        self.oracle = oracle
        self.goal = goal
        self.kind = loss
        self.supply = directions
        self.upcoming = next(directions)

    def directions(self, _pairs: int, _x: Tensor) -> Tensor:
        u = self.upcoming
        self.upcoming = next(self.supply)
        return u

    def loss(self, points: Tensor, rows: Tensor) -> Tensor:
        losses = self.goal[rows].loss(self.oracle(points, rows), self.kind)
        return losses.nan_to_num(0, HUGE, -HUGE)

    def finished(self, points: Tensor, rows: Tensor) -> Tensor:
        """Whether each is fooled, or cannot pay for the next probes and the check after them."""
        fooled = torch.zeros_like(rows, dtype=torch.bool)
        asked = self.oracle.remaining[rows] > 0
        if asked.any():
            fooled[asked] = self.goal[rows[asked]].reached(self.oracle(points[asked], rows[asked]))
        return fooled | (self.oracle.remaining[rows] <= 2 * len(self.upcoming))

    def run(
        self,
        x: Tensor,
        *,
        eps: float | Tensor,
        alpha: float | Tensor,
        sigma: float,
        start: Tensor | None,
        momentum: float = 0.0,
    ) -> Tensor:
        x = x.flatten(1)
        velocity = torch.zeros_like(x)

        def step(g: Tensor) -> Tensor:
            return velocity.mul_(momentum).add_(g).sign()

        return plain_nes(
            lambda points: points,
            x,
            self.goal.rows,
            eps=per_row(eps, x),
            rounds=self.oracle.budget,  # `finished` ends the run sooner
            sigma=sigma,
            alpha=per_row(alpha, x),
            start=None if start is None else start.flatten(1),
            loss=self.loss,
            finished=self.finished,
            directions=self.directions,
            step=step,
        )


@attack
def nes(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: Count = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    momentum: Share = 0.0,
    tile: Count | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """PGD on gradients that are estimated from scores. Lecture §9.3; Ilyas et al. 2018.

    `oracle` is an `advlab.Oracle`. An input stops once it is fooled or its queries are spent.

    Args:
        eps: The most that a pixel may change: a number of 0 or more, or one for each input.
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: "margin" (the default), or "ce", which is flat where the model is sure.
        pairs: The Gaussian directions of a round, 1 or more. Each costs two queries, and the
            round's check one more. The default is 25.
        sigma: How far a probe goes, above 0. The default is 0.01. Raise it if the scores are
            rounded.
        step_size: The length of a step: a number of 0 or more, or one for each input. The default
            is eps / 10.
        momentum: The share of the earlier estimates that a step keeps, from 0 (the default) to 1.
            With 0.97 and step_size=eps / 2 the attack needs far fewer queries.
        tile: Pixels first move together in squares of this side, which saves queries on large
            images. By default each pixel moves alone.
        start: A first guess, such as an attack on a surrogate. The default is x.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    directions = tiled_noise(x, tile, Random(seed, x).normal, pairs)
    queries = _Queries(oracle, Goal.of(oracle, y, target), loss, directions)
    alpha = eps / 10 if step_size is None else step_size
    return queries.run(x, eps=eps, alpha=alpha, sigma=sigma, start=start, momentum=momentum)


@attack
def spsa(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: Count = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    momentum: Share = 0.0,
    tile: Count | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """`nes` with directions whose entries are +1 or -1. Lecture §9.3; Uesato et al. 2018.

    Args:
        eps: The most that a pixel may change: a number of 0 or more, or one for each input.
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: "margin" (the default) or "ce".
        pairs: The directions of a round, 1 or more, at two queries each. The default is 25.
        sigma: How far a probe goes, above 0. The default is 0.01.
        step_size: The length of a step, 0 or more. The default is eps / 10.
        momentum: The share of the earlier estimates that a step keeps, from 0 (the default) to 1.
        tile: The side of the squares in which pixels first move. By default each moves alone.
        start: A first guess, such as an attack on a surrogate. The default is x.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    directions = tiled_noise(x, tile, Random(seed, x).signs, pairs)
    queries = _Queries(oracle, Goal.of(oracle, y, target), loss, directions)
    alpha = eps / 10 if step_size is None else step_size
    return queries.run(x, eps=eps, alpha=alpha, sigma=sigma, start=start, momentum=momentum)


@attack
def zoo(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    target: Target | None = None,
    loss: Loss = "margin",
    pairs: Count = 25,
    sigma: Scale = 0.01,
    step_size: Amounts | None = None,
    tile: Count | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """`nes` with directions that each move one pixel. Lecture §9.3; Chen et al. 2017.

    Args:
        eps: The most that a pixel may change: a number of 0 or more, or one for each input.
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: "margin" (the default) or "ce".
        pairs: The pixels that a round probes, 1 or more, at two queries each. The default is 25.
        sigma: How far a probe goes, above 0. The default is 0.01.
        step_size: The length of a step, 0 or more. The sign for one pixel is reliable, so the
            default, 2 * eps, crosses the whole ball.
        tile: The side of the squares in which pixels first move. By default each moves alone.
        start: A first guess, such as an attack on a surrogate. The default is x.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    directions = axes(x, tile, pairs, Random(seed, x))
    queries = _Queries(oracle, Goal.of(oracle, y, target), loss, directions)
    alpha = 2 * eps if step_size is None else step_size
    return queries.run(x, eps=eps, alpha=alpha, sigma=sigma, start=start)
