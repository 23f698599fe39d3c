"""Search a large image from coarse to fine, if an attack is given a `tile`.

The queries that a gradient estimate needs grow with the number of unknowns. Neighbouring pixels
have similar gradients, so they first move together (Chen et al. 2017, "hierarchical attack").
"""

import math
from collections.abc import Callable, Iterator
from itertools import chain, repeat

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.seeds import Random


def grid(height: int, width: int, side: int, offset: Tensor) -> Tensor:
    """For each pixel, the number of its side x side tile. `offset` shifts the grid."""
    row = (torch.arange(height, device=offset.device) + offset[0]) // side
    column = (torch.arange(width, device=offset.device) + offset[1]) // side
    return (row[:, None] * (column[-1] + 1) + column).flatten()


def tilings(x: Tensor, side: int | None) -> Iterator[tuple[Tensor, int]]:
    """(The tile of each value of an input, how many there are), halving `side` down to 1."""
    levels = []
    while side and side > 1:
        checks.image_shaped(x, f"tile={side}")
        plane = grid(x.shape[2], x.shape[3], side, x.new_zeros(2, dtype=torch.long))
        count = int(plane[-1]) + 1
        tile = torch.cat([plane + channel * count for channel in range(x.shape[1])])
        levels.append((tile, count * x.shape[1]))
        side //= 2
    values = x[0].numel()
    each_alone = torch.arange(values, device=x.device), values
    return chain(levels, repeat(each_alone))


def tiled_noise(
    x: Tensor, side: int | None, draw: Callable[[int, int], Tensor], k: int, per_tile: int = 2
) -> Iterator[Tensor]:
    """Directions (k, d) from `draw`. The tiles are halved after `per_tile` directions for each."""
    return (
        draw(k, count) if count == len(tile) else draw(k, count).index_select(1, tile)
        for tile, count in tilings(x, side)
        for _ in range(math.ceil(per_tile * count / k))
    )


def axes(x: Tensor, side: int | None, k: int, random: Random) -> Iterator[Tensor]:
    """Unit vectors e_i, k at a time. Every tile has its turn, and then they are halved."""
    return (
        (tile == chosen[:, None]).to(x)
        for tile, count in tilings(x, side)
        for chosen in random.permutation(count).split(k)
    )
