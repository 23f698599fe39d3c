"""Expectation over Transformation (§10.3; Athalye et al. 2018).

A camera never sees the exact pixels that an attack chose. It sees T(x'), where T is a random
shift, blur or change of light. EOT is PGD on the mean loss over such views, so that the result
fools the model in most of them. The gradient of that mean is estimated from n random views:

    g = 1/n · (the sum over i of the gradient of loss(model(T_i(x')), y))
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each image's loss. It is large when the model gives the true label little probability."""
    return F.cross_entropy(logits, y, reduction="none")


def project_linf(x_adv: Tensor, x: Tensor, eps: float | Tensor) -> Tensor:
    """Every pixel stays within eps of its clean value (§5.1)."""
    return x_adv.clamp(x - eps, x + eps)


def eot(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,  # the most that a pixel may change
    transform: Callable[[Tensor], Tensor],  # T: differentiable, and drawn anew on each call
    views: int = 8,  # n
    steps: int = 20,
    alpha: float | Tensor | None = None,  # the length of a step
    start: Tensor | None = None,  # the first point
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,  # what the attack raises
    step: Callable[[Tensor], Tensor] = torch.sign,  # the direction that it takes from g
    project: Callable[..., Tensor] = project_linf,  # Π
) -> Tensor:
    """Return the last point of each image, whether or not it fools the model."""
    if alpha is None:
        alpha = 2.5 * eps / steps  # §5.2
    if start is None:
        start = x + eps * torch.empty_like(x).uniform_(-1, 1)  # §5.1
    x_adv = project(start, x, eps).clamp(0, 1)

    for _ in range(steps):
        x_adv.requires_grad_()
        g = torch.zeros_like(x)
        for _ in range(views):
            logits = model(transform(x_adv))  # §10.3: the gradient flows back through T
            (g_view,) = torch.autograd.grad(loss(logits, y).sum(), x_adv)
            g += g_view / views

        # A PGD step (§5.1). It takes the sign of the mean, not the mean of the signs.
        x_adv = x_adv.detach() + alpha * step(g)
        x_adv = project(x_adv, x, eps).clamp(0, 1)
    return x_adv
