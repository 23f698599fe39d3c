"""The check of eot. Its camera rotates the four pixels of an image."""

import torch
from torch import Tensor

from advlab.core.seeds import Random
from advlab.course.homework.checks.gradient import check_pgd, on_a_slope, slope_case
from advlab.course.homework.checks.toys import Toy, images, linear, uphill
from advlab.course.homework.checks.trial import Solution, Trial, with_hint
from advlab.course.homework.faults import Mistake, Obstacle


def check_eot(solution: Solution, random: Random) -> None:
    still = Toy("no change", _rotate, 1)
    try:
        check_pgd(solution, random, transform=still, views=2)
    except Obstacle:
        raise
    except Mistake as mistake:
        if _misaligns_the_labels(solution, random, still):
            hint = "labels misaligned with the views; use repeat, or repeat_interleave, on both"
            raise with_hint(mistake, hint) from None
        raise

    # In most views a pixel has weight -0.1, but its mean weight is positive.
    w = images([0.9, -0.1, -0.1, -0.1])
    x = images(*[[0.2] * 4, [0.8] * 4] * 4, random=random)
    y = torch.tensor([0, 1] * 4)
    hint = "average the gradients of all views first, and take the sign afterwards"
    _under_rotations(solution, x, y, w=w, bias=-0.3, turns=4, best=uphill(w.abs(), y), hint=hint)

    # One view has nearly all of the loss, and the other would outweigh it in a mean of logits.
    w = images([5.0, -10, 5, -10])
    x = images(*[[0.8, 0.2, 0.8, 0.2]] * 8, random=random)
    y = torch.tensor([0] * 8)
    hint = "take the cross-entropy of each view, and average those; not the logits or the images"
    _under_rotations(solution, x, y, w=w, bias=-10, turns=2, best=uphill(w, y), hint=hint)


def _rotate(turns: int, x: Tensor) -> Tensor:
    order = (torch.arange(4) + torch.randint(turns, (len(x), 1))) % 4
    return x.gather(1, order).view(-1, 1, 2, 2)


def _misaligns_the_labels(solution: Solution, random: Random, still: Toy) -> bool:
    """Labels in another order do harm where they differ, and none where all are the same."""
    x, y = slope_case(random)
    settings = {"steps": 20, "step_size": 0.02, "transform": still, "views": 2}
    try:
        mixed = on_a_slope(solution, x, y, **settings)
        alike = on_a_slope(solution, x[y == 0], y[y == 0], **settings)
    except Mistake:
        return False
    return bool(mixed.wrong.any() and not alike.wrong.any())


def _under_rotations(
    solution: Solution,
    x: Tensor,
    y: Tensor,
    *,
    w: Tensor,
    bias: float,
    turns: int,
    best: Tensor,
    hint: str,
) -> None:
    """The attack must move x along `best`. `hint` is given if no commoner mistake shows."""
    eps = 0.1
    steps = 20
    views = 16
    rotate = Toy("random rotation", _rotate, turns)
    trial = Trial.run(
        solution,
        x + eps * best,
        model=linear(w, bias),
        x=x,
        y=y,
        eps=eps,
        steps=steps,
        step_size=eps / 4,
        transform=rotate,
        views=views,
    )
    trial.require_ball()
    progress = ((trial.got - x) * best).flatten(1).mean(1) / eps
    if progress.mean() > 0.8:
        return

    worst = progress == progress.min()
    if not rotate.shown:
        trial.forbid(worst, "transform is never called")
    if sum(map(len, rotate.shown)) < len(x) * steps * views / 2:
        trial.forbid(worst, "too few views; draw `views` new ones at every step")
    unturned = "the gradient is taken for the view; take it for the point, through transform"
    trial.suspect(x + eps * uphill(w, y), unturned)
    trial.forbid(worst, hint)
