"""Checks of the projections, FGSM, PGD, EOT, the margin and C&W, where the answer is known.

The toys' formulas are plain functions, because they are pickled for the student's process.
"""

from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import advlab
from advlab.core.rows import per_row, size
from advlab.core.seeds import Random
from advlab.course.homework.marking import (
    Mistake,
    Solution,
    Toy,
    Trial,
    brief,
    differs,
    explained,
    images,
    linear,
    two_classes,
)

WRONG_SIGN = "wrong sign; an attack climbs the loss of the true label"
ACCUMULATES = "gradients accumulate in .grad; use torch.autograd.grad on a detached copy"
MASKED = "logits masked by multiplication; the 0 beats negative logits, so mask with -inf"
SLOPE = images([0.5, -1, 1.5, -0.5])


def _onto_ball(delta: Tensor, eps: float, norm: str) -> Tensor:
    """The exact projection of delta, at a scale where [0, 1] is out of reach."""
    centre = torch.full_like(delta, 0.5, dtype=torch.float64)
    nearest = advlab.project(centre + delta.double() / 100, centre, eps=eps / 100, norm=norm)
    return (100 * (nearest - centre)).to(delta)


def check_projection(norm: str, solution: Solution, random: Random) -> None:
    # Two examples outside the ball, one inside, and one at its centre.
    rows = [0.3, -0.4, 0, 0], [-0.1, 0.1, 0.3, -0.2], [0.05, 0, -0.03, 0], [0.0] * 4
    _away_from_the_box(norm, solution, images(*[[0.5] * 4] * 4), images(*rows, random=random), 0.25)
    x = random.uniform(6, 3, 4, 5, low=0.4, high=0.6)
    delta = random.uniform(*x.shape, low=-0.3, high=0.3) * per_row(torch.logspace(0, -2, 6), x)
    _away_from_the_box(norm, solution, x, delta, 0.1 if norm == "linf" else 0.7)

    x, point, eps = images([0.95, 0, 0.5, 0.5], random=random), images([1.4, -0.3, 0.8, 0.5]), 0.4
    expected = (x + _onto_ball(point - x, eps, norm)).clamp(0, 1)
    clipped_first = x + _onto_ball(point.clamp(0, 1) - x, eps, norm)
    exact = advlab.project(point, x, eps=eps, norm=norm)
    trial = Trial.run(solution, expected, point=point, x=x, eps=eps)
    trial.require_box()
    wrong = trial.wrong & differs(trial.got, clipped_first) & differs(trial.got, exact)
    trial.forbid(wrong, "project on the ball first, and then clip to [0, 1]")


def _away_from_the_box(norm: str, solution: Solution, x: Tensor, delta: Tensor, eps: float) -> None:
    expected, length = x + _onto_ball(delta, eps, norm), size(delta, norm)
    trial = Trial.run(solution, expected, point=x + delta, x=x, eps=eps)
    trial.suspect(expected - x, "it returns delta; return x + delta")
    trial.suspect(x + delta, "the point is not moved; the ball lies around x, not around point")
    as_one = x + _onto_ball(delta.view(1, -1), eps, norm).view(x.shape)
    trial.suspect(as_one, "one norm for the whole batch; take one for each example")
    rescaled = x + delta * per_row(eps / length, x).clamp_max(1)
    trial.suspect(rescaled, "delta is rescaled, which gives the nearest point in the L2 ball only")
    distance = size(trial.got - x, norm)
    if norm == "l1":
        hint = "t is wrong; sum |delta| over all of C, H and W; raise t while the sum exceeds eps"
        trial.forbid((length > eps) & ((distance / eps - 1).abs() > 0.01), hint, distance=distance)
    trial.forbid(trial.wrong & (length <= eps), "a point inside the ball is moved; it must stay")
    hint = "not the nearest point; the norm runs over all of C, H and W, and delta keeps its signs"
    trial.forbid(trial.wrong, hint, distance=distance)


def uphill(w: Tensor, y: Tensor) -> Tensor:
    """The sign of the loss's gradient for logits [0, w.x + b]."""
    return per_row(1.0 - 2 * y, w) * w.sign()


