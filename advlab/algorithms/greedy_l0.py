"""A greedy attack that changes few pixels (§7.1), the lecture's simpler version of JSMA.

The margin says how far the true class leads. Its gradient predicts how much the margin would fall
if one pixel were set to 0 or to 1. The attack changes the most promising pixel, takes the gradient
again, and stops as soon as the label changes.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The true class's logit minus the largest other one. It is negative once the model errs."""
    true = logits.gather(1, y[:, None])[:, 0]  # from each row i, the column y[i]
    others = logits.scatter(1, y[:, None], -torch.inf)  # a copy with -inf in those places
    return true - others.max(1).values


def greedy_l0(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    max_pixels: int = 100,
    margin: Callable[[Tensor, Tensor], Tensor] = margin,  # what the attack takes below 0
) -> Tensor:
    """Return the adversarial images. One that needs more pixels comes back unchanged."""
    clean = x.detach().flatten(1)  # a row of pixels for each image
    x_adv = clean.clone()
    result = clean.clone()
    todo = torch.arange(len(x), device=x.device)  # the images that are not yet fooled

    for _ in range(max_pixels + 1):  # the last round only checks the last pixel
        pixels = x_adv[todo].requires_grad_()
        m = margin(model(pixels.view(-1, *x.shape[1:])), y[todo])
        (g,) = torch.autograd.grad(m.sum(), pixels)

        fooled = m < 0
        result[todo[fooled]] = x_adv[todo[fooled]]
        todo = todo[~fooled]
        g = g[~fooled]
        if len(todo) == 0:
            break

        # To lower the margin, a pixel goes to 1 if its gradient is negative, and else to 0.
        extreme = (g < 0).to(x.dtype)
        predicted_fall = g * (x_adv[todo] - extreme)
        predicted_fall[x_adv[todo] != clean[todo]] = 0  # a pixel changes only once
        best = predicted_fall.argmax(1)
        x_adv[todo, best] = extreme[torch.arange(len(todo)), best]

    return result.view(x.shape)
