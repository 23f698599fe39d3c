"""Attacks that see only the predicted label (lecture 9.4).

Both begin at a point that is already adversarial and walk toward x until the oracle's budget is
spent. An example for which no such point is found comes back unchanged.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import count, islice

import torch
from torch import Tensor

from advlab.algorithms.pgd import step_l2
from advlab.attacks.tiles import tiled_noise
from advlab.attacks.walk import Walk
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Count, LinfOrL2, Seed, Start, Target
from advlab.core.oracle import Oracle, probe_groups
from advlab.core.seeds import Random

PROPOSALS = 4  # that the Boundary attack asks about at once
PER_TILE = 10  # queries before the tiles are halved: a label tells less than a score
PROBE_RADIUS = 0.15  # of HopSkipJump, as a share of the distance to x


@attack
def boundary(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None = None,
    tile: Count | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """A variant of the Boundary attack (§9.4; Brendel, Rauber and Bethge 2018), tuned to need
    fewer queries. docs/methods.md lists what differs from the paper. It is a random walk under L2:

        propose: a random step of length s * |x' - x|, back onto the sphere around x,
                 then a share 0.3 * s^2 of the way toward x;   accept it if still adversarial

    Each example's s grows or shrinks so that a quarter of its proposals succeed.

    Args:
        target: The class to reach, or one for each input. By default any wrong class will do.
        tile: Pixels first move together in squares of this side, which saves queries on large
            images. By default each pixel moves alone.
        start: A batch like x that already fools the model, such as images of the target class. By
            default the attack looks for one among noise images.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    random = Random(seed, x)
    noise = tiled_noise(x, tile, random.normal, PROPOSALS, per_tile=PER_TILE)
    goal = Goal.of(oracle, y, target)
    walk = Walk(oracle, x, goal, norm="l2", start=start, tile=tile, random=random)
    x = walk.x
    point = walk.closest
    s = torch.full_like(x[:, :1], 0.1)
    while walk.queries_left() > 0:
        distance = walk.distance(point)
        moved = point.addcmul(s * distance, next(noise)[:, None], value=x.shape[1] ** -0.5)
        delta = moved.clamp_(0, 1) - x  # (PROPOSALS, N, d)
        shrink = distance * (1 - 0.3 * s**2) / delta.norm(dim=2, keepdim=True).clamp_min(1e-12)
        proposals = x.addcmul(delta, shrink.clamp_max(1)).clamp_(0, 1)
        point, hits = walk.first_fooled(proposals, otherwise=point)
        s = (s * torch.exp(0.5 * (hits[:, None] / PROPOSALS - 0.25))).clamp(1e-3, 1)
    return walk.finish(point)


@attack
def hop_skip_jump(
    oracle: Oracle,
    x: Tensor,
    y: Tensor,
    *,
    norm: LinfOrL2 = "l2",
    target: Target | None = None,
    tile: Count | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """A variant of HopSkipJump (§9.4; Chen, Jordan and Wainwright 2020), tuned to need fewer
    queries. docs/methods.md lists what differs from the paper.

    1. bisect toward x, to the boundary
    2. estimate its normal: g = mean over 50 sqrt(t) probes u of (+1 if fooled, else -1) * u
    3. jump along g by |x' - x| / sqrt(t), halving the jump until it lands on the wrong side

    Args:
        norm: The distance to make small: "l2" (the default) or "linf".
        target: The class to reach, or one for each input. By default any wrong class will do.
        tile: Pixels first move together in squares of this side, which saves queries on large
            images. By default each pixel moves alone.
        start: A batch like x that already fools the model, such as images of the target class. By
            default the attack looks for one among noise images.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    random = Random(seed, x)
    d = x[0].numel()
    noise = tiled_noise(x, tile, partial(random.uniform, low=-1), 10, per_tile=PER_TILE)
    goal = Goal.of(oracle, y, target)
    walk = Walk(oracle, x, goal, norm=norm, start=start, tile=tile, random=random)
    far = walk.closest
    halvings = math.ceil(math.log2(2 * math.sqrt(d) / PROBE_RADIUS))  # finer than the probes
    for t in count(1):
        probes = min(int(50 * math.sqrt(t)), walk.queries_left() - halvings - 2)
        if probes < 10:
            break
        radius = PROBE_RADIUS * (walk.closest - walk.x).norm(dim=1, keepdim=True) / math.sqrt(d)
        point = walk.bisect(far, halvings, inset=radius)  # so that no probe is clipped
        u = torch.cat(list(islice(noise, probes // 10)))
        g = boundary_normal(walk, point, radius, u)

        direction = step_l2(g) if norm == "l2" else g.sign()
        jump = direction * walk.distance(point) / math.sqrt(t)
        far = point
        looking = torch.ones_like(walk.rows, dtype=torch.bool)
        for halved in range(6):
            landing = (point + jump / 2**halved).clamp(0, 1)
            landed = walk.fooled(landing, only=looking)
            far = landing.where(landed[:, None], far)
            looking = looking & ~landed
            if not looking.any():
                break
    return walk.finish(far)


def boundary_normal(walk: Walk, point: Tensor, radius: Tensor, u: Tensor) -> Tensor:
    """The direction, at each `point` on the boundary, in which probes radius * u are fooled."""
    groups = (point.addcmul(radius, some[:, None]).clamp_(0, 1) for some in probe_groups(u, point))
    sides = 2 * torch.cat([walk.fooled(probes) for probes in groups]).to(u) - 1  # (probes, N)
    baseline = sides.mean(0)  # lowers the variance when the point is a little off the boundary
    return (sides - baseline * (baseline.abs() < 1)).T @ u
