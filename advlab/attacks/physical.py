"""Attacks meant to survive a camera: EOT and stickers (§10.3 and §10.5)."""

from __future__ import annotations

import torch
from torch import Tensor

from advlab.attacks.gradient import first_point, gradient, project_and_clip, uphill
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import (
    Amounts,
    AtLeastOne,
    Loss,
    Mask,
    Norm,
    Seed,
    Target,
    Transform,
    Whole,
)
from advlab.core.seeds import Random


def expected_gradient(
    model: Model, x_adv: Tensor, goal: Goal, loss: str, transform: Transform | None, views: int
) -> Tensor:
    """§10.3: the mean over n random T_i of the gradient of loss(model(T_i(x_adv)))."""

    def through_camera(images: Tensor) -> Tensor:
        return model(images if transform is None else transform(images.clone()))

    g = torch.zeros_like(x_adv)
    for _ in range(views):  # each call draws a new T_i
        g += gradient(through_camera, x_adv, goal, loss)[0]
    return g / views


@attack
def eot_pgd(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    transform: Transform | None,
    norm: Norm = "linf",
    target: Target | None = None,
    loss: Loss = "ce",
    views: AtLeastOne = 8,
    steps: Whole = 20,
    step_size: Amounts | None = None,
    random_start: bool = True,
    seed: Seed = 0,
) -> Tensor:
    """PGD with Expectation over Transformation. Lecture §10.3; Athalye et al. 2018.

    With `transform=None` the mean is over the model's own randomness.
    """
    goal = Goal.of(model, y, target)
    alpha = 2.5 * eps / max(steps, 1) if step_size is None else step_size  # §5.2
    x_adv = first_point(x, eps, norm, None, random_start, seed)  # §5.1
    for _ in range(steps):
        g = expected_gradient(model, x_adv, goal, loss, transform, views)  # §10.3
        x_adv = uphill(x_adv, g, alpha, norm)  # §4.1: the sign of the mean, not the mean of signs
        x_adv = project_and_clip(x_adv, x, eps, norm)  # §5.1
    return x_adv


@attack
def patch_attack(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    mask: Mask,
    target: Target | None = None,
    transform: Transform | None = None,
    loss: Loss = "ce",
    views: AtLeastOne = 1,
    steps: Whole = 40,
    step_size: Amounts = 0.1,
    seed: Seed = 0,
) -> Tensor:
    """A sticker for each image. Lecture §10.5; Sharif et al. 2016.

    The sticker is pasted before `transform`, so it moves with the object.
    """
    goal = Goal.of(model, y, target)
    x_adv = Random(seed, x).uniform(*x.shape).where(mask, x)  # a random sticker
    for _ in range(steps):
        g = expected_gradient(model, x_adv, goal, loss, transform, views)  # §10.3
        sticker = uphill(x_adv, g, step_size, "linf").clamp(0, 1)  # §10.5: any value in [0, 1],
        x_adv = sticker.where(mask, x)  # but only inside the mask
    return x_adv