def _slope_case(random: Random) -> tuple[Tensor, Tensor]:
    """No example can be fooled within 0.1, so stopping at a success changes nothing."""
    x = images([0.5, 0.6, 0.2, 0.5], [0.6, 0.3, 0.8, 0.4], [0.95, 0.9, 0.1, 0], random=random)
    return x, torch.tensor([0, 1, 0])


def _on_a_slope(solution: Solution, x: Tensor, y: Tensor, **options: Any) -> Trial:
    """On a linear model the best attack is a corner of the ball."""
    corner = (x + 0.1 * uphill(SLOPE, y)).clamp(0, 1)
    return Trial.run(solution, corner, model=linear(SLOPE, -0.25), x=x, y=y, eps=0.1, **options)


def _require_corner(solution: Solution, x: Tensor, y: Tensor, **options: Any) -> None:
    trial = _on_a_slope(solution, x, y, **options)
    trial.suspect(x, "x comes back unchanged")
    trial.suspect(torch.as_tensor(trial.expected) - x, "it returns delta; return x + delta")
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
    peak, eps, y = images([0.5, 0.4, 0.6, 0.5], random=random), 0.15, torch.tensor([0] * 4)
    x = peak + random.signs(4, 1, 2, 2) * (30 + random.integers(91, 4, 1, 2, 2)) / 1000
    model = Toy(f"logits [0, -1 - 5 |x - {brief(peak)}|^2]", _hill, peak)
    expected = peak.expand_as(x) if options else x + eps * (peak - x).sign()
    return Trial.run(solution, expected, model=model, x=x, y=y, eps=eps, **options)


