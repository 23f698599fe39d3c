"""What the playground's screens show. Each method takes the page's controls and returns JSON."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import advlab
from advlab import text
from advlab.algorithms.pgd import step_l2
from advlab.core import checks
from advlab.core.rows import per_row, size
from advlab.core.seeds import Random, derive
from advlab.course import digits, reviews, sources
from advlab.demos import OwnAttack
from advlab.text.spans import tokens

SIDE = 16
EXAMPLES = 50  # digits and reviews on offer
FIRST_EPS = 0.08  # with which the page opens
VIEWS = 20  # photographs of each image
STEPS = 20  # of PGD
REACH = 2  # the slice extends this many eps from x
GRID = 41  # the model is run on GRID x GRID points of the slice
LONGEST_REVIEW = 1000  # characters
MOST_SWAPS = 25  # the attack's time grows with the review's length times the square of this

Json = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """One image to attack."""

    model: nn.Module
    x: Tensor
    y: Tensor
    target: int | None

    def seen(self, images: Tensor, by: nn.Module | None = None) -> list[Json]:
        """What the model, or another, makes of each image."""
        model = self.model if by is None else by
        outcome = advlab.evaluate(model, images, self.y.expand(len(images)), images, self.target)
        return [
            {
                "pixels": images[i].flatten().tolist(),
                "p": outcome.logits[i].softmax(0).tolist(),
                "digit": int(outcome.prediction[i]),
                "fooled": bool(outcome.success[i]),
            }
            for i in range(len(images))
        ]


class Screens:
    def __init__(self, own_attack: OwnAttack | None = None) -> None:
        torch.set_num_threads(1)  # more threads only slow a single small image down
        models = sources.load("models")
        self.own_attack = own_attack
        if own_attack:  # a faulty one is refused before the other models train
            own_attack(models.load_model_a(), *digits(1), FIRST_EPS)
        self.models: dict[str, nn.Module] = {}
        for name, title in models.FULL_NAMES.items():
            shown = f"{title} ({name})" if title in self.models else title
            self.models[shown] = models.load(name)
        corpus = reviews.make_reviews(2000, seed=derive(0, "train"))
        self.sentiment = text.BagOfWords.fit(*corpus)  # script 04's model

    def examples(self) -> Json:
        x, y = digits(EXAMPLES)
        return {
            "models": list(self.models),
            "own_attack": self.own_attack.name if self.own_attack else None,
            "digits": x.flatten(1).tolist(),
            "labels": y.tolist(),
            "reviews": reviews.make_reviews(EXAMPLES, seed=derive(0, "test"))[0],
            "synonyms": reviews.SYNONYMS,
        }

    def attack(self, problem: Json, attack: str, norm: str, amount: Any, place: list[int]) -> Json:
        """`amount` is eps, C&W's kappa, the most pixels, or the side of the sticker at `place`."""
        posed = self._problem(**problem)
        ours = {}
        if attack == "own" and self.own_attack:
            x_adv = self.own_attack(posed.model, posed.x, posed.y, amount)
            for name in "FGSM", "PGD":
                [ours[name]] = posed.seen(_attacked(posed, name.lower(), "linf", amount))
        elif attack == "sticker":
            x_adv = _with_sticker(posed, amount, *place)
        else:
            x_adv = _attacked(posed, attack, norm, amount)

        both = torch.cat([posed.x, x_adv])
        others = {name: model for name, model in self.models.items() if model is not posed.model}
        views = [advlab.random_transform(one.repeat(VIEWS, 1, 1, 1), Random(0)) for one in both]
        return {
            "label": posed.y.item(),
            "images": posed.seen(both),
            "sizes": {norm: size(x_adv - posed.x, norm).item() for norm in ("linf", "l2", "l0")},
            "ours": ours,
            "others": {name: posed.seen(both, by=model) for name, model in others.items()},
            "views": [posed.seen(photographs) for photographs in views],
        }

    def steps(self, problem: Json, norm: str, eps: float, stride: float, at_random: bool) -> Json:
        """PGD's path with steps of `stride` eps, and the classes on a plane through x."""
        posed = self._problem(**problem)
        model = posed.model
        x = posed.x
        y = posed.y
        checks.positive(eps, "eps")
        ball: Json = {"eps": eps, "norm": norm, "target": posed.target, "step_size": stride * eps}
        points = [advlab.pgd(model, x, y, steps=0, random_start=at_random, **ball)]
        for _ in range(STEPS):
            points.append(advlab.pgd(model, x, y, steps=1, start=points[-1], **ball))
        path = torch.cat(points)

        axes = slice_axes(path[1] - path[0], path[-1] - x[0], norm).flatten(1)
        places = (path - x).flatten(1) @ axes.T / axes.square().sum(1).clamp_min(1) / eps
        return {
            "clean": posed.seen(x)[0],
            "path": posed.seen(path),
            "places": (places / REACH).tolist(),
            "ball": 1 / REACH,
            "regions": _regions(model, x, axes, REACH * eps).tolist(),
        }

    def review(self, review: str) -> Json:
        if not isinstance(review, str) or not review.strip():
            raise ValueError("Type a review first, or take an example.")
        words = tokens(review)
        swaps = sum(word in reviews.SYNONYMS for word in words)
        if len(review) > LONGEST_REVIEW or swaps > MOST_SWAPS:
            raise ValueError(
                f"Use at most {LONGEST_REVIEW} characters and {MOST_SWAPS} swappable words."
            )
        label = text.predict(self.sentiment, [review])
        [result] = text.synonym_attack(self.sentiment, [review], label, reviews.SYNONYMS)
        return {
            "known": sum(word in self.sentiment.weights for word in words),
            "edits": [edit._asdict() for edit in sorted(result.edits)],
            "positive": [result.before[1], result.after[1]],
            "fooled": result.success,
            "queries": result.queries,
        }

    def _problem(
        self, image: list[float], label: int | None, model: str, target: int | None
    ) -> Problem:
        """Until the user says what they drew, the attack starts from the model's own answer."""
        checks.choice(model, "model", self.models)
        network = self.models[model]
        x = checks.images(torch.tensor(image, dtype=torch.float32).view(1, 1, SIDE, SIDE))
        if not x.any():
            raise ValueError("The pad is empty. Draw a digit on it, or pick one.")
        y = network(x).argmax(1) if label is None else torch.tensor([label])
        if target == y.item():
            reason = "The model already reads this as" if label is None else "This is a"
            raise ValueError(f"{reason} {target}. Choose another target.")
        return Problem(network, x, y, target)


