"""The lecture's camera (lecture 10.4)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import straight_through
from advlab.core.seeds import Random

BLUR = (0.0, 0.6)  # weight of the 3 x 3 mean in the blend
CONTRAST = (0.8, 1.2)
SENSOR_NOISE = 0.05


def random_transform(x: Tensor, random: Random | None = None) -> Tensor:
    """One random photograph of each image: shift, defocus, contrast and sensor noise."""
    x = torch.as_tensor(x)
    checks.image_shaped(x, "random_transform")
    random = random or Random(None, x)
    x = random_shift(x, random)
    blur = random.uniform(len(x), 1, 1, 1, low=BLUR[0], high=BLUR[1])
    x = x.lerp(mean_blur(x), blur)
    contrast = random.uniform(len(x), 1, 1, 1, low=CONTRAST[0], high=CONTRAST[1])
    noise = SENSOR_NOISE * random.normal(*x.shape)
    return straight_through_clip(x * contrast + noise)


def random_shift(x: Tensor, random: Random) -> Tensor:
    """Move each image by -1, 0 or 1 pixels along each axis; black comes in at the edge."""
    height, width = x.shape[2:]
    down, right = random.integers(3, 2, len(x), 1, 1)
    rows = torch.arange(height, device=x.device)
    columns = torch.arange(width, device=x.device)

    # Each pixel's place in the padded image, counted row by row.
    padded_width = width + 2
    source = (rows[:, None] * padded_width + columns).flatten() + (down * padded_width + right)
    padded = F.pad(x, (1, 1, 1, 1)).flatten(2)
    return padded.gather(2, source.expand(-1, x.shape[1], -1)).view(x.shape)


def mean_blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, stride=1, padding=1)


def straight_through_clip(x: Tensor) -> Tensor:
    """Clip to [0, 1] going forward, and pass the gradient unchanged going back (exercise 5b).

    A plain clip has no gradient outside [0, 1], nor, from torch 2.14, at exactly 0 or 1.
    """
    return straight_through(x.detach().clamp(0, 1), x)
