"""The strongest attack that we know for a fixed budget: a cascade in the spirit of AutoAttack."""

from __future__ import annotations

import math
from dataclasses import dataclass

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
from advlab.search.smoothing import smooth_relus

RIVALS = 9  # as in AutoAttack
PROBES = 16  # of noise, which measure every class's steepness to about a fifth
STEPS = 20  # of a run from a random start
MOMENTUM = 0.3  # damps the zigzag along a ReLU's kink, which hides the last thousandth
WIDTH = {"linf": 0.25, "l2": 0.6}  # of the smoothing; an L2 ball reaches further in each pixel
SCATTERS = 3  # restarts go on while so many of their scatters would use up the margin,
GAINS = 8  # and Square while so many of its gains would
FADING = 0.7  # of both, in a round


@dataclass(frozen=True)
class Round:
    reach: float  # an input takes part if its margin is under this share of what it has lost
    smoothing: float  # as a share of WIDTH
    queries: int  # of Square Attack


ROUNDS = (
    Round(reach=0.7, smoothing=1.0, queries=30),
    Round(reach=0.2, smoothing=0.0, queries=100),
    Round(reach=0.05, smoothing=0.5, queries=0),
    Round(reach=0.02, smoothing=1.0, queries=500),
    Round(reach=0.02, smoothing=0.0, queries=0),
    Round(reach=0.01, smoothing=0.5, queries=2500),
)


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

    Args:
        eps: The budget: a number that is 0 or more, or one for each input.
        norm: How `eps` is measured: "linf" (the default) or "l2".
        seed: The whole number that decides the random starts. The default is 0, and None draws
            from torch's global generator.
    """
    search = _Search(model, x, y, eps * x.new_ones(len(x)), norm, Random(seed, x))
    everyone = torch.ones_like(search.alive)
    margin = search.best.scores  # the search lowers it in place
    clean = margin.clone()

    search.descend(everyone, STEPS // 2, width=WIDTH[norm])
    for rival in search.likely_rivals():
        search.descend(everyone, 2, rival)
    before = margin.clone()
    search.descend(everyone, STEPS, restart=True, outside=True)
    scatter = before - margin  # how far apart the ends of restarts lie
    gain = torch.zeros_like(margin)  # what Square Attack has lately won

    for number, plan in enumerate(ROUNDS):
        if not search.alive.any():
            break
        before = margin.clone()
        first_end = search.restart(plan, scatter)
        scatter = (FADING * scatter).maximum(before - margin).fmax(first_end - before)

        before = margin.clone()
        hope = plan.reach / 2 * (clean - margin) + GAINS * gain
        if norm == "linf":
            hope = hope + scatter / 2
        has_not_moved = margin >= clean
        chosen = everyone if number == 0 else (margin < hope) | has_not_moved
        search.query(chosen, plan.queries, seed + number)
        gain = (FADING * gain).maximum(before - margin)

    search.descend(margin < ROUNDS[-1].reach * (clean - margin), 2 * STEPS, stride=0.1)
    return search.best.points


class _Search:
    """Each input's best point, and the lowest lead Z_y - Z_c that it has had over each class c.

    Each attack takes a mask, `chosen`, and runs on the survivors among those.
    """

    def __init__(
        self, model: Model, x: Tensor, y: Tensor, eps: Tensor, norm: str, random: Random
    ) -> None:
        self.model = model
        self.x = x
        self.eps = eps
        self.norm = norm
        self.random = random
        self.goal = Goal.of(model, y, None)
        self.best = Best(x)
        self.alive = eps > 0
        # Where a run from outside begins: under L2, each pixel must have room to move by 0.4.
        self.wide = 3 * eps if norm == "linf" else eps.clamp_min(0.4 * diameter(x, norm))

        rows = torch.arange(len(x), device=x.device)
        logits = self._logits(x)
        self.clean = self._leads(rows, logits)
        self.leads = torch.full_like(logits, math.inf)
        self._offer(rows, x, logits)

    def nearest_rivals(self, most: int) -> Tensor:
        """The classes with the lowest leads so far, shaped (at most `most`, N)."""
        return self.leads.topk(min(most, self.leads.shape[1] - 1), largest=False).indices.T

    def likely_rivals(self) -> Tensor:
        """The nearest classes and, among many, also those that are steep for their distance.

        That is MALT's ranking (Melamed et al. 2024), but from noise, which probes all at once.
        """
        nearest = self.nearest_rivals(RIVALS)
        rows = self.alive.nonzero()[:, 0]
        others = min(RIVALS, self.leads.shape[1] - 1 - len(nearest))
        if len(rows) == 0 or others == 0:
            return nearest
        variance = torch.zeros_like(self.leads)
        for _ in range(PROBES):
            logits = self._logits(self._corner(self.x[rows], self.eps[rows]))
            variance[rows] += (self._leads(rows, logits) - self.clean[rows]).square()
        steepness = (variance.sqrt() / self.clean).nan_to_num(-1).scatter(1, nearest.T, -1)
        steepness.scatter_(1, self.goal.y[:, None], -2)
        return torch.cat([nearest, steepness.topk(others).indices.T])

    def restart(self, plan: Round, scatter: Tensor) -> Tensor:
        """Runs towards the three nearest classes. Returns the margins at which the first ended."""
        width = plan.smoothing * WIDTH[self.norm]
        outside = self.norm == "l2" and width == 0
        within = self.leads < plan.reach * (self.clean - self.leads) + SCATTERS * scatter[:, None]
        ends = []
        for rival in self.nearest_rivals(3):
            chosen = within.gather(1, rival[:, None])[:, 0]
            end = self.descend(chosen, STEPS, rival, width=width, restart=True, outside=outside)
            ends.append(end)
        self.descend(within.any(1), STEPS // 2, width=width / 2, stride=0.5)
        return ends[0]

    def descend(
        self,
        chosen: Tensor,
        steps: int,
        rival: Tensor | None = None,
        *,
        width: float = 0,
        stride: float = 2,
        restart: bool = False,
        outside: bool = False,
    ) -> Tensor:
        """PGD with momentum and steps from `stride` * eps down to 0. Returns the last margins.

        It goes towards `rival` from x or from a corner, or else from the best point towards
        whichever class leads. A run from `outside` begins in a wide ball, which shrinks to eps.
        """
        survivors = (self.alive & chosen).nonzero()[:, 0]
        last = torch.full_like(self.best.scores, math.nan)
        for part in chunks(self.x[:1].expand(len(survivors), *self.x.shape[1:])):
            rows = survivors[part]
            x = self.x[rows]
            if restart:
                point = self._corner(x, self.eps[rows])
            else:
                point = self.best.points[rows] if rival is None else x
            velocity = (point - x) * (1e-20 if outside else 0)  # outwards, where there is no slope
            excess = 0.0  # of the ball: 1 when it is wide, and 0 when its radius is eps

            for i in range(steps):
                towards = None if rival is None else rival[rows]
                with smooth_relus(width * (1 - i / steps)):
                    _, g, logits = lead_and_slope(self.model, point, self.goal[rows], towards)
                if excess == 0:
                    self._offer(rows, point, logits)

                velocity = g.add(velocity, alpha=MOMENTUM)
                direction = velocity
                if self.norm == "l2":
                    if outside and i < steps / 4:  # moving every pixel shows where it is steep
                        direction = direction.sign()
                    direction = movable(point, direction) * direction
                radius = self.eps[rows]
                if outside:
                    excess = max(0, 1 - i / (0.6 * steps))
                    radius = radius * (self.wide[rows] / radius) ** excess
                alpha = radius * (stride * (1 + math.cos(math.pi * i / steps)) / 2)
                point = uphill(point, direction, alpha, self.norm).clamp_(0, 1)
                point = project_and_clip(point, x, radius, self.norm)

                alive = self.alive[rows]
                if not alive.all():
                    rows = rows[alive]
                    x = x[alive]
                    point = point[alive]
                    velocity = velocity[alive]
                if len(rows) == 0:
                    break
            if len(rows):
                last[rows] = self._offer(rows, point, self._logits(point))
        return last

    def query(self, chosen: Tensor, queries: int, seed: int) -> None:
        """Square Attack from the best point so far."""
        rows = (self.alive & chosen).nonzero()[:, 0]
        if queries == 0 or len(rows) == 0:
            return
        points = square(
            Oracle(self.model, budget=queries),
            self.x[rows],
            self.goal.y[rows],
            eps=self.eps[rows],
            norm=self.norm,
            start=self.best.points[rows],
            seed=seed,
        )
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
        leads = self._leads(rows, logits)
        margins = leads.amin(1)
        self.leads[rows] = self.leads[rows].minimum(leads)
        self.best.offer(points, margins, rows=rows)
        self.alive[rows] &= margins >= -self.goal.rounding.at(logits)
        return margins
