"""Random search with squares: no gradient is used or estimated, so masking one does not help."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count, cycle

import torch
from torch import Tensor

from advlab.attacks.projection import project_and_clip
from advlab.attacks.tiles import grid
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, LinfOrL2, Seed, Start, Target
from advlab.core.oracle import Oracle, selected
from advlab.core.rows import Best
from advlab.core.seeds import Random

L2_CONTRAST = 3  # of a square, in units of the root mean square of the perturbation
AT_ONCE = 12  # squares: more save calls, and fewer waste less when the first would have done
PHOTO_SIDE = 64  # in pixels; a model of larger images is most sensitive to their texture
TEXTURES_AT_ONCE = 4  # on a photo the model's time counts, and a call's does not
TEXTURES_A_SIZE = 48  # queries, after which the squares' area halves
SMALLEST_TEXTURE = 1 / 24  # of the image's side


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
    """A variant of Square Attack (Andriushchenko, Croce, Flammarion and Hein 2020).

        x' = x + eps * vertical stripes;   then, with ever smaller squares:
        x' <- project(x' + one square),   if that lowers the margin

    Several disjoint squares are tried at once, and one more query tries the helpful ones together.
    On a photo under "linf", the first squares are filled with new stripes. A row of features counts
    as an image one pixel high. An example stops at its first success. docs/methods.md lists what
    differs from the paper.

    Args:
        eps: The budget: a number that is 0 or more, or one for each input.
        norm: How `eps` is measured: "linf" (the default) or "l2".
        target: The class to reach, or one for each input. By default any wrong class does.
        start: The points to begin from, with the shape of `x`. By default it begins from stripes.
        seed: The whole number that decides the stripes and squares. The default is 0, and None
            draws from torch's global generator.
    """
    oracle.require_scores()
    height, width = x.shape[-2:] if x.ndim > 2 else (1, x.shape[1])
    shape = x[0].numel() // (height * width), height, width
    x = x.flatten(1)
    random = Random(seed, x)
    search = _Search(oracle, x, Goal.of(oracle, y, target), eps * x.new_ones(len(x)), norm)

    if start is not None:
        search.begin_at(start.flatten(1))
    elif norm == "linf" and min(height, width) >= PHOTO_SIDE:
        grey_stripes = random.signs(width).expand(shape)
        search.begin_with(grey_stripes.flatten())
        for masks, texture in _textures(*shape, random):
            if not search.searching().any():
                break
            search.fill(masks, texture)
    else:
        stripes = random.signs(shape[0], 1, width).expand(shape)
        search.begin_with(stripes.flatten())

    for lap, masks in _squares(*shape, random):
        if not search.searching().any():
            break
        if norm == "linf":
            search.reverse(masks)
        else:  # later laps make finer changes
            search.shift(masks, random.signs(len(masks), 1) * max(0.7**lap, 0.2))
    return search.best.points


class _Search:
    """Each example's best point so far. `masks` (k, d) are k squares that do not overlap."""

    def __init__(self, oracle: Oracle, x: Tensor, goal: Goal, eps: Tensor, norm: str) -> None:
        self.oracle = oracle
        self.x = x
        self.goal = goal
        self.eps = eps[:, None]
        self.norm = norm
        self.low = (x - self.eps).clamp_min(0)
        self.high = (x + self.eps).clamp_max(1)
        self.centre = (self.low + self.high) / 2
        self.contrast = self.eps * (2 if norm == "linf" else L2_CONTRAST / math.sqrt(x.shape[1]))
        self.best = Best(x)
        self.everyone = torch.arange(len(x), device=x.device)

    def searching(self) -> Tensor:
        return (self.best.scores >= -self.goal.rounding.floor) & (self.oracle.remaining > 0)

    def begin_with(self, stripes: Tensor) -> None:
        self._offer(self.x[None], self.everyone)
        change = self.contrast * stripes
        self._offer(torch.stack([self.x + change, self.x - change]), self.everyone)

    def begin_at(self, start: Tensor) -> None:
        self.best = Best(project_and_clip(start, self.x, self.eps, self.norm))
        self._offer(self.best.points[None], self.everyone)
        if self.norm == "linf":  # a square reverses its pixels, so each must begin at one end
            self.best.scores.masked_fill_(self.searching(), math.inf)
            corner = self.x + self.contrast * (self.best.points - self.centre).sign()
            self._offer(corner[None], self.everyone)

    def fill(self, masks: Tensor, texture: Tensor) -> None:
        """Set each square's pixels to x + eps * texture."""
        rows = self.searching().nonzero()[:, 0]
        self._try(masks * texture, self.contrast[rows].T.expand(len(masks), -1), rows)

    def reverse(self, masks: Tensor) -> None:
        """Send each square's pixels to whichever of +eps and -eps most of them lack."""
        rows = self.searching().nonzero()[:, 0]
        mostly_high = masks @ (self.best.points[rows] - self.centre[rows]).T > 0
        contrast = self.contrast[rows].T
        self._try(masks, torch.where(mostly_high, -contrast, contrast), rows)

    def shift(self, masks: Tensor, shares: Tensor) -> None:
        """Give each square a share of the L2 budget, which all other pixels pay for."""
        rows = self.searching().nonzero()[:, 0]
        self._try(masks, shares * self.contrast[rows].T, rows)

    def _try(self, patterns: Tensor, amounts: Tensor, rows: Tensor) -> None:
        """Add `amounts` (k, rows) of each of the `patterns` (k, d), and then the helpful ones."""
        point = self.best.points[rows]
        gains = self._offer(point.addcmul(amounts[..., None], patterns[:, None]), rows)
        if self.norm == "linf":
            votes = gains > 0
            # A single helpful square has been tried already.
            is_new = votes.sum(0) > 1
        else:
            votes = gains / gains.abs().amax(0).clamp_min(1e-12)
            is_new = votes.any(0)
        together = point + (votes * amounts).T @ patterns
        self._offer(together[None, is_new], rows[is_new])

    def _offer(self, points: Tensor, rows: Tensor) -> Tensor:
        """Try k points (k, rows, d) for each row that still searches, and return their gains."""
        if self.norm == "linf":
            points = points.clamp(self.low[rows], self.high[rows])
        else:
            project = torch.vmap(project_and_clip, (0, None, None, None))
            points = project(points.clamp(0, 1), self.x[rows], self.eps[rows], "l2")
        margins = points.new_full(points.shape[:2], math.inf)
        paid = self.oracle.affordable(rows, len(points)) & self.searching()[rows]
        queries, owners = selected(points, rows, paid)
        if len(owners):
            margins.masked_scatter_(paid, self.goal[owners].margin(self.oracle(queries, owners)))

        gains = self.best.scores[rows] - margins
        lowest, which = margins.min(0)
        winners = points[which, torch.arange(len(rows))]
        self.best.offer(winners, lowest, rows=rows)  # a tie moves on too
        return gains.nan_to_num(0, 0, 0)


