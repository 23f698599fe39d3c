"""Fool a model that you have never seen, with the gradients of models that you have (§9.1).

Plain PGD fits the quirks of its surrogate, which the victim does not share. Each idea here keeps
the perturbation from fitting them.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.algorithms.pgd import step_l2
from advlab.attacks.projection import project_and_clip, uphill
from advlab.core.adapter import Model, adapted, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, Seed, Target, Whole
from advlab.core.seeds import Random
from advlab.search.leads import log_odds
from advlab.search.precision import quickened
from advlab.search.smoothing import SmoothRelus

STRIDE = 0.25  # of a step, as a share of eps
MOMENTUM = 0.85  # each view's gradient is noisy, and a step follows the last several
WIDTH = 0.25  # of the ReLUs' smoothing
BEND = 0.1  # the parts of a view move by up to this share of half its side
BLUR = 0.8  # in pixels, of the gradient
PHOTO_SIDE = 224  # a smaller image has less detail to spare, and is bent and blurred less


def transferable(
    surrogates: Model | Sequence[Model],
    x: Tensor,
    y: Tensor,
    *,
    eps: float | Tensor,
    target: Tensor | int | None = None,
    steps: int = 20,
    seed: int | None = 0,
) -> Tensor:
    """Inputs within `eps` under Linf that are likely to fool other models too. Lecture §9.1.

    It is PGD with momentum (Dong et al. 2018) on a randomly bent view of the image at each step,
    after Xie et al. 2019. Its gradient is slightly blurred (Dong et al. 2019), and sees the ReLUs
    that are nearly on. Inputs that are not shaped (N, C, H, W) get no views and no blur.

    Args:
        surrogates: A model, or a list of models, with the same classes as the unseen one. Models
            of different kinds work best together.
        eps: The most that a value may change: a number that is 0 or more, or one for each input.
        target: The class to reach, or one for each input. By default any wrong class does.
        steps: How many gradients to take from each surrogate, 0 or more. The default is 20, and
            more transfer better, above all to a target.
        seed: The whole number that decides the views. The default is 0, and None draws from
            torch's global generator.
    """
    if not isinstance(surrogates, Sequence | nn.ModuleList):
        surrogates = [surrogates]
    if len(surrogates) == 0:
        raise ValueError("surrogates is empty; pass a model, or a list of models")
    first, *others = surrogates
    return transfer(first, x, y, others=others, eps=eps, target=target, steps=steps, seed=seed)


@attack
def transfer(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    others: Sequence[Model],
    eps: Amounts,
    target: Target | None,
    steps: Whole,
    seed: Seed,
) -> Tensor:
    goal = Goal.of(model, y, target)
    random = Random(seed, x)
    with ExitStack() as stack:
        adapters = [
            stack.enter_context(adapted(surrogate, x, seed=seed, y=y, target=goal.target))
            for surrogate in (model, *others)
        ]
        classes = [adapter.traits.classes for adapter in adapters]
        if len(set(classes) - {None}) > 1:
            raise ValueError(f"the surrogates have {classes} classes; they must have the same ones")
        surrogates = [quickened(adapter, x) for adapter in adapters]

        x_adv = x
        momentum = torch.zeros_like(x)
        for _ in range(steps):
            momentum = MOMENTUM * momentum + step_l2(_gradient(surrogates, x_adv, goal, random))
            x_adv = uphill(x_adv, momentum, eps * max(STRIDE, 1 / steps), "linf")
            x_adv = project_and_clip(x_adv, x, eps, "linf")
    return x_adv


def _gradient(surrogates: list[Model], x: Tensor, goal: Goal, random: Random) -> Tensor:
    """Of the surrogates' mean logits, each on a view of its own."""
    is_image = x.ndim == 4 and min(x.shape[2:]) > 1
    x = x.detach().requires_grad_()
    answers = []
    for surrogate in surrogates:
        view = _random_view(x, random) if is_image else x
        with SmoothRelus(WIDTH):
            answers.append(surrogate(view))
    logits = torch.stack(answers).mean(0)
    g = input_gradient(log_odds(logits, goal), x)
    goal.warn_if_flat(g, logits)
    return _blurred(g) if is_image else g


def _detail(x: Tensor) -> float:
    return min(1, min(x.shape[2:]) / PHOTO_SIDE)


def _random_view(x: Tensor, random: Random) -> Tensor:
    """Each image, bent smoothly by moving the corners of a 4 x 4 mesh."""
    mesh = BEND * _detail(x) * random.uniform(len(x), 2, 4, 4, low=-1)
    moves = F.interpolate(mesh, x.shape[2:], mode="bilinear", align_corners=True)
    identity = torch.eye(2, 3).to(x)[None]
    places = F.affine_grid(identity, [1, *x.shape[1:]], align_corners=False)
    return F.grid_sample(x, places + moves.permute(0, 2, 3, 1), align_corners=False)


def _blurred(g: Tensor) -> Tensor:
    """Models agree less on the finest detail of a gradient than on the rest."""
    offsets = torch.arange(-2, 3).to(g)
    bell = torch.exp(-((offsets / (BLUR * _detail(g))) ** 2) / 2)
    kernel = torch.outer(bell, bell).expand(g.shape[1], 1, -1, -1)
    return F.conv2d(g, kernel, padding=2, groups=g.shape[1])
