"""What the label-only attacks share: find the wrong side of the boundary, and stay on it."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from advlab.algorithms.pgd import step_l2
from advlab.attacks.projection import project_and_clip
from advlab.attacks.tiles import tiled_noise
from advlab.core.goal import Goal
from advlab.core.oracle import Oracle, selected
from advlab.core.rows import size
from advlab.core.seeds import Random

LAST_HALVINGS = 12
GUESSES = 16  # directions tried at once


class Walk:
    """The examples `rows` that are not yet fooled at `x`, and are at `closest`.

    A query that an example cannot pay for counts as "not fooled", so that example stands still.
    """

    def __init__(
        self,
        oracle: Oracle,
        x: Tensor,
        goal: Goal,
        *,
        norm: str,
        start: Tensor | None,
        tile: int | None,
        random: Random,
    ) -> None:
        directions = tiled_noise(x, tile, random.normal, GUESSES, per_tile=10)
        x = x.flatten(1)
        self.oracle = oracle
        self.goal = goal
        self.norm = norm
        self.reserve = 0  # queries that each example has to keep
        self.clean = x
        self.rows = goal.rows

        wanted = ~self.fooled(x)
        point = x
        lost = wanted  # the examples that have no adversarial point yet
        guesses = _noise(x, random) if start is None else start.flatten(1)[None]
        while (lost & (oracle.remaining > 0)).any():
            point, hits = self.first_fooled(guesses, point, only=lost)
            lost = lost & (hits == 0)
            guesses = _noise(x, random)

        self.rows = self.rows[wanted & ~lost]
        self.x = x[self.rows]
        self.closest = point[self.rows]
        self.reserve = LAST_HALVINGS + 1  # for `finish`
        self.bisect(self.closest, halvings=6)
        if start is None:
            queries = min(oracle.budget // 15, 1000)
            self._try_directions(islice(directions, queries // GUESSES))

    def _try_directions(self, directions: Iterator[Tensor]) -> None:
        """Try random directions at a little less than the distance so far.

        A walk seldom leaves the class it starts in, and this favours the nearest one.
        """
        shares = torch.linspace(0.8, 0.99, GUESSES).to(self.x).view(-1, 1, 1)
        for u in directions:
            u = step_l2(u) if self.norm == "l2" else u.sign()
            guesses = self.x + shares * self.distance(self.closest) * u[:, None]
            self.closest, _ = self.first_fooled(guesses.clamp_(0, 1), self.closest)

    def queries_left(self) -> int:
        """The most that any example may still spend."""
        return max(self.oracle.remaining[self.rows].tolist(), default=0) - self.reserve

    def fooled(self, points: Tensor, only: Tensor | None = None) -> Tensor:
        """Whether each of `points`, (N, d) or (k, N, d), is adversarial. `only` selects rows."""
        asked = self.oracle.affordable(self.rows, math.prod(points.shape[:-2]), self.reserve)
        if only is not None:
            asked = asked & only
        asked = asked.view(points.shape[:-1])
        queries, owners = selected(points, self.rows, asked)
        answers = torch.zeros_like(asked)
        if len(owners):
            answers[asked] = self.goal[owners].met_by(self.oracle.labels(queries, owners))
        return answers

    def first_fooled(
        self, points: Tensor, otherwise: Tensor, only: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Each row's first adversarial one of `points` (k, N, d), and how many there are."""
        fooled = self.fooled(points, only).int()
        first = points[fooled.argmax(0), torch.arange(len(otherwise), device=points.device)]
        hits = fooled.sum(0)
        return first.where(hits[:, None] > 0, otherwise), hits

    def distance(self, point: Tensor) -> Tensor:
        return size(point - self.x, self.norm)[:, None]

    def bisect(self, far: Tensor, halvings: int, inset: Tensor | None = None) -> Tensor:
        """Shrink a ball around x for as long as `far`, projected onto it, stays adversarial.

        The points tried keep `inset` away from 0 and 1.
        """
        point = far
        radius = self.distance(far)
        cut = radius / 2
        for _ in range(halvings):
            middle = project_and_clip(far, self.x, radius - cut, self.norm)
            if inset is not None:
                middle = middle.clamp(inset, 1 - inset)
            fooled = self.fooled(middle)[:, None]
            point = middle.where(fooled, point)
            radius = radius - cut * fooled
            cut = cut / 2
        closer = self.distance(point) < self.distance(self.closest)
        self.closest = point.where(closer, self.closest)
        return point

    def finish(self, point: Tensor) -> Tensor:
        """The closest point found, moved out of reach of rounding. Other rows stay clean."""
        self.reserve = 1
        self.bisect(point, LAST_HALVINGS)
        self.reserve = 0
        delta = self.closest - self.x
        further = max(1e-3, 8 * self.oracle.precision)
        safe = (self.closest + further * delta + 2e-5 * step_l2(delta)).clamp(0, 1)
        x_adv = safe.where(self.fooled(safe)[:, None], self.closest)
        return self.clean.index_copy(0, self.rows, x_adv)


def _noise(x: Tensor, random: Random, k: int = 8) -> Tensor:
    """k noise images, from nearly black to nearly white: plain noise is often all one class."""
    powers = random.uniform(k, 1, 1, low=-4, high=4).exp()
    return (random.uniform(k, 1, x.shape[1]) ** powers).expand(k, *x.shape)
