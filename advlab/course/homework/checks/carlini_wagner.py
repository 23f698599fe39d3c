"""The checks of margin and cw_l2."""

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.core.rows import size
from advlab.core.seeds import Random
from advlab.course.homework.checks.toys import Toy, brief, images, margin
from advlab.course.homework.checks.trial import Solution, Trial, explained, with_hint
from advlab.course.homework.faults import Mistake

MASKED = "logits masked by multiplication; the 0 beats negative logits, so mask with -inf"


def check_margin(solution: Solution, random: Random) -> None:
    positive = torch.tensor([[5.0, 2, 1], [1, 3, 7], [2, 6, 4], [4, 4, 1]])
    positive += random.integers(900, 4, 1) / 100
    y = torch.tensor([0, 1, 1, 0])
    _require_margins(solution, positive, y)
    _require_margins(solution, positive - 20, y)
    _require_margins(solution, 20 * random.normal(10, 10), torch.arange(10))

    if not solution(positive.requires_grad_(), y).value.requires_grad:
        hint = "the gradient is cut by .item(), .detach() or a new tensor"
        raise explained(hint, {"logits": positive}, "a differentiable result", "a constant")


def _require_margins(solution: Solution, logits: Tensor, y: Tensor) -> None:
    expected = margin(logits, y)
    true = F.one_hot(y, logits.shape[1])
    own = (logits * true).sum(1)
    trial = Trial.run(solution, expected, logits=logits, y=y)
    trial.suspect(-expected, "wrong sign; the margin is positive when the model is right")
    trial.suspect(own - (logits * (1 - true)).amax(1), MASKED)
    trial.suspect(own - logits.amax(1), "the maximum includes the true class")
    trial.suspect(expected.clamp_min(0), "the margin is clipped at 0; leave that to cw_l2")
    trial.suspect(margin(logits.softmax(1), y), "it uses probabilities; use the logits")
    trial.forbid(trial.wrong, "the rival is the largest logit other than y's, in each row")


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
        raise with_hint(mistake, MASKED) from None

    # After one round with c far too large, the last point is far from the best.
    _closest_points(solution, x, offset=-10, rounds=1)


def _tilted_plane(w: Tensor, offset: float, x: Tensor) -> Tensor:
    """In the first example, pixels 5 and 6 stretch the margin without moving the boundary."""
    scale = torch.where(x[:, 7] < 0.25, 10, torch.where(x[:, 7] < 0.65, 1, 0.01))
    z = x @ w - 1.4
    tilted = z * (4 * (x[:, 6] - 0.5)).exp()  # leads DeepFool to a point 15 to 30% too far off
    tilted = tilted + 100 * x[:, 5] * (z - 0.05).relu()  # lures only a margin that is not clipped
    z = tilted.where(scale == 1, z)
    return scale[:, None] * (torch.stack([0 * z, z, 0 * z - 50], 1) + offset)


def _closest_points(solution: Solution, x: Tensor, offset: float, rounds: int = 9) -> None:
    y = torch.tensor([0, 1, 0])
    w = torch.tensor([4, -2, 1, 0.3, -0.3, 0, 0, 0])
    text = f"a boundary at {brief(w)}.x = 1.4, logits near {offset} times 1, 10 or 0.01"
    model = Toy(text, _tilted_plane, w, offset)
    signed = (x.flatten(1) @ w - 1.4) / w.norm()
    nearest = x - (signed[:, None] * w / w.norm()).view(x.shape)
    least = signed.abs()

    trial = Trial.run(solution, nearest, model=model, x=x, y=y, steps=100, rounds=rounds)
    trial.require_box()
    distance = size(trial.got - x, "l2")
    fooled = margin(model.peek(trial.got), y) < 1e-6 * model.peek(x).abs().amax(1)
    shown = torch.cat([*model.shown, trial.got.flatten(1)])

    def forbid(rows: Tensor, hint: str) -> None:
        trial.forbid(rows, hint, misclassified=fooled.int(), distance=distance, least=least)

    def closest_shown(depth: float) -> Tensor:
        """For each example, the distance of the closest misclassified point that the model saw."""
        logits = model.peek(shown)
        errs = logits.amax(1) - logits.T[y] > depth
        distances = (shown - x.flatten(1)[:, None]).norm(dim=2)
        near = distances < 1.8 * least[:, None]  # further off, it may be another example's
        return distances.where(errs & near, torch.inf).amin(1)

    if model.gradients == 0:
        forbid(~fooled, "the model's gradient never reaches w")

    first = torch.tensor([True, False, False])
    path = shown[~((shown[:, 7] - 0.45).abs() > 0.2)]  # the first example's, and any with NaN
    if (path[:, 3] == 0).all() or (path[:, 4] == 1).all() or path.isnan().any():
        hint = "an infinite tanh start: atanh(-1) and atanh(1) freeze pixels of 0 and 1"
        forbid(first, f"{hint}; start from atanh(0.99 * (2 * x - 1))")

    lost = closest_shown(0).isfinite() & ~fooled
    beaten = distance > 1.01 * closest_shown(1e-3)  # a solution may ask for a little depth
    hint = "the last iterate instead of the best; the model was shown a closer misclassified point"
    forbid(lost | beaten, hint)
    if rounds == 1:  # one round may fail
        return

    if not fooled.any():
        forbid(~fooled, "wrong sign; minimise the distance plus c times the margin")
    forbid(~fooled, "c is too small here; raise it, for each example, after a round that fails")
    if (path[:, 5] > 0.75).any():
        hint = "the search runs on far beyond the boundary"
        forbid(first, f"{hint}; clip the margin at 0, and zero the gradient at each step")
    forbid(
        distance > 1.1 * least,
        "on the boundary, but not at its closest point; minimise the distance with Adam, "
        "and lower c for each example after a success",
    )