def _textures(
    channels: int, height: int, width: int, random: Random
) -> Iterator[tuple[Tensor, Tensor]]:
    """Masks of disjoint squares in all channels, and the signs to fill them with."""
    shape = channels, height, width
    fillings = cycle([(1, 1, width), (1, height, 1), (channels, 1, 1)])  # grey stripes or a colour
    side = max(height, width) / 2
    while side >= SMALLEST_TEXTURE * max(height, width):
        for _ in range(TEXTURES_A_SIZE // TEXTURES_AT_ONCE):
            plane = grid(height, width, int(side), offset=random.integers(int(side), 2))
            # The tiles of random pixels, so that a sliver at the border is seldom chosen
            group = plane[random.integers(len(plane), TEXTURES_AT_ONCE)].unique()
            masks = (plane.repeat(channels) == group[:, None]).to(random.dtype)
            yield masks, random.signs(*next(fillings)).expand(shape).flatten()
        side /= math.sqrt(2)


def _squares(
    channels: int, height: int, width: int, random: Random
) -> Iterator[tuple[int, Tensor]]:
    """The lap, and masks of disjoint squares in one channel each.

    Once squares have covered the image their area halves. A lap goes from half of the image down
    to single pixels.
    """
    for lap in count():
        side = max(1, max(height, width) // 2)
        while side:
            plane = grid(height, width, side, offset=random.integers(side, 2))
            tiles = torch.cat([channels * plane + channel for channel in range(channels)])
            for group in random.permutation(int(tiles[-1]) + 1).split(AT_ONCE):
                yield lap, (tiles == group[:, None]).to(random.dtype)
            side = min(side - 1, round(side / math.sqrt(2)))