def _attacked(problem: Problem, attack: str, norm: str, amount: Any) -> Tensor:
    model = problem.model
    x = problem.x
    y = problem.y
    target = problem.target
    match attack, norm:
        case "noise", "linf":
            return advlab.random_signs(model, x, y, eps=amount)
        case "noise", "l2":  # 256 changes of eps / 16 have the L2 length eps
            return advlab.random_signs(model, x, y, eps=amount / SIDE)
        case "fgsm", "linf" | "l2":
            return advlab.fgsm(model, x, y, eps=amount, norm=norm, target=target)
        case "pgd", "linf" | "l2":
            return advlab.pgd(model, x, y, eps=amount, norm=norm, target=target, steps=STEPS)
        case "cw", "l2":  # with fewer steps than usual, to answer within a second
            return advlab.cw_l2(model, x, y, kappa=amount, target=target, rounds=6, steps=100)
        case "cw", "linf":
            return advlab.cw_linf(model, x, y, kappa=amount, target=target, rounds=15, steps=40)
        case "deepfool", "l2":
            return advlab.deepfool(model, x, y)
        case "l0", "l0":
            return advlab.greedy_l0(model, x, y, max_pixels=amount, target=target)
    raise ValueError(f"there is no attack {attack!r:.40} under the norm {norm!r:.40}")


def _with_sticker(problem: Problem, side: int, top: int, left: int) -> Tensor:
    mask = torch.zeros(SIDE, SIDE, dtype=torch.bool)
    mask[top : top + side, left : left + side] = True
    return advlab.patch_attack(
        problem.model,
        problem.x,
        problem.y,
        mask=mask,
        target=problem.target,
        transform=advlab.random_transform,
    )


def slice_axes(first_step: Tensor, delta: Tensor, norm: str) -> Tensor:
    """Split PGD's perturbation into what its first step began and the rest, each of norm 1.

    The parts are orthogonal, and under Linf they share no pixel. So their plane holds x and the
    result, and cuts the ball in an exact circle or square.
    """
    if norm == "linf":
        begun = delta * (first_step * delta > 0)
    else:
        begun = step_l2(first_step[None])[0] * (step_l2(first_step[None]) * delta).sum()
    parts = torch.stack([begun, delta - begun])
    return parts / per_row(size(parts, norm).clamp_min(1e-6), parts)


def _regions(model: nn.Module, x: Tensor, axes: Tensor, reach: float) -> Tensor:
    """The model's answers on the plane through x, interpolated between the points of a grid."""
    ticks = torch.linspace(-reach, reach, GRID)
    up, across = torch.meshgrid(ticks.flip(0), ticks, indexing="ij")
    plane = x + (torch.stack([across, up], 2) @ axes).view(-1, *x.shape[1:])
    with torch.no_grad():
        logits = model(plane.clamp(0, 1)).T.reshape(1, -1, GRID, GRID)
    smooth = F.interpolate(logits, 5 * GRID, mode="bilinear", align_corners=True)
    return smooth[0].max(0).indices
