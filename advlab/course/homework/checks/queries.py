"""The checks of nes and label_only. Their queries are answered and counted here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from advlab.core.rows import per_row, size
from advlab.core.seeds import Random
from advlab.course.homework.checks.toys import images, linear, margin, two_classes
from advlab.course.homework.checks.trial import WRONG_SIGN, Solution, Trial, explained
from advlab.course.homework.faults import Crash

GRADIENTS = "gradients used in a black-box task"
UNMIRRORED = 0.78  # one-sided differences gain 0.83 here, and a fresh u in the second probe 0.72


def _by_queries(
    solution: Solution, answer: Callable[[Tensor], Tensor], expected: Tensor, **given: Any
) -> Trial:
    """Run solution(ask, *given), where ask counts the queries and gives no gradient."""
    x = given["x"]
    budget = given["budget"]
    used = 0
    wanted_gradient = False

    def ask(points: Tensor) -> Tensor:
        nonlocal used, wanted_gradient
        if not isinstance(points, Tensor) or points.shape[1:] != x.shape[1:]:
            hint = "a query is a tensor of images; add or merge leading dimensions"
            seen = str(tuple(points.shape) if isinstance(points, Tensor) else points)
            raise explained(hint, given, f"queries of shape {('M', *x.shape[1:])}", seen)
        used += len(points)
        wanted_gradient |= points.requires_grad
        if used > budget * len(x):
            hint = "queries over budget; every image sent counts, also one that checks for success"
            raise explained(hint, given, f"at most {budget} x {len(x)} queries", f"{used} so far")
        return answer(points.detach())

    try:
        return Trial.run(solution, expected, ask=ask, **given)
    except Crash as crash:
        if wanted_gradient or "'function' object has no attribute" in crash.args[0]:
            hint = f"{GRADIENTS}; there is no model here, only answers to queries"
            raise explained(hint, given, "queries alone", crash.args[0]) from None
        raise


def check_nes(solution: Solution, random: Random) -> None:
    """Each example lies on its own slope. The first is steep, and drowns the others in a mean."""
    y = torch.tensor([0, 1, 0, 1])
    eps = 0.05
    direction = random.signs(4, 1, 8, 8)
    steepness = torch.tensor([0.1, 0.005, 0.005, 0.005])
    x = (200 + random.integers(600, 4, 1, 8, 8)) / 1000
    x[:, 0, 0, :2] = 0.5 + 0.5 * direction[:, 0, 0, :2]  # these can only leave [0, 1]
    asked: list[Tensor] = []  # the queries about the first example

    def scores(points: Tensor) -> Tensor:
        row = (points[:, None] - x).flatten(2).norm(dim=2).argmin(1)
        asked.append(points[row == 0].flatten(1))
        gain = steepness[row] * ((points - x[row]) * direction[row]).flatten(1).sum(1).double()
        return two_classes((1 - 2 * y[row]) * (gain - 1)).log_softmax(1).float()

    best = (x + eps * direction).clamp(0, 1)
    trial = _by_queries(solution, scores, best, x=x, y=y, eps=eps, budget=2000)
    trial.require_ball()
    progress = ((trial.got - x) * direction).flatten(1).mean(1) / eps
    mean = progress.mean()

    def fail(hint: str) -> None:
        trial.forbid(progress == progress.min(), hint, gain=progress)

    if mean < -0.4:
        fail(WRONG_SIGN)
    if mean < 0.5 < progress[0] and progress[1:].mean() < 0.25:
        fail(
            "one loss for the whole batch; weight each u by its own example's difference of losses"
        )
    if mean < 0.5:
        fail(
            "the estimate is poor; weight each u by its difference of losses, draw new u at every "
            "step, and step along the sign"
        )
    if mean < UNMIRRORED and not _mirrored(torch.cat(asked)[:1000, 2:]):
        fail(
            "the two probes of a pair are not mirrored, which wastes half of the queries; use the "
            "same u in both"
        )


def _mirrored(points: Tensor) -> bool:
    """If p + u and p + v were asked, and so were p - v and p - u, one difference occurs twice."""
    points = points.double()
    matches = [torch.cdist(points + step, points) < 1e-5 for step in points[2:6].diff(dim=0)]
    return any(match.sum() > 1 for match in matches)


def check_label_only(solution: Solution, random: Random) -> None:
    x = images(
        [0.2, 0.7, 0.1, 0.5],
        [0.6, 0.3, 0.9, 0.4],
        [0.5, 0.6, 0.45, 0.3],
        [1, 0, 0.7, 0.1],
        random=random,
    )
    y = torch.tensor([0, 1, 0, 1])
    model = linear(images([1.0, -2, 3, -1]), -0.5 - int(random.integers(100)) / 100)
    start = x.roll(-1, 0)
    here = margin(model.peek(x), y)
    there = margin(model.peek(start), y)
    crossing = x + per_row(here / (here - there), x) * (start - x)

    def labels(points: Tensor) -> Tensor:
        return model.peek(points).argmax(1)

    trial = _by_queries(solution, labels, crossing, x=x, y=y, start=start, budget=12)
    trial.require_box()
    hint = "the result is still classified correctly; return the misclassified end of the interval"
    trial.forbid(margin(model.peek(trial.got), y) > 1e-6, hint)

    distance = size(trial.got - x, "l2")
    allowed = size(crossing - x, "l2") + size(start - x, "l2") / 100
    hint = "far from the boundary; halve each example's own interval with every query"
    trial.forbid(distance > allowed, hint, distance=distance)
