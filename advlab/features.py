"""Robust and non-robust features (lecture 11 and exercise 6)."""

import torch.nn.functional as F
from torch import Tensor, nn

from advlab.attacks.gradient import pgd
from advlab.seeds import derive


def adversarial_loss(
    model: nn.Module, x: Tensor, y: Tensor, *, eps: float, steps: int, norm: str = "linf"
) -> Tensor:
    """The loss of adversarial training. Lecture 11.5; Madry et al. 2018.

        minimise over the weights:   max over |delta| <= eps of CE(model(x + delta), y)

    PGD approximates the maximum. Its random start is seeded by the batch, so it differs from step
    to step and yet training is repeatable.
    """
    x_adv = pgd(model, x, y, eps=eps, norm=norm, steps=steps, seed=derive(0, y.tolist()))
    return F.cross_entropy(model(x_adv), y)
