"""Move adversarial images onto the 256 levels that a PNG file can hold, and keep them working."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from advlab.core.adapter import Adapter, Model
from advlab.core.contract import attack
from advlab.core.goal import Goal, flat_gradients_expected
from advlab.core.options import Amounts, Start, Target, one_of
from advlab.core.rows import size
from advlab.search.leads import lead_and_slope

AnyNorm = Annotated[str, one_of("linf", "l2", "l1", "l0")]

WHITE = 255  # this file counts in levels, from 0 to WHITE
NOISE = 2e-5  # in levels: 255 * (k / 255) may miss k by this much
SLACK = 1e-6  # and a budget may be too small by this share
STEPS = 30
STEPS_A_REACH = 5  # a pixel first stays within one level of x_adv, then within 2, 4, ...
OVERSHOOT = 1.2  # each step that falls short makes the next aim this much further
HALVINGS = 20  # of a bisection


def to_8bit(
    model: Model,
    x: Tensor,
    y: Tensor,
    x_adv: Tensor,
    *,
    eps: float | Tensor | None = None,
    norm: str = "linf",
    target: Tensor | int | None = None,
) -> Tensor:
    """Images near `x_adv` whose values are multiples of 1/255, and which still fool the model.

    It rounds each image. Where that undoes the attack, it rounds the other way in those pixels
    that help most for the least distance. The clean image comes back where `x_adv` did not fool
    the model, and where nothing is found.

    Args:
        x_adv: What an attack made of `x`, with the same shape.
        eps: The budget that the result must keep, measured from `x`: a number that is 0 or more,
            or one for each image. By default there is none.
        norm: How `eps` is measured: "linf" (the default), "l2", "l1" or "l0". Under "l0" only the
            values that the attack changed may change.
        target: The class that the model must answer, or one for each image. By default any wrong
            class does.
    """
    return rounding_to_8bit(model, x, y, x_adv=x_adv, eps=eps, norm=norm, target=target)


@attack
def rounding_to_8bit(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    x_adv: Start,
    eps: Amounts | None,
    norm: AnyNorm,
    target: Target | None,
) -> Tensor:
    """Repeat `wanted <- wanted + t * g` until `round(wanted)` fools the model.

    For a linear model, round(x_adv + t * g) is the nearest grid point that gains as much as it
    does. So each step takes the least t that the gradient g says is enough.
    """
    assert isinstance(model, Adapter)  # `@attack` sees to that
    x = x.flatten(1)
    x_adv = x_adv.flatten(1)
    goal = Goal.of(model, y, target)
    eps = math.inf if eps is None else eps
    budget = (1 + SLACK) * WHITE * eps * x.new_ones(len(x))
    grid = _Grid(_in_levels(x), _in_levels(x_adv), budget, norm)

    result = x.clone()
    wanted = grid.given.clone()
    todo = goal.rows
    for step in range(STEPS):
        levels = grid[todo].nearest(wanted[todo])
        logits = model.logits(levels / WHITE)
        done = goal[todo].reached(logits) & grid[todo].allows(levels)
        result[todo[done]] = levels[done] / WHITE

        again = ~done & grid[todo].allows(levels)
        if step == 0 and again.any():  # an attack that failed is not ours to mend
            again &= goal.met_by(model.logits(x_adv).argmax(1))
        if not again.any():
            break
        todo = todo[again]
        levels = levels[again]
        logits = logits[again]

        g = _slope(model, levels / WHITE, x[todo], x_adv[todo], goal[todo]) / WHITE
        missing = (goal[todo].margin(logits) + goal[todo].depth(logits)) * OVERSHOOT**step
        reach = 2 ** (step // STEPS_A_REACH)
        wanted[todo] = grid[todo].pushed(wanted[todo], g, missing, reach)
    return result


@dataclass(frozen=True)
class _Grid:
    """The grid points that keep the budget. Index it to select rows."""

    clean: Tensor
    given: Tensor
    budget: Tensor
    norm: str

    def __getitem__(self, rows: Tensor) -> _Grid:
        return _Grid(self.clean[rows], self.given[rows], self.budget[rows], self.norm)

    def allows(self, levels: Tensor) -> Tensor:
        distance = size(levels - self.clean, self.norm)
        if self.norm == "l0":
            distance = WHITE * distance
        return distance <= self.budget

    def bounds(self) -> tuple[Tensor, Tensor]:
        """The lowest and the highest level of each pixel."""
        room = self.budget[:, None]
        if self.norm == "l0":
            room = torch.where(self.given == self.clean, 0.5, WHITE)
        low = (self.clean - room).ceil().clamp_min(0)
        high = (self.clean + room).floor().clamp_max(WHITE)
        return low, high

    def nearest(self, wanted: Tensor) -> Tensor:
        """Round `wanted`. If that breaks the budget, first draw it towards the clean image."""
        low, high = self.bounds()

        def rounded(pull: Tensor) -> Tensor:
            return wanted.lerp(self.clean, pull[:, None]).round().clamp(low, high)

        levels = rounded(torch.zeros_like(self.budget))
        fits = self.allows(levels)
        if fits.all():
            return levels
        return rounded(_least(lambda pull: self.allows(rounded(pull)), (~fits).to(wanted)))

    def pushed(self, wanted: Tensor, g: Tensor, missing: Tensor, reach: int) -> Tensor:
        """`wanted + t * g`, for the least t at which rounding it gains what is `missing`."""
        low, high = self.bounds()
        low = (self.given - reach).ceil().clamp(low, high)
        high = (self.given + reach).floor().clamp(low, high)
        before = self.nearest(wanted)

        # Equally steep pixels would all move at the same t, though a few may be enough.
        direction = g * torch.linspace(1, 1.01, g.shape[1]).to(g)
        direction = direction / size(direction, "linf").clamp_min(1e-30)[:, None]

        def moved(log_t: Tensor) -> Tensor:
            point = wanted + torch.expm1(log_t)[:, None] * direction
            return point.clamp(low - 0.49, high + 0.49)

        def gains_enough(log_t: Tensor) -> Tensor:
            return (g * (moved(log_t).round() - before)).sum(1) >= missing

        return moved(_least(gains_enough, torch.full_like(missing, math.log(1000 * reach))))


def _in_levels(x: Tensor) -> Tensor:
    levels = WHITE * x
    return levels.round().where((levels - levels.round()).abs() < NOISE, levels)


def _least(is_enough: Callable[[Tensor], Tensor], most: Tensor) -> Tensor:
    """For each row, the least value from 0 to `most` that is enough, or else `most`."""
    low = torch.zeros_like(most)
    high = most
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        enough = is_enough(middle)
        low = low.where(enough, middle)
        high = middle.where(enough, high)
    return high


def _slope(model: Adapter, point: Tensor, x: Tensor, x_adv: Tensor, goal: Goal) -> Tensor:
    """How fast each pixel lowers the margin. Without a gradient, the attack's own move tells."""
    g = torch.zeros_like(point)
    if not model.traits.no_gradient:
        with flat_gradients_expected():
            _, g, _ = lead_and_slope(model, point, goal)
    flat = size(g, "linf") == 0
    if flat.any():
        delta = x_adv - x
        fall = goal.margin(model.logits(x)) - goal.margin(model.logits(x_adv))
        secant = delta * (fall / delta.square().sum(1).clamp_min(1e-30))[:, None]
        g[flat] = secant[flat]
    return g
