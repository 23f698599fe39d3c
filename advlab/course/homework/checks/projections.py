"""The check of project_linf, project_l2 and project_l1."""

import torch
from torch import Tensor

import advlab
from advlab.core.rows import per_row, size
from advlab.core.seeds import Random
from advlab.course.homework.checks.toys import images
from advlab.course.homework.checks.trial import RETURNS_DELTA, Solution, Trial, differs


def check_projection(norm: str, solution: Solution, random: Random) -> None:
    delta = images(
        [0.3, -0.4, 0, 0],  # outside the ball
        [-0.1, 0.1, 0.3, -0.2],  # outside too
        [0.05, 0, -0.03, 0],  # inside
        [0.0, 0, 0, 0],  # at its centre
        random=random,
    )
    _away_from_the_box(norm, solution, torch.full_like(delta, 0.5), delta, eps=0.25)

    # Images with several channels, and perturbations from large to small.
    x = random.uniform(6, 3, 4, 5, low=0.4, high=0.6)
    delta = random.uniform(*x.shape, low=-0.3, high=0.3) * per_row(torch.logspace(0, -2, 6), x)
    _away_from_the_box(norm, solution, x, delta, eps=0.1 if norm == "linf" else 0.7)

    _at_the_box(norm, solution, random)


def _onto_ball(delta: Tensor, eps: float, norm: str) -> Tensor:
    """The exact projection of delta, at a scale where [0, 1] is out of reach."""
    centre = torch.full_like(delta, 0.5, dtype=torch.float64)
    nearest = advlab.project(centre + delta.double() / 100, centre, eps=eps / 100, norm=norm)
    return (100 * (nearest - centre)).to(delta)


def _away_from_the_box(norm: str, solution: Solution, x: Tensor, delta: Tensor, eps: float) -> None:
    expected = x + _onto_ball(delta, eps, norm)
    length = size(delta, norm)
    trial = Trial.run(solution, expected, point=x + delta, x=x, eps=eps)

    trial.suspect(expected - x, RETURNS_DELTA)
    trial.require_image()
    trial.suspect(x + delta, "the point is not moved; the ball lies around x, not around point")
    as_one = x + _onto_ball(delta.view(1, -1), eps, norm).view(x.shape)
    trial.suspect(as_one, "one norm for the whole batch; take one for each example")
    rescaled = x + delta * per_row(eps / length, x).clamp_max(1)
    trial.suspect(rescaled, "delta is rescaled, which gives the nearest point in the L2 ball only")

    distance = size(trial.got - x, norm)
    if norm == "l1":
        off_the_surface = (distance / eps - 1).abs() > 0.01
        hint = "t is wrong; sum |delta| over all of C, H and W; raise t while the sum exceeds eps"
        trial.forbid((length > eps) & off_the_surface, hint, distance=distance)
    trial.forbid(trial.wrong & (length <= eps), "a point inside the ball is moved; it must stay")
    hint = "not the nearest point; the norm runs over all of C, H and W, and delta keeps its signs"
    trial.forbid(trial.wrong, hint, distance=distance)


def _at_the_box(norm: str, solution: Solution, random: Random) -> None:
    """Where the ball leaves [0, 1], the docstring's order and two others are all right."""
    x = images([0.95, 0, 0.5, 0.5], random=random)
    point = images([1.4, -0.3, 0.8, 0.5])
    eps = 0.4
    expected = (x + _onto_ball(point - x, eps, norm)).clamp(0, 1)
    clipped_first = x + _onto_ball(point.clamp(0, 1) - x, eps, norm)
    exact = advlab.project(point, x, eps=eps, norm=norm)

    trial = Trial.run(solution, expected, point=point, x=x, eps=eps)
    trial.require_box()
    wrong = trial.wrong & differs(trial.got, clipped_first) & differs(trial.got, exact)
    trial.forbid(wrong, "project on the ball first, and then clip to [0, 1]")
