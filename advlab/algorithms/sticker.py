"""An adversarial sticker (§10.5; Sharif et al. 2016).

A sticker need not be faint, only small. So there is no eps: inside the mask a pixel may take any
value from 0 to 1, and outside it nothing changes. The attack climbs the loss as PGD does, and the
mask takes the place of PGD's projection.

The sticker is pasted on before the camera looks, so it moves with the object.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each image's loss. It is large when the model gives the true label little probability."""
    return F.cross_entropy(logits, y, reduction="none")


def no_camera(x: Tensor) -> Tensor:
    return x


def sticker(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    mask: Tensor,  # 1 or True where the sticker lies
    steps: int = 40,
    alpha: float | Tensor = 0.1,  # the length of a step
    transform: Callable[[Tensor], Tensor] = no_camera,  # a random view of a batch (§10.3)
    views: int = 1,  # in each step
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,  # what the attack raises
    generator: torch.Generator | None = None,  # for the first, random sticker
) -> Tensor:
    """Return the images, each with a sticker of its own."""
    mask = mask.bool()
    colours = torch.empty_like(x).uniform_(0, 1, generator=generator)

    for _ in range(steps):
        colours.requires_grad_()
        g = torch.zeros_like(x)
        for _ in range(views):
            pasted = torch.where(mask, colours, x)
            logits = model(transform(pasted))
            (g_view,) = torch.autograd.grad(loss(logits, y).sum(), colours)
            g += g_view

        colours = colours.detach() + alpha * g.sign()  # §4.1
        colours = colours.clamp(0, 1)  # §10.5: any value that a pixel can have
    return torch.where(mask, colours, x)
