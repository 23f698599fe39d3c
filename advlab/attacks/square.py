"""Random search with squares: no gradient is used or estimated, so masking one does not help."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from advlab.attacks.gradient import project_and_clip
from advlab.attacks.tiles import grid
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, LinfOrL2, Seed, Start, Target
from advlab.core.oracle import Oracle, selected
from advlab.core.rows import Best
from advlab.core.seeds import Random

L2_CONTRAST = 3  # of a square, in units of the root mean square of the perturbation
AT_ONCE = 12  # squares: more save calls, and fewer waste less when the first would have done


@attack
def square(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    norm: LinfOrL2 = "linf",
    target: Target | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """A variant of Square Attack (Andriushchenko, Croce, Flammarion and Hein 2020), tuned to need
    fewer queries. docs/methods.md lists what differs from the paper.

        x' = x + eps * vertical stripes;   then, with ever smaller squares:
        x' <- project(x' + one square in one colour channel),   if that lowers the margin

    Several disjoint squares are tried at once, and one more query tries the helpful ones together.
    Under "linf" a square sends its pixels to whichever of +eps and -eps most of them lack; under
    "l2" it takes a share of the budget from all other pixels. A row of features counts as an image
    one pixel high. An example stops at its first success. `start` replaces the stripes.
    """
    oracle.require_scores()
    height, width = x.shape[-2:] if x.ndim > 2 else (1, x.shape[1])
    x, random, goal = x.flatten(1), Random(seed, x), Goal.of(oracle, y, target)
    eps, channels = (eps * x.new_ones(len(x)))[:, None], x.shape[1] // (height * width)
    contrast = eps * (2 if norm == "linf" else L2_CONTRAST / math.sqrt(x.shape[1]))
    low, high = (x - eps).clamp_min(0), (x + eps).clamp_max(1)
    best = Best(x if start is None else project_and_clip(start.flatten(1), x, eps, norm))

    def offer(points: Tensor, rows: Tensor) -> Tensor:
        """Try k points (k, rows, d) for each row that still searches, and return their gains."""
        if norm == "linf":
            points = points.clamp(low[rows], high[rows])
        else:
            points = torch.vmap(project_and_clip, (0, None, None, None))(
                points.clamp(0, 1), x[rows], eps[rows], "l2"
            )
        margins = points.new_full(points.shape[:2], math.inf)
        paid = oracle.affordable(rows, len(points)) & searching()[rows]
        queries, owners = selected(points, rows, paid)
        if len(owners):
            margins.masked_scatter_(paid, goal[owners].margin(oracle(queries, owners)))
        gains, (lowest, which) = best.scores[rows] - margins, margins.min(0)
        best.offer(points[which, torch.arange(len(rows))], lowest, rows=rows)  # a tie moves on too
        return gains.nan_to_num(0, 0, 0)

    def searching() -> Tensor:
        return (best.scores >= -goal.rounding.floor) & (oracle.remaining > 0)

    rows, centre = torch.arange(len(x), device=x.device), (low + high) / 2
    offer(best.points[None], rows)
    if start is None:
        stripes = contrast * random.signs(channels, width).repeat(1, height).flatten()
        offer(torch.stack([x + stripes, x - stripes]), rows)
    elif norm == "linf":  # a square reverses its pixels, so each must begin at one end of its range
        best.scores.masked_fill_(searching(), math.inf)
        offer((x + contrast * (best.points - centre).sign())[None], rows)
    for lap, squares in _squares(channels, height, width, random):  # squares: (k, d)
        if len(rows := searching().nonzero()[:, 0]) == 0:
            break
        point = best.points[rows]
        if norm == "linf":
            mostly_high = squares @ (point - centre[rows]).T > 0
            changes = torch.where(mostly_high, -contrast[rows].T, contrast[rows].T)  # (k, rows)
        else:  # later laps make finer changes
            changes = random.signs(len(squares), 1) * contrast[rows].T * max(0.7**lap, 0.2)
        gains = offer(point.addcmul(changes[..., None], squares[:, None]), rows)
        votes = gains > 0 if norm == "linf" else gains / gains.abs().amax(0).clamp_min(1e-12)
        offer((point + (votes * changes).T @ squares)[None], rows)
    return best.points


def _squares(
    channels: int, height: int, width: int, random: Random
) -> Iterator[tuple[int, Tensor]]:
    """(Lap, masks of disjoint squares). Once squares have covered the image their area halves.

    A lap goes from half of the image down to single pixels.
    """
    for lap in count():
        side = max(1, max(height, width) // 2)
        while side:
            plane = grid(height, width, side, offset=random.integers(side, 2))
            tiles = torch.cat([channels * plane + channel for channel in range(channels)])
            for group in random.permutation(int(tiles[-1]) + 1).split(AT_ONCE):
                yield lap, (tiles == group[:, None]).to(random.dtype)
            side = min(side - 1, round(side / math.sqrt(2)))
