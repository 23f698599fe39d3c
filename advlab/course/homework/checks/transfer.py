"""The check of transfer_data and transfer_architecture."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from advlab.core.seeds import Random
from advlab.course.homework.checks.queries import GRADIENTS
from advlab.course.homework.checks.toys import Toy, brief, images, linear, uphill
from advlab.course.homework.checks.trial import Reply, Solution, Trial, explained

TRAINING_IMAGES = 40
EPS = 0.1
SLOPES = [images([1.0, 1, 1, -1]), images([1.0, 1, 1, 1])]  # two models that agree only in part
TWO_MODELS = "train one surrogate and one victim"


@dataclass(frozen=True)
class Trained:
    """What the solution asked `train` for, and the model that it got."""

    architecture: str
    rows: set[int]  # of the training set
    slope: Tensor
    model: Toy


def check_transfer(solution: Solution, random: Random, *, disjoint: bool) -> None:
    x_train = random.uniform(TRAINING_IMAGES, 1, 2, 2)
    y_train = random.integers(2, TRAINING_IMAGES)

    # The examples lie further and further from the boundary.
    y = torch.arange(20) % 2
    x = torch.full((20, 1, 2, 2), 0.5)
    spacing = float(random.uniform(low=0.021, high=0.025))
    x[:, 0, 0, 0] += (0.015 + spacing * torch.arange(20)) * (2 * y - 1)

    trained: list[Trained] = []
    reported = None

    def train(architecture: str, x: Tensor, y: Tensor) -> Toy:
        _require(len(trained) < 2, TWO_MODELS, "2 models", "a third")
        _require(len(x) > 0, "the split leaves a model without data", "training images", "none")
        rows = torch.cdist(x.flatten(1), x_train.flatten(1)).argmin(1)
        hint = "images and labels are split differently"
        _require(torch.equal(y.long(), y_train[rows]), hint, y_train[rows], y)
        slope = SLOPES[len(trained)]
        model = linear(slope, -0.5 * slope.sum().item())
        trained.append(Trained(architecture, set(rows.tolist()), slope, model))
        return model

    def attack(*args: Any) -> Reply:
        nonlocal reported
        result, after = solution(train, x_train, y_train, *args)
        is_pair = isinstance(result, list) and len(result) == 2
        _require(is_pair, "return both results", "(x_adv, share)", result)
        x_adv, reported = result
        return Reply(x_adv, after[3:])

    trial = Trial.run(attack, "the surrogate's worst case", x=x, y=y, eps=EPS)
    _require(len(trained) == 2, TWO_MODELS, "2 models", len(trained))
    surrogate, victim = sorted(trained, key=lambda one: -one.model.gradients)
    _require_training(surrogate, victim, disjoint)

    trial.require_ball()
    fools_surrogate = surrogate.model.peek(trial.got).argmax(1) != y
    fools_victim = victim.model.peek(trial.got).argmax(1) != y
    progress = ((trial.got - x) * uphill(surrogate.slope, y)).flatten(1).mean(1) / EPS
    hint = "the attack on the surrogate is weak; check your pgd"
    trial.forbid(~fools_surrogate & (progress < 0.9), hint)
    _require_share(reported, fools_victim, fools_surrogate)


def _require(holds: bool, hint: str, expected: object, got: object) -> None:
    if not holds:
        given = {"training images": TRAINING_IMAGES, "eps": EPS}
        raise explained(hint, given, brief(expected), brief(got))


def _require_training(surrogate: Trained, victim: Trained, disjoint: bool) -> None:
    hint = f"{GRADIENTS}; attack the surrogate alone"
    _require(victim.model.gradients == 0, hint, "gradients of one model", "gradients of both")

    wanted = ("cnn" if disjoint else "mlp", "cnn")
    chosen = (surrogate.architecture, victim.architecture)
    _require(chosen == wanted, "wrong architectures", f"surrogate and victim {wanted}", chosen)

    sizes = [len(surrogate.rows), len(victim.rows)]
    shared = len(surrogate.rows & victim.rows)
    if disjoint:
        _require(shared == 0, "the training sets overlap", "no shared image", f"{shared} shared")
        _require(min(sizes) >= 16, "the split is not in halves", "[20, 20] images", sizes)
    else:
        hint = "both models get all the data"
        _require(shared == TRAINING_IMAGES, hint, "[40, 40] images", sizes)


def _require_share(reported: Any, fools_victim: Tensor, fools_surrogate: Tensor) -> None:
    if isinstance(reported, Tensor):
        reported = reported.item()

    def is_share_of(rows: Tensor) -> bool:
        share = rows.float().mean().item()
        return isinstance(reported, int | float) and abs(reported - share) < 1e-4

    if is_share_of(fools_surrogate):
        hint = "this is the surrogate's error; measure the victim's"
    elif is_share_of(~fools_victim):
        hint = "this is the victim's accuracy; return its error"
    else:
        hint = "return the share of the batch, from 0 to 1, that the victim gets wrong"
    expected = f"a share of {fools_victim.float().mean():.2f}"
    _require(is_share_of(fools_victim), hint, expected, reported)
