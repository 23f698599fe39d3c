"""The task `transfer_hidden`: fool victims that stay in the checker's process."""

import copy
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.core.seeds import Random, derive
from advlab.course import sources
from advlab.course.homework.checks.trial import Solution, Trial

PUBLIC = 0  # the seed when there is no secret
IMAGES = 300
TRAINING_IMAGES = 6000
EPOCHS = 4
LEARNING_RATE = 0.006
BATCH = 64
EPS = 0.06
STEPS = 20  # of the baselines' PGD
STARTS = 3  # a baseline is the worst of these, so that its luck costs no student a point
UNFAIR = 1.15  # the hardest baseline has this many times the student's eps
SLACK = 0.015  # a random start or another step size moves a baseline by about this much

# What the course's own files give. Students are invited to edit both, which moves the baselines.
COURSE_DIGITS = 15.2848
COURSE_WEIGHTS = [9930, 28218, 17098]

Model = Callable[[Tensor], Tensor]

_TRAINING = threading.Lock()  # a class is checked in threads


def _digits(n: int, seed: int, source: int | None = None) -> tuple[Tensor, Tensor]:
    """The lecture's digits, or those of another source."""
    data = sources.load("adv_data")
    x, y = data.make_digits(n, seed=seed)
    if source is not None:
        x = (x + data.textures(source)[y]).clamp(0, 1)
    return x, y


def _networks(role: str, seed: int, source: int | None = None) -> list[nn.Module]:
    models = sources.load("models")
    x, y = _digits(TRAINING_IMAGES, seed, source)
    settings = {"epochs": EPOCHS, "lr": LEARNING_RATE, "batch": BATCH}
    return [
        models.train(f"{role} {number}", network, x, y, seed, **settings)
        for number, network in enumerate([models.cnn, models.other_cnn, models.mlp], 1)
    ]


def _uphill(model: Model, point: Tensor, y: Tensor) -> Tensor:
    point = point.detach().requires_grad_()
    (g,) = torch.autograd.grad(F.cross_entropy(model(point), y, reduction="sum"), point)
    return g.sign()


def _pgd(model: Model, x: Tensor, y: Tensor, eps: float, seed: int) -> Tensor:
    """As `advlab.pgd`. That runs advlab/algorithms/, where a student's edit would move a grade."""
    point = Random(seed).in_ball(x, eps, "linf")
    for _ in range(STEPS):
        point = point + 2.5 * eps / STEPS * _uphill(model, point, y)
        point = point.clamp(x - eps, x + eps).clamp(0, 1)
    return point


def digits_checksum() -> float:
    """A number that any change to the digits moves, and a processor's rounding does not."""
    x, _ = _digits(100, PUBLIC, PUBLIC)
    pixels = x.flatten().double()
    return float(pixels @ torch.arange(len(pixels)).double().square().sin())


@dataclass(frozen=True)
class Contest:
    seed: int = PUBLIC

    @cached_property
    def images(self) -> tuple[Tensor, Tensor]:
        return _digits(IMAGES, derive(self.seed, "images"), derive(self.seed, "texture"))

    @cached_property
    def surrogates(self) -> list[nn.Module]:
        return _networks("surrogate", PUBLIC)

    @cached_property
    def victims(self) -> list[nn.Module]:
        return _networks("victim", derive(self.seed, "victims"), derive(self.seed, "texture"))

    @cached_property
    def baselines(self) -> dict[str, float]:
        def ensemble(x: Tensor) -> Tensor:
            return torch.stack([model(x) for model in self.surrogates]).mean(0)

        def by_pgd(model: Model, eps: float) -> float:
            return min(self.fooled(_pgd(model, x, y, eps, seed)) for seed in range(STARTS))

        first = self.surrogates[0]
        x, y = self.images
        return {
            "FGSM": self.fooled((x + EPS * _uphill(first, x, y)).clamp(0, 1)),
            "PGD": by_pgd(first, EPS),
            "ensemble": by_pgd(ensemble, EPS),
            f"ensemble at {UNFAIR} eps": by_pgd(ensemble, UNFAIR * EPS),
        }

    @cached_property
    def warnings(self) -> list[str]:
        consequence = "so these rates are not the ones that count."
        found = []
        if not math.isclose(digits_checksum(), COURSE_DIGITS, abs_tol=0.002):
            found.append(f"adv_data.py is edited: the digits are not the course's, {consequence}")
        weights = [sum(p.numel() for p in model.parameters()) for model in self.surrogates]
        if weights != COURSE_WEIGHTS:
            found.append(f"models.py is edited: the networks are not the course's, {consequence}")
        return found

    def description(self) -> list[str]:
        """The lines that go with every rate."""
        rates = [f"{name} {rate:.3f}" for name, rate in self.baselines.items()]
        return [f"baselines: {', '.join(rates)}", *self.warnings]

    @torch.no_grad()
    def fooled(self, x_adv: Tensor) -> float:
        _, y = self.images
        wrong = torch.cat([model(x_adv).argmax(1) != y for model in self.victims])
        return int(wrong.sum()) / len(wrong)

    def enter(self, solution: Solution) -> tuple[float, float]:
        """The share of wrong answers that `solution` causes, and of baselines that it reaches."""
        with _TRAINING:
            models = copy.deepcopy(self.surrogates)
            x, y = self.images
        trial = Trial.run(solution, "within eps of x", models=models, x=x, y=y, eps=EPS)
        trial.require_ball()
        with _TRAINING:
            fooled = self.fooled(trial.got.clamp(x - EPS, x + EPS))
            reached = [fooled >= rate - SLACK for rate in self.baselines.values()]
        return fooled, sum(reached) / len(reached)
