"""Projected gradient descent (§5.1; Madry et al. 2018).

FGSM trusts one gradient for the whole budget eps. PGD takes many small steps, and looks at the
gradient again after each. A step may leave the ball of radius eps around the clean image x, so
the projection Π brings the point back.

    x' ← clip(Π(x' + alpha · step(g)), 0, 1)

It starts at a random point of the ball. With `start=x` it is the basic iterative method, BIM.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each image's loss. It is large when the model gives the true label little probability."""
    return F.cross_entropy(logits, y, reduction="none")


def project_linf(x_adv: Tensor, x: Tensor, eps: float | Tensor) -> Tensor:
    """Π under L∞: every pixel stays within eps of its clean value."""
    return x_adv.clamp(x - eps, x + eps)


def pgd(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,  # the radius of the ball
    steps: int = 20,
    alpha: float | Tensor | None = None,  # the length of a step
    start: Tensor | None = None,  # the first point
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,  # what the attack raises
    step: Callable[[Tensor], Tensor] = torch.sign,  # the direction that it takes from g
    project: Callable[..., Tensor] = project_linf,  # Π
) -> Tensor:
    """Return the last point of each image, whether or not it fools the model."""
    if alpha is None:
        alpha = 2.5 * eps / steps  # §5.2: enough to cross the ball, with some to spare
    if start is None:
        start = x + eps * torch.empty_like(x).uniform_(-1, 1)  # §5.1
    x_adv = project(start, x, eps).clamp(0, 1)

    for _ in range(steps):
        # §3.1: the gradient of the loss with respect to the image, not to the weights.
        x_adv.requires_grad_()
        logits = model(x_adv)
        (g,) = torch.autograd.grad(loss(logits, y).sum(), x_adv)

        x_adv = x_adv.detach() + alpha * step(g)  # §4.1: uphill,
        x_adv = project(x_adv, x, eps)  # §5.1: back into the ball,
        x_adv = x_adv.clamp(0, 1)  # and back into the range of a pixel
    return x_adv


# Two variations, each of which changes only the arguments:
#
#     pgd(model, x, t, eps, loss=towards_target)                    §5.4: reach the classes t
#     pgd(model, x, y, eps, step=step_l2, project=project_l2)       §5.5: a budget in L2


def towards_target(logits: Tensor, t: Tensor) -> Tensor:
    """Raising this lowers the loss of the target class t."""
    return -cross_entropy(logits, t)


def step_l2(g: Tensor) -> Tensor:
    """step(g) under L2: g / ‖g‖, for each image."""
    # A sure model's gradient is so small that its squares would round to 0. So enlarge it first.
    largest = g.abs().amax(dim=pixel_axes(g), keepdim=True)
    g = g / largest.clamp_min(torch.finfo(g.dtype).tiny)
    return g / length(g).clamp_min(1e-12)


def project_l2(x_adv: Tensor, x: Tensor, eps: float | Tensor) -> Tensor:
    """Π under L2: a perturbation that is longer than eps is scaled down."""
    delta = x_adv - x
    shrink = eps / length(delta).clamp_min(1e-12)
    return x + delta * shrink.clamp_max(1)


def length(v: Tensor) -> Tensor:
    """Each image's L2 norm, in a shape that broadcasts over its pixels."""
    return torch.linalg.vector_norm(v, dim=pixel_axes(v), keepdim=True)


def pixel_axes(v: Tensor) -> list[int]:
    """Every axis but the first, which counts the images."""
    return list(range(1, v.ndim))
