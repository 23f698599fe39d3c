"""Attacks that see only the predicted label (lecture 9.4).

Both begin at a point that is already adversarial and walk toward x until the oracle's budget is
spent. That point is `start` (for a targeted attack, pass images of the target class) or else is
sought among noise images. An example for which none is found comes back unchanged.
With `tile`, pixels first move in squares of that side.
"""

from __future__ import annotations

import math
from functools import partial
from itertools import count, islice

import torch
from torch import Tensor

from advlab.attacks.tiles import Tile, tiled_noise
from advlab.attacks.walk import Walk
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import LinfOrL2, Seed, Start, Target
from advlab.core.oracle import Oracle, probe_groups
from advlab.core.rows import unit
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
    tile: Tile | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """A variant of the Boundary attack (§9.4; Brendel, Rauber and Bethge 2018), tuned to need
    fewer queries. docs/methods.md lists what differs from the paper. It is a random walk under L2:

        propose: a random step of length s * |x' - x|, back onto the sphere around x,
                 then a share 0.3 * s^2 of the way toward x;   accept it if still adversarial

    Each example's s grows or shrinks so that a quarter of its proposals succeed.
    """
    random = Random(seed, x)
    noise = tiled_noise(x, tile, random.normal, PROPOSALS, per_tile=PER_TILE)
    walk = Walk(oracle, x, Goal.of(oracle, y, target), "l2", start, tile, random)
    x, point, s = walk.x, walk.closest, torch.full_like(walk.x[:, :1], 0.1)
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
    tile: Tile | None = None,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """A variant of HopSkipJump (§9.4; Chen, Jordan and Wainwright 2020), tuned to need fewer
    queries. docs/methods.md lists what differs from the paper.

    1. bisect toward x, to the boundary
    2. estimate its normal: g = mean over 50 sqrt(t) probes u of (+1 if fooled, else -1) * u
    3. jump along g by |x' - x| / sqrt(t), halving the jump until it lands on the wrong side
    """
    random, d = Random(seed, x), x[0].numel()
    noise = tiled_noise(x, tile, partial(random.uniform, low=-1), 10, per_tile=PER_TILE)
    walk = Walk(oracle, x, Goal.of(oracle, y, target), norm, start, tile, random)
    far = walk.closest
    halvings = math.ceil(math.log2(2 * math.sqrt(d) / PROBE_RADIUS))  # finer than the probes
    for t in count(1):
        if (probes := min(int(50 * math.sqrt(t)), walk.queries_left() - halvings - 2)) < 10:
            break
        radius = PROBE_RADIUS * (walk.closest - walk.x).norm(dim=1, keepdim=True) / math.sqrt(d)
        point = walk.bisect(far, halvings, inset=radius)  # so that no probe is clipped
        g = boundary_normal(walk, point, radius, torch.cat(list(islice(noise, probes // 10))))
        jump = (unit(g) if norm == "l2" else g.sign()) * walk.distance(point) / math.sqrt(t)
        far, looking = point, torch.ones_like(walk.rows, dtype=torch.bool)
        for halved in range(6):
            landing = (point + jump / 2**halved).clamp(0, 1)
            landed = walk.fooled(landing, only=looking)
            far, looking = landing.where(landed[:, None], far), looking & ~landed
            if not looking.any():
                break
    return walk.finish(far)


def boundary_normal(walk: Walk, point: Tensor, radius: Tensor, u: Tensor) -> Tensor:
    """The direction, at each `point` on the boundary, in which probes radius * u are fooled."""
    groups = (point.addcmul(radius, some[:, None]).clamp_(0, 1) for some in probe_groups(u, point))
    sides = 2 * torch.cat([walk.fooled(probes) for probes in groups]).to(u) - 1  # (probes, N)
    baseline = sides.mean(0)  # lowers the variance when the point is a little off the boundary
    return (sides - baseline * (baseline.abs() < 1)).T @ u
