"""The strongest attack that we know for a fixed budget: a cascade in the spirit of AutoAttack."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from advlab.attacks.projection import project_and_clip, uphill
from advlab.attacks.square import square
from advlab.core.adapter import Model
from advlab.core.contract import attack, splits_its_own_passes
from advlab.core.goal import Goal
from advlab.core.options import Amounts, LinfOrL2, Seed
from advlab.core.oracle import Oracle
from advlab.core.rows import Best, chunks
from advlab.core.seeds import Random
from advlab.search.leads import diameter, lead_and_slope, movable
from advlab.search.smoothing import SmoothRelus

RIVALS = 9  # as in AutoAttack
PROBES = 16  # of noise, which measure every class's steepness to about a fifth
STEPS = 20  # of a run from a random start
MOMENTUM = 0.3  # damps the zigzag along a ReLU's kink, which hides the last thousandth
WIDTH = {"linf": 0.25, "l2": 0.6}  # of the smoothing; an L2 ball reaches further in each pixel
ROUNDS = (  # reach, share of the width, queries
    (0.7, 1.0, 30),
    (0.2, 0.0, 100),
    (0.05, 0.5, 0),
    (0.02, 1.0, 500),
    (0.02, 0.0, 0),
    (0.01, 0.5, 2500),
)
SCATTERS, GAINS = 3, 8  # restarts and Square go on while so many of these would use up the margin
FADING = 0.7  # of both, in a round


@attack
@splits_its_own_passes
def strongest(
    model: Model, x: Tensor, y: Tensor, *, eps: Amounts, norm: LinfOrL2 = "linf", seed: Seed = 0
) -> Tensor:
    """A cascade of attacks, each run only on the survivors. Lecture 8.2; Croce and Hein 2020.

    1. PGD on the margin, with a gradient that also sees the ReLUs that are nearly on.
    2. Two steps towards each likely wrong class, which ranks them.
    3. A run that comes from outside the ball, in case the model is flat inside.
    4. Rounds of restarts towards the best classes, small steps from the best point so far, and
       Square Attack, which needs no gradient.

    AutoAttack spends most of its time on inputs that never come close to flipping. Here an input
    takes part in a round if its margin is within `reach` times what it has lost so far, or if
    restarts still scatter or queries still gain enough to use it up.
    """
    search = _Search(model, x, y, eps * x.new_ones(len(x)), norm, Random(seed, x))
    everyone, margin = torch.ones_like(search.alive), search.best.scores
    clean = margin.clone()
    search.descend(everyone, STEPS // 2, width=WIDTH[norm])
    for rival in search.likely_rivals():
        search.descend(everyone, 2, rival)
    before = margin.clone()
    search.descend(everyone, STEPS, restart=True, outside=True)
    scatter, gain = before - margin, torch.zeros_like(margin)
    for number, (reach, share, queries) in enumerate(ROUNDS):
        width, before = share * WIDTH[norm], margin.clone()
        within = search.leads < reach * (search.clean - search.leads) + SCATTERS * scatter[:, None]
        ends = [
            search.descend(
                within.gather(1, rival[:, None])[:, 0], STEPS, rival, width,
                restart=True, outside=norm == "l2" and not width,
            )
            for rival in search.nearest_rivals(3)
        ]  # fmt: skip
        search.descend(within.any(1), STEPS // 2, width=width / 2, stride=0.5)
        scatter = (FADING * scatter).maximum(before - margin).fmax(ends[0] - before)

        before = margin.clone()
        hope = reach / 2 * (clean - margin) + GAINS * gain + (norm == "linf") * scatter / 2
        search.query((margin < hope) | (margin >= clean) | (number == 0), queries, seed + number)
        gain = (FADING * gain).maximum(before - margin)
    search.descend(margin < reach * (clean - margin), 2 * STEPS, stride=0.1)
    return search.best.points


class _Search:
    """Each input's best point, and the lowest lead Z_y - Z_c that it has had over each class c.

    Each attack takes a mask, `chosen`, and runs on the survivors among those.
    """

    def __init__(
        self, model: Model, x: Tensor, y: Tensor, eps: Tensor, norm: str, random: Random
    ) -> None:
        self.model, self.x, self.eps, self.norm, self.random = model, x, eps, norm, random
        self.goal, self.best, self.alive = Goal.of(model, y, None), Best(x), eps > 0
        # Where a run from outside begins: under L2, each pixel must have room to move by 0.4.
        self.wide = 3 * eps if norm == "linf" else eps.clamp_min(0.4 * diameter(x, norm))
        rows, logits = torch.arange(len(x), device=x.device), self._logits(x)
        self.clean, self.leads = self._leads(rows, logits), torch.full_like(logits, math.inf)
        self._offer(rows, x, logits)

    def nearest_rivals(self, most: int) -> Tensor:
        """The classes with the lowest leads so far, shaped (at most `most`, N)."""
        return self.leads.topk(min(most, self.leads.shape[1] - 1), largest=False).indices.T

    def likely_rivals(self) -> Tensor:
        """The nearest classes and, among many, also those that are steep for their distance.

        That is MALT's ranking (Melamed et al. 2024), but from noise, which probes all at once.
        """
        nearest, rows = self.nearest_rivals(RIVALS), self.alive.nonzero()[:, 0]
        if not (len(rows) and (others := min(RIVALS, self.leads.shape[1] - 1 - len(nearest)))):
            return nearest
        variance = torch.zeros_like(self.leads)
        for _ in range(PROBES):
            logits = self._logits(self._corner(self.x[rows], self.eps[rows]))
            variance[rows] += (self._leads(rows, logits) - self.clean[rows]).square()
        steepness = (variance.sqrt() / self.clean).nan_to_num(-1).scatter(1, nearest.T, -1)
        steepness.scatter_(1, self.goal.y[:, None], -2)
        return torch.cat([nearest, steepness.topk(others).indices.T])

    def descend(
        self, chosen: Tensor, steps: int, rival: Tensor | None = None, width: float = 0,
        *, stride: float = 2, restart: bool = False, outside: bool = False,
    ) -> Tensor:  # fmt: skip
        """PGD with momentum and steps from `stride` * eps down to 0. Returns the last margins.

        It goes towards `rival` from x or from a corner, or else from the best point towards
        whichever class leads. A run from `outside` begins in a wide ball, which shrinks to eps.
        """
        survivors = (self.alive & chosen).nonzero()[:, 0]
        last = torch.full_like(self.best.scores, math.nan)
        for part in chunks(self.x[:1].expand(len(survivors), *self.x.shape[1:])):
            rows = survivors[part]
            x, eps, excess = self.x[rows], self.eps[rows], 0.0
            point = self.best.points[rows] if rival is None else x
            point = self._corner(x, eps) if restart else point
            velocity = (point - x) * (1e-20 if outside else 0)  # outwards, where there is no slope
            for i in range(steps):
                towards = None if rival is None else rival[rows]
                with SmoothRelus(width * (1 - i / steps)):
                    _, g, logits = lead_and_slope(self.model, point, self.goal[rows], towards)
                if excess == 0:
                    self._offer(rows, point, logits)
                g = velocity = g.add(velocity, alpha=MOMENTUM)
                if self.norm == "l2":  # only moving every pixel shows where a flat model is steep
                    g = movable(point, g) * (g.sign() if outside and i < steps / 4 else g)
                excess = max(0, 1 - i / (0.6 * steps)) if outside else 0
                radius = eps * (self.wide[rows] / eps) ** excess if excess else eps
                alpha = radius * (stride * (1 + math.cos(math.pi * i / steps)) / 2)
                point = uphill(point, g, alpha, self.norm).clamp_(0, 1)
                point = project_and_clip(point, x, radius, self.norm)
                alive = self.alive[rows]
                if not alive.all():
                    point, velocity, x, eps, rows = (
                        value[alive] for value in (point, velocity, x, eps, rows)
                    )
                if len(rows) == 0:
                    break
            if len(rows):
                last[rows] = self._offer(rows, point, self._logits(point))
        return last

    def query(self, chosen: Tensor, queries: int, seed: int) -> None:
        """Square Attack from the best point so far."""
        if queries and len(rows := (self.alive & chosen).nonzero()[:, 0]):
            points = square(
                Oracle(self.model, budget=queries), self.x[rows], self.goal.y[rows],
                eps=self.eps[rows], norm=self.norm, start=self.best.points[rows], seed=seed,
            )  # fmt: skip
            self._offer(rows, points, self._logits(points))

    def _corner(self, x: Tensor, eps: Tensor) -> Tensor:
        return uphill(x, self.random.signs(*x.shape), eps, self.norm).clamp(0, 1)

    @torch.no_grad()
    def _logits(self, points: Tensor) -> Tensor:
        return torch.cat([self.model(points[part]) for part in chunks(points)])

    def _leads(self, rows: Tensor, logits: Tensor) -> Tensor:
        y = self.goal.y[rows, None]
        return (logits.gather(1, y) - logits).scatter_(1, y, math.nan).nan_to_num_(math.inf)

    def _offer(self, rows: Tensor, points: Tensor, logits: Tensor) -> Tensor:
        """Keep what these points show, and return their margins."""
        margins = (leads := self._leads(rows, logits)).amin(1)
        self.leads[rows] = self.leads[rows].minimum(leads)
        self.best.offer(points, margins, rows=rows)
        self.alive[rows] &= margins >= -self.goal.rounding.at(logits)
        return margins