def _affine(w: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return x @ w.T + b


def check_fgsm(solution: Solution, random: Random) -> None:
    _require_corner(solution, *_slope_case(random))
    x, y = _slope_case(random)
    trial = _on_a_slope(solution, x, 1 - y)
    trial.forbid(trial.wrong, "the loss uses the model's prediction; use the true label y")
    trial = _on_a_slope(solution, x, y)
    trial.forbid(trial.wrong, f"this is a second call with the same x, and {ACCUMULATES}")
    trial = _on_a_hill(solution, random)
    trial.forbid(trial.wrong, "FGSM is one step of size eps, along the gradient at x")

    # With two classes, every sensible loss has the same sign of gradient. With three, not.
    w = torch.tensor([[0.0, 0, 0, 0], [1, -1, 0, 0], [-1, 1, 1, -1]])
    x, y, eps = images([0.5] * 4, random=random), torch.tensor([0]), 0.1
    b = torch.tensor([0.0, 3, 1]) - x.flatten() @ w.T
    model = Toy(f"logits [{', '.join(map(brief, w))}] x + {brief(b)}", _affine, w, b)
    # The gradient is p @ w, as w[y] is 0. A second softmax flips its last two signs.
    expected = x + eps * (model.peek(x).softmax(1) @ w).sign().view(x.shape)
    trial = Trial.run(solution, expected, model=model, x=x, y=y, eps=eps)
    hint = "another loss; give cross_entropy the logits, for it takes the softmax itself"
    trial.forbid(trial.wrong, hint)


def check_pgd(solution: Solution, random: Random, **options: Any) -> None:
    _require_corner(solution, *_slope_case(random), steps=20, step_size=0.02, **options)
    step_size = 0.005
    trial = _on_a_hill(solution, random, steps=70, step_size=step_size, **options)
    trial.require_ball()
    missed = differs(trial.got, torch.as_tensor(trial.expected), 1.05 * step_size)
    model, moves = trial.given["model"], (trial.got - trial.given["x"]).abs()
    if model.gradients < 35 or (moves > trial.given["eps"] - step_size / 2).all():
        trial.forbid(missed, "this is FGSM or too few steps; take each gradient at the new point")
    if len({point.shape for point in model.shown[-4:]}) == 1:
        longest = torch.stack(model.shown[-4:]).diff(dim=0).abs().max()
        if not 0.9 * step_size < longest < 1.1 * step_size:
            trial.forbid(missed, "the steps do not have the length step_size")
    trial.forbid(missed, f"it swings past the peak of the loss, because {ACCUMULATES}")


def _rotate(turns: int, x: Tensor) -> Tensor:
    order = (torch.arange(4) + torch.randint(turns, (len(x), 1))) % 4
    return x.gather(1, order).view(-1, 1, 2, 2)


def check_eot(solution: Solution, random: Random) -> None:
    still = Toy("no change", _rotate, 1)
    try:
        check_pgd(solution, random, transform=still, views=2)
    except Mistake as mistake:
        x, y = _slope_case(random)
        settings = {"steps": 20, "step_size": 0.02, "transform": still, "views": 2}
        with suppress(Mistake):  # labels in another order do no harm where all are the same
            if _on_a_slope(solution, x, y, **settings).wrong.any() and not (
                _on_a_slope(solution, x[::2], y[::2], **settings).wrong.any()
            ):
                hint = "labels misaligned with the views; use repeat, or repeat_interleave, on both"
                mistake = Mistake(*mistake.args[:3], f"Likely mistake: {hint}.")
        raise mistake from None

    # In most views a pixel has weight -0.1, but its mean weight is positive.
    w = images([0.9, -0.1, -0.1, -0.1])
    x, y = images(*[[0.2] * 4, [0.8] * 4] * 4, random=random), torch.tensor([0, 1] * 4)
    hint = "average the gradients of all views first, and take the sign afterwards"
    _under_rotations(solution, x, y, w, uphill(w.abs(), y), hint, bias=-0.3, turns=4)

    # One view has nearly all of the loss, and the other would outweigh it in a mean of logits.
    w = images([5.0, -10, 5, -10])
    x, y = images(*[[0.8, 0.2] * 2] * 8, random=random), torch.tensor([0] * 8)
    hint = "take the cross-entropy of each view, and average those; not the logits or the images"
    _under_rotations(solution, x, y, w, uphill(w, y), hint, bias=-10, turns=2)


def _under_rotations(
    solution: Solution, x: Tensor, y: Tensor, w: Tensor, direction: Tensor, hint: str,
    *, bias: float, turns: int,
) -> None:  # fmt: skip
    """The attack must move x along `direction`. `hint` is given if no commoner mistake shows."""
    eps, steps, views, rotate = 0.1, 20, 16, Toy("random rotation", _rotate, turns)
    trial = Trial.run(
        solution, x + eps * direction, model=linear(w, bias), x=x, y=y, eps=eps, steps=steps,
        step_size=eps / 4, transform=rotate, views=views,
    )  # fmt: skip
    trial.require_ball()
    progress = ((trial.got - x) * direction).flatten(1).mean(1) / eps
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


def check_margin(solution: Solution, random: Random) -> None:
    positive = torch.tensor([[5.0, 2, 1], [1, 3, 7], [2, 6, 4], [4, 4, 1]])
    positive += random.integers(900, 4, 1) / 100
    labels, many = torch.tensor([0, 1, 1, 0]), 20 * random.normal(10, 10)
    for logits, y in (positive, labels), (positive - 20, labels), (many, torch.arange(10)):
        expected, true = advlab.margin(logits, y), F.one_hot(y, logits.shape[1])
        own = (logits * true).sum(1)
        trial = Trial.run(solution, expected, logits=logits, y=y)
        trial.suspect(-expected, "wrong sign; the margin is positive when the model is right")
        trial.suspect(own - (logits * (1 - true)).amax(1), MASKED)
        trial.suspect(own - logits.amax(1), "the maximum includes the true class")
        trial.suspect(expected.clamp_min(0), "the margin is clipped at 0; leave that to cw_l2")
        trial.suspect(advlab.margin(logits.softmax(1), y), "it uses probabilities; use the logits")
        trial.forbid(trial.wrong, "the rival is the largest logit other than y's, in each row")
    if not solution(positive.requires_grad_(), labels).value.requires_grad:
        hint = "the gradient is cut by .item(), .detach() or a new tensor"
        raise explained(hint, {"logits": positive}, "a differentiable result", "a constant")


def check_cw_l2(solution: Solution, random: Random) -> None:
    # The boundary is a plane. The last pixel sets the logits' scale, and so the c needed.
    x = images(
        [0.3, 0.6, 0.5, 0, 1, 0.5, 0.5, 0.4],
        [0.7, 0.5, 0.6, 0.5, 0.5, 0.5, 0.5, 0.1],
        [0.3, 0.5, 0.4, 0.5, 0.5, 0.5, 0.5, 0.9],
        random=random,
    )
    try:
        _closest_points(solution, x, offset=-10)
    except Mistake as mistake:
        if "wrong sign" not in str(mistake):
            raise
        _closest_points(solution, x, offset=10)  # raises, unless only negative logits were at fault
        raise Mistake(*mistake.args[:3], f"Likely mistake: {MASKED}.") from None
    _closest_points(
        solution, x, offset=-10, rounds=1
    )  # with c far too large, last is far from best


def _tilted_plane(w: Tensor, offset: float, x: Tensor) -> Tensor:
    """In the first example, pixels 5 and 6 stretch the margin without moving the boundary."""
    scale = torch.where(x[:, 7] < 0.25, 10, torch.where(x[:, 7] < 0.65, 1, 0.01))
    z = x @ w - 1.4
    tilted = z * (4 * (x[:, 6] - 0.5)).exp()  # leads DeepFool to a point 15 to 30% too far off
    tilted = tilted + 100 * x[:, 5] * (z - 0.05).relu()  # lures only a margin that is not clipped
    z = tilted.where(scale == 1, z)
    return scale[:, None] * (torch.stack([0 * z, z, 0 * z - 50], 1) + offset)


def _closest_points(solution: Solution, x: Tensor, offset: float, rounds: int = 9) -> None:
    w, y = torch.tensor([4, -2, 1, 0.3, -0.3, 0, 0, 0]), torch.tensor([0, 1, 0])
    text = f"a boundary at {brief(w)}.x = 1.4, logits near {offset} times 1, 10 or 0.01"
    model, signed = Toy(text, _tilted_plane, w, offset), (x.flatten(1) @ w - 1.4) / w.norm()
    nearest, gap = x - (signed[:, None] * w / w.norm()).view(x.shape), signed.abs()
    trial = Trial.run(solution, nearest, model=model, x=x, y=y, steps=100, rounds=rounds)
    trial.require_box()

    shown, first = torch.cat([*model.shown, trial.got.flatten(1)]), torch.tensor([1, 0, 0]) > 0
    own = shown[~((shown[:, 7] - 0.45).abs() > 0.2)]  # the first example's, and any with NaN
    stuck = (own[:, 3] == 0).all() | (own[:, 4] == 1).all() | own.isnan().any()
    distance = size(trial.got - x, "l2")
    fooled = advlab.margin(model.peek(trial.got), y) < 1e-6 * model.peek(x).abs().amax(1)

    def closest_shown(depth: float) -> Tensor:
        logits, distances = model.peek(shown), (shown - x.flatten(1)[:, None]).norm(dim=2)
        errs = logits.amax(1) - logits.T[y] > depth
        near = distances < 1.8 * gap[:, None]  # further off, it may be another example's
        return distances.where(errs & near, torch.inf).amin(1)

    lost = closest_shown(0).isfinite() & ~fooled
    beaten = distance > 1.01 * closest_shown(1e-3)  # a solution may ask for a little depth
    faults = {
        "the model's gradient never reaches w": ~fooled & (model.gradients == 0),
        "an infinite tanh start: atanh(-1) and atanh(1) freeze pixels of 0 and 1; "
        "start from atanh(0.99 * (2 * x - 1))": first & stuck,
        "the last iterate instead of the best; the model was shown a closer misclassified "
        "point": lost | beaten,
        "wrong sign; minimise the distance plus c times the margin": ~fooled & ~fooled.any(),
        "c is too small here; raise it, for each example, after a round that fails": ~fooled,
        "the search runs on far beyond the boundary; clip the margin at 0, and zero the "
        "gradient at each step": first & (own[:, 5] > 0.75).any(),
        "on the boundary, but not at its closest point; minimise the distance with Adam, "
        "and lower c for each example after a success": distance > 1.1 * gap,
    }
    for hint, rows in list(faults.items())[: 3 if rounds == 1 else None]:  # one round may fail
        trial.forbid(rows, hint, misclassified=fooled.int(), distance=distance, least=gap)
