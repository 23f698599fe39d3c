"""The public EOT and sticker (§10). The algorithms are in algorithms/eot.py and sticker.py."""

from __future__ import annotations

from torch import Tensor

from advlab.algorithms.eot import eot
from advlab.algorithms.sticker import no_camera, sticker
from advlab.attacks.variations import loss_argument, project_argument, step_argument, step_length
from advlab.attacks.watching import Forward, watched
from advlab.core.adapter import Model
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, AnyLoss, Count, Mask, Norm, Seed, Target, Transform, Whole
from advlab.core.rows import per_row
from advlab.core.seeds import Random, seeded_views


def _behind(transform: Transform | None, model: Model, seed: int) -> Forward:
    """The transform and the model as one, so that the gradient is watched through both."""
    view = seeded_views(transform, seed)
    return lambda images: model(view(images))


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
    loss: AnyLoss = "ce",
    views: Count = 8,
    steps: Whole = 20,
    step_size: Amounts | None = None,
    random_start: bool = True,
    seed: Seed = 0,
) -> Tensor:
    """PGD on the mean loss over random views: Expectation over Transformation. Lecture §10.3.

    Returns the attacked batch, whether or not it fools the model.

    Args:
        eps: The budget: a number of 0 or more, or one for each input.
        transform: A differentiable function that gives a random view of a batch, such as
            `advlab.random_transform`. With None the mean is over the model's own randomness.
        norm: How eps is measured: "linf" (the default), "l2" or "l1".
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: What the attack raises: "ce" for cross-entropy (the default), "margin", or a
            function(logits, y) that gives one loss for each input.
        views: The number of views that each step averages, 1 or more. The default is 8.
        steps: The number of steps, 0 or more. The default is 20.
        step_size: The length of a step: a number of 0 or more, or one for each input. The default
            is 2.5 * eps / steps.
        random_start: True (the default) starts at a random point within eps, and False at x.
        seed: A whole number for the start and the views, by default 0. None draws from torch's
            global generator.
    """
    goal = Goal.of(model, y, target)
    alpha = step_length(step_size, eps, steps)
    start = Random(seed, x).in_ball(x, eps, norm) if random_start else x
    with watched(_behind(transform, model, seed), goal) as victim:
        return eot(
            victim,
            x,
            y,
            eps=per_row(eps, x),
            transform=no_camera,  # the victim holds it
            views=views,
            steps=steps,
            alpha=per_row(alpha, x),
            start=start,
            **loss_argument(goal, loss),
            **step_argument(norm, victim, alpha),
            **project_argument(norm, eps),
        )


@attack
def patch_attack(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    mask: Mask,
    target: Target | None = None,
    transform: Transform | None = None,
    loss: AnyLoss = "ce",
    views: Count = 1,
    steps: Whole = 40,
    step_size: Amounts = 0.1,
    seed: Seed = 0,
) -> Tensor:
    """A sticker for each image. Lecture §10.5; Sharif et al. 2016.

    Returns the images with their stickers, whether or not they fool the model.

    Args:
        mask: 1 where the sticker lies and 0 elsewhere, for one image or for each.
        target: The class to reach, or one for each input. By default any wrong class will do.
        transform: A differentiable function that gives a random view of a batch. The sticker is
            pasted on first, so it moves with the object. By default there is none.
        loss: What the attack raises: "ce" for cross-entropy (the default), "margin", or a
            function(logits, y) that gives one loss for each input.
        views: The number of views that each step averages, 1 (the default) or more.
        steps: The number of steps, by default 40. With 0 the sticker is random.
        step_size: How far a pixel moves in a step: a number of 0 or more, or one for each input.
            The default is 0.1.
        seed: A whole number for the first sticker and the views, by default 0. None draws from
            torch's global generator.
    """
    goal = Goal.of(model, y, target)
    with watched(_behind(transform, model, seed), goal) as victim:
        return sticker(
            victim,
            x,
            y,
            mask,
            steps=steps,
            alpha=per_row(step_size, x),
            views=views,
            generator=Random(seed, x).generator,
            **loss_argument(goal, loss),
        )
