"""Steps and projections in each norm, and the exact geometry of a ball inside [0, 1].

The exact projection is that of exercises 1b and 2c. PGD under L1 needs it.
"""

import torch
from torch import Tensor

from advlab.algorithms.pgd import project_l2, project_linf, step_l2
from advlab.core import checks
from advlab.core.rows import per_row


def uphill(x: Tensor, g: Tensor, alpha: float | Tensor, norm: str) -> Tensor:
    """x plus the delta of length alpha, in "linf" or "l2", that raises g . delta most (§4.1)."""
    direction = g.sign() if norm == "linf" else step_l2(g)
    return x + per_row(alpha, x) * direction


def project_and_clip(x_adv: Tensor, x: Tensor, eps: float | Tensor, norm: str) -> Tensor:
    """Back into the "linf" or "l2" ball around x, and then into [0, 1] (§5.1)."""
    into_ball = project_linf if norm == "linf" else project_l2
    return into_ball(x_adv, x, per_row(eps, x)).clamp(0, 1)


def project(point: Tensor, x: Tensor, *, eps: float | Tensor, norm: str = "linf") -> Tensor:
    """The point nearest to `point` that lies in [0, 1] and within `eps` of `x`, row by row.

    Args:
        eps: The radius of the ball: a number of 0 or more, or one for each input.
        norm: How eps is measured: "linf" (the default), "l2" or "l1".
    """
    x = checks.images(x)
    point = torch.as_tensor(point)
    checks.amount(eps, "eps", len(x))
    checks.choice(norm, "norm", ("linf", "l2", "l1"))
    checks.shaped_like(point, x, "point")
    delta = (point - x).flatten(1)
    radius = torch.as_tensor(eps).to(x).expand(len(x))[:, None]
    shorten = {"linf": _shorten_linf, "l2": _shorten_l2, "l1": _shorten_l1}[norm]
    moves = shorten(delta.abs(), room(x.flatten(1), delta), radius)
    return (x + (delta.sign() * moves).view(point.shape)).clamp(0, 1)


def room(x: Tensor, direction: Tensor) -> Tensor:
    """How far each pixel can move along the sign of `direction` before it leaves [0, 1]."""
    return (direction.sign() * (0.5 - x) + 0.5) * direction.sign().abs()


def l1_step(x: Tensor, g: Tensor, alpha: float | Tensor) -> Tensor:
    """All of alpha goes to the largest |g_j|, and what does not fit in [0, 1] to the next."""
    order = g.flatten(1).abs().argsort(dim=1, descending=True, stable=True)
    space = room(x, g).flatten(1).gather(1, order)
    spent_before = space.cumsum(1) - space
    spent = (per_row(alpha, space) - spent_before).clamp_min(0).minimum(space)
    return g.sign() * spent.scatter(1, order, spent).view(g.shape)


def _shorten_linf(wanted: Tensor, space: Tensor, eps: Tensor) -> Tensor:
    return wanted.minimum(space).minimum(eps)


def _shorten_l2(wanted: Tensor, space: Tensor, eps: Tensor) -> Tensor:
    """min(s * wanted, space) for the largest s <= 1 that keeps the L2 length within eps."""
    # The squared length is concave in s^2, so Newton's method approaches it from inside the ball.
    wanted2 = wanted**2
    space2 = space**2
    s2 = torch.zeros_like(eps)
    for _ in range(30):
        still_free = (space2 - s2 * wanted2).sign().clamp_min(0)
        slope = (wanted2 * still_free).sum(1, keepdim=True)
        missing = eps**2 - torch.minimum(s2 * wanted2, space2).sum(1, keepdim=True)
        previous = s2
        s2 = (s2 + missing.clamp_min(0) / slope.clamp_min(1e-30)).clamp_max(1)
        if (s2 <= previous * (1 + 1e-6)).all():
            break
    return torch.minimum(s2.sqrt() * wanted, space)


def _shorten_l1(wanted: Tensor, space: Tensor, eps: Tensor) -> Tensor:
    """clip(wanted - t, 0, space) for the smallest t >= 0 that keeps the L1 length within eps."""

    def moves(t: Tensor) -> Tensor:
        return (wanted - t).clamp_min(0).minimum(space)

    low = torch.zeros_like(eps)
    too_long = moves(low).sum(1, keepdim=True) > eps
    high = wanted.amax(1, keepdim=True).where(too_long, 0)
    halvings = 26 if wanted.dtype == torch.float32 else 55
    for _ in range(halvings):
        middle = (low + high) / 2
        fits = moves(middle).sum(1, keepdim=True) <= eps
        low = low.where(fits, middle)
        high = middle.where(fits, high)
    return moves(high)
