"""Checks of transfer, NES and the label-only attack. Queries are answered and counted here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import advlab
from advlab.core.rows import per_row, size
from advlab.core.seeds import Random
from advlab.course.homework.marking import (
    Crash,
    Reply,
    Solution,
    Toy,
    Trial,
    brief,
    explained,
    images,
    linear,
    two_classes,
)
from advlab.course.homework.white_box import WRONG_SIGN, uphill

GRADIENTS = "gradients used in a black-box task"
UNMIRRORED = 0.78  # one-sided differences gain 0.83 here, and a fresh u in the second probe 0.72


def _by_queries(
    solution: Solution, answer: Callable[[Tensor], Tensor], expected: Tensor, **given: Any
) -> Trial:
    """Run solution(ask, *given), where ask counts the queries and gives no gradient."""
    x, budget, used, wanted_gradient = given["x"], given["budget"], 0, False

    def ask(points: Tensor) -> Tensor:
        nonlocal used, wanted_gradient
        if not isinstance(points, Tensor) or points.shape[1:] != x.shape[1:]:
            hint = "a query is a tensor of images; add or merge leading dimensions"
            seen = str(tuple(points.shape) if isinstance(points, Tensor) else points)
            raise explained(hint, given, f"queries of shape {('M', *x.shape[1:])}", seen)
        used, wanted_gradient = used + len(points), wanted_gradient or points.requires_grad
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
    y, eps = torch.tensor([0, 1, 0, 1]), 0.05
    direction, steepness = random.signs(4, 1, 8, 8), torch.tensor([0.1, 0.005, 0.005, 0.005])
    x = (200 + random.integers(600, 4, 1, 8, 8)) / 1000
    x[:, 0, 0, :2] = 0.5 + 0.5 * direction[:, 0, 0, :2]  # these can only leave [0, 1]
    asked: list[Tensor] = []

    def scores(points: Tensor) -> Tensor:
        row = (points[:, None] - x).flatten(2).norm(dim=2).argmin(1)
        asked.append(points[row == 0].flatten(1))
        gain = steepness[row] * ((points - x[row]) * direction[row]).flatten(1).sum(1).double()
        return two_classes((1 - 2 * y[row]) * (gain - 1)).log_softmax(1).float()

    best = (x + eps * direction).clamp(0, 1)
    trial = _by_queries(solution, scores, best, x=x, y=y, eps=eps, budget=2000)
    trial.require_ball()
    progress = ((trial.got - x) * direction).flatten(1).mean(1) / eps
    mean, worst = progress.mean(), progress == progress.min()
    faults = {
        WRONG_SIGN: mean < -0.4,
        "one loss for the whole batch; weight each u by its own example's difference of "
        "losses": mean < 0.5 < progress[0] and progress[1:].mean() < 0.25,
        "the estimate is poor; weight each u by its difference of losses, draw new u at every "
        "step, and step along the sign": mean < 0.5,
        "the two probes of a pair are not mirrored, which wastes half of the queries; use the "
        "same u in both": mean < UNMIRRORED and not _mirrored(torch.cat(asked)[:1000, 2:]),
    }
    for hint, found in faults.items():
        trial.forbid(worst & found, hint, gain=progress)


def _mirrored(points: Tensor) -> bool:
    """If p + u and p + v were asked, and so were p - v and p - u, one difference occurs twice."""
    points = points.double()
    matches = [torch.cdist(points + step, points) < 1e-5 for step in points[2:6].diff(dim=0)]
    return any(match.sum() > 1 for match in matches)


def check_label_only(solution: Solution, random: Random) -> None:
    rows = [0.2, 0.7, 0.1, 0.5], [0.6, 0.3, 0.9, 0.4], [0.5, 0.6, 0.45, 0.3], [1, 0, 0.7, 0.1]
    x, y = images(*rows, random=random), torch.tensor([0, 1, 0, 1])
    model = linear(images([1.0, -2, 3, -1]), -0.5 - int(random.integers(100)) / 100)
    start = x.roll(-1, 0)
    here, there = advlab.margin(model.peek(x), y), advlab.margin(model.peek(start), y)
    crossing = x + per_row(here / (here - there), x) * (start - x)
    trial = _by_queries(
        solution, lambda q: model.peek(q).argmax(1), crossing, x=x, y=y, start=start, budget=12
    )
    trial.require_box()
    hint = "the result is still classified correctly; return the misclassified end of the interval"
    trial.forbid(advlab.margin(model.peek(trial.got), y) > 1e-6, hint)
    distance, least, length = (size(point - x, "l2") for point in (trial.got, crossing, start))
    hint = "far from the boundary; halve each example's own interval with every query"
    trial.forbid(distance > least + length / 100, hint, distance=distance)


def check_transfer(solution: Solution, random: Random, *, disjoint: bool) -> None:
    """`train` notes what it is given, and hands out linear models that agree only in part."""
    x_train, y_train = random.uniform(40, 1, 2, 2), random.integers(2, 40)
    weights, y, eps = [images([1.0, 1, 1, -1]), images([1.0, 1, 1, 1])], torch.arange(20) % 2, 0.1
    x, step = torch.full((20, 1, 2, 2), 0.5), float(random.uniform(low=0.021, high=0.025))
    x[:, 0, 0, 0] += (0.015 + step * torch.arange(20)) * (2 * y - 1)
    trained: list[tuple[Toy, Tensor, str, set[int]]] = []
    rates = []

    def require(holds: object, hint: str, expected: object, got: object) -> None:
        if not holds:
            raise explained(hint, {"training images": 40, "eps": eps}, brief(expected), brief(got))

    def train(architecture: str, x: Tensor, y: Tensor) -> Toy:
        require(len(trained) < 2, "train one surrogate and one victim", "2 models", "a third")
        require(len(x), "the split leaves a model without data", "training images", "none")
        rows = torch.cdist(x.flatten(1), x_train.flatten(1)).argmin(1)
        hint = "images and labels are split differently"
        require(torch.equal(y.long(), y_train[rows]), hint, y_train[rows], y)
        w = weights[len(trained)]
        trained.append((linear(w, -0.5 * w.sum().item()), w, architecture, set(rows.tolist())))
        return trained[-1][0]

    def attack(*args: Any) -> Reply:
        result, after = solution(train, x_train, y_train, *args)
        is_pair = isinstance(result, list) and len(result) == 2
        require(is_pair, "return both results", "(x_adv, share)", result)
        rates.append(result[1].item() if isinstance(result[1], Tensor) else result[1])
        return Reply(result[0], after[3:])

    trial = Trial.run(attack, "the surrogate's worst case", x=x, y=y, eps=eps)
    require(len(trained) == 2, "train one surrogate and one victim", "2 models", len(trained))
    trained.sort(key=lambda one: -one[0].gradients)  # the surrogate comes first
    models, slopes, kinds, data = zip(*trained, strict=True)
    hint = f"{GRADIENTS}; attack the surrogate alone"
    require(not models[1].gradients, hint, "gradients of one model", "gradients of both")
    wanted = ("cnn" if disjoint else "mlp", "cnn")
    require(kinds == wanted, "wrong architectures", f"surrogate and victim {wanted}", kinds)
    sizes, shared = [len(rows) for rows in data], len(data[0] & data[1])
    if disjoint:
        require(not shared, "the training sets overlap", "no shared image", f"{shared} shared")
        require(min(sizes) >= 16, "the split is not in halves", "[20, 20] images", sizes)
    else:
        require(shared == 40, "both models get all the data", "[40, 40] images", sizes)

    trial.require_ball()
    hit = [model.peek(trial.got).argmax(1) != y for model in models]
    progress = ((trial.got - x) * uphill(slopes[0], y)).flatten(1).mean(1) / eps
    trial.forbid(~hit[0] & (progress < 0.9), "the attack on the surrogate is weak; check your pgd")
    (rate,), (own, share) = rates, [wrong.float().mean().item() for wrong in hit]

    def equals(value: float) -> bool:
        return isinstance(rate, int | float) and abs(rate - value) < 1e-4

    hint = "return the share of the batch, from 0 to 1, that the victim gets wrong"
    if equals(own):
        hint = "this is the surrogate's error; measure the victim's"
    elif equals(1 - share):
        hint = "this is the victim's accuracy; return its error"
    require(equals(share), hint, f"a share of {share:.2f}", rate)
