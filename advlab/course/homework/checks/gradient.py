"""The checks of fgsm and pgd."""

from typing import Any

import torch
from torch import Tensor

from advlab.core.seeds import Random
from advlab.course.homework.checks.toys import Toy, brief, images, linear, two_classes, uphill
from advlab.course.homework.checks.trial import WRONG_SIGN, Solution, Trial, differs

ACCUMULATES = "gradients accumulate in .grad; use torch.autograd.grad on a detached copy"
SLOPE = images([0.5, -1, 1.5, -0.5])


def check_fgsm(solution: Solution, random: Random) -> None:
    _require_corner(solution, *slope_case(random))

    x, y = slope_case(random)
    trial = on_a_slope(solution, x, 1 - y)
    trial.forbid(trial.wrong, "the loss uses the model's prediction; use the true label y")
    trial = on_a_slope(solution, x, y)
    trial.forbid(trial.wrong, f"this is a second call with the same x, and {ACCUMULATES}")

    trial = _on_a_hill(solution, random)
    trial.forbid(trial.wrong, "FGSM is one step of size eps, along the gradient at x")

    _with_three_classes(solution, random)


def check_pgd(solution: Solution, random: Random, **options: Any) -> None:
    _require_corner(solution, *slope_case(random), steps=20, step_size=0.02, **options)

    steps = 70
    step_size = 0.005
    trial = _on_a_hill(solution, random, steps=steps, step_size=step_size, **options)
    trial.require_ball()
    missed = differs(trial.got, torch.as_tensor(trial.expected), 1.05 * step_size)

    model = trial.given["model"]
    moves = (trial.got - trial.given["x"]).abs()
    in_a_corner = (moves > trial.given["eps"] - step_size / 2).all()
    if model.gradients < steps / 2 or in_a_corner:
        trial.forbid(missed, "this is FGSM or too few steps; take each gradient at the new point")

    last_points = model.shown[-4:]
    if len({point.shape for point in last_points}) == 1:
        longest = torch.stack(last_points).diff(dim=0).abs().max()
        if not 0.9 * step_size < longest < 1.1 * step_size:
            trial.forbid(missed, "the steps do not have the length step_size")
    trial.forbid(missed, f"it swings past the peak of the loss, because {ACCUMULATES}")


def slope_case(random: Random) -> tuple[Tensor, Tensor]:
    """No example can be fooled within 0.1, so stopping at a success changes nothing."""
    x = images([0.5, 0.6, 0.2, 0.5], [0.6, 0.3, 0.8, 0.4], [0.95, 0.9, 0.1, 0], random=random)
    return x, torch.tensor([0, 1, 0])


def on_a_slope(solution: Solution, x: Tensor, y: Tensor, **options: Any) -> Trial:
    """On a linear model the best attack is a corner of the ball."""
    corner = (x + 0.1 * uphill(SLOPE, y)).clamp(0, 1)
    return Trial.run(solution, corner, model=linear(SLOPE, -0.25), x=x, y=y, eps=0.1, **options)


def _require_corner(solution: Solution, x: Tensor, y: Tensor, **options: Any) -> None:
    trial = on_a_slope(solution, x, y, **options)
    trial.suspect(x, "x comes back unchanged")
    trial.require_image()
    downhill = ((trial.got - x) * uphill(SLOPE, y)).flatten(1).sum(1) < -0.25
    if downhill[:2].all():
        trial.forbid(downhill, WRONG_SIGN)
    if options:
        trial.require_ball()
    trial.require_box()
    if trial.given["model"].gradients < options.get("steps", 0) / 2:
        trial.forbid(trial.wrong, "too few steps; take `steps` of them, each with a new gradient")
    hint = "not every pixel moves by eps; step along the sign of the cross-entropy's gradient"
    trial.forbid(trial.wrong, hint)


def _hill(peak: Tensor, x: Tensor) -> Tensor:
    return two_classes(-1 - 5 * (x - peak.flatten()).square().sum(1))


def _on_a_hill(solution: Solution, random: Random, **options: Any) -> Trial:
    """The loss peaks inside the ball, so a single step overshoots it."""
    peak = images([0.5, 0.4, 0.6, 0.5], random=random)
    x = peak + random.signs(4, 1, 2, 2) * (30 + random.integers(91, 4, 1, 2, 2)) / 1000
    y = torch.tensor([0, 0, 0, 0])
    eps = 0.15
    model = Toy(f"logits [0, -1 - 5 |x - {brief(peak)}|^2]", _hill, peak)
    one_step = x + eps * (peak - x).sign()
    expected = peak.expand_as(x) if "steps" in options else one_step
    return Trial.run(solution, expected, model=model, x=x, y=y, eps=eps, **options)


def _affine(w: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return x @ w.T + b


def _with_three_classes(solution: Solution, random: Random) -> None:
    """With two classes, every sensible loss has the same sign of gradient. With three, not."""
    x = images([0.5, 0.5, 0.5, 0.5], random=random)
    y = torch.tensor([0])
    eps = 0.1
    w = torch.tensor([[0.0, 0, 0, 0], [1, -1, 0, 0], [-1, 1, 1, -1]])
    b = torch.tensor([0.0, 3, 1]) - x.flatten() @ w.T
    model = Toy(f"logits [{', '.join(map(brief, w))}] x + {brief(b)}", _affine, w, b)

    # The gradient is p @ w, as w[y] is 0. A second softmax flips its last two signs.
    gradient = model.peek(x).softmax(1) @ w
    expected = x + eps * gradient.sign().view(x.shape)
    trial = Trial.run(solution, expected, model=model, x=x, y=y, eps=eps)
    hint = "another loss; give cross_entropy the logits, for it takes the softmax itself"
    trial.forbid(trial.wrong, hint)
