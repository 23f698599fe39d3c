"""The fast gradient sign method (§4.1; Goodfellow, Shlens and Szegedy 2015).

Near an image x the loss is almost linear: a change delta raises it by about g · delta, where g is
the gradient of the loss with respect to the image. If no pixel may change by more than eps, the
best choice is to move every pixel by the whole eps, in the direction of its own gradient.

    x' = clip(x + eps · sign(g), 0, 1)
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each image's loss. It is large when the model gives the true label little probability."""
    return F.cross_entropy(logits, y, reduction="none")


def fgsm(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,  # the most that a pixel may change
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,  # what the attack raises
    step: Callable[[Tensor], Tensor] = torch.sign,  # the direction that it takes from g
) -> Tensor:
    # Training asks for the gradient of the weights. An attack asks for that of the image (§3.1).
    x = x.detach().requires_grad_()
    logits = model(x)

    # An image affects only its own loss, so the gradient of the sum holds each image's own g.
    # Unlike backward(), autograd.grad returns it, in a tuple, and leaves the weights' .grad alone.
    (g,) = torch.autograd.grad(loss(logits, y).sum(), x)

    x_adv = x.detach() + eps * step(g)  # §4.1
    return x_adv.clamp(0, 1)
