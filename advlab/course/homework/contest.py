"""The task `transfer_hidden`: fool victims that stay in the checker's process.

The victims' digits carry a texture that the surrogates have never seen (lecture 11.3). A stronger
optimiser therefore gains little, and the hardest baseline is not code that could be copied.
"""

import copy
import threading
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

import advlab
from advlab.core.seeds import derive
from advlab.course import sources
from advlab.course.homework.marking import Solution, Trial

PUBLIC = 0  # the seed when there is no secret
IMAGES, TRAINING_IMAGES, EPOCHS, EPS = 300, 6000, 4, 0.06
UNFAIR = 1.15  # the hardest baseline has this many times the student's eps
SLACK = 0.015  # a random start or another step size moves a baseline by about this much
_TRAINING = threading.Lock()  # a class is checked in threads


def _digits(n: int, seed: int, texture_seed: int | None = None) -> tuple[Tensor, Tensor]:
    data = sources.load("adv_data")
    x, y = data.make_digits(n, seed=seed)
    return (x if texture_seed is None else (x + data.textures(texture_seed)[y]).clamp(0, 1)), y


def _networks(role: str, seed: int, texture_seed: int | None = None) -> list[nn.Module]:
    models, data = sources.load("models"), _digits(TRAINING_IMAGES, seed, texture_seed)
    return [
        models.train(f"{role} {number}", network, *data, seed, epochs=EPOCHS)
        for number, network in enumerate([models.cnn, models.other_cnn, models.mlp], 1)
    ]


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

        first, (x, y) = self.surrogates[0], self.images
        attacks = {
            "FGSM": advlab.fgsm(first, x, y, eps=EPS),
            "PGD": advlab.pgd(first, x, y, eps=EPS),
            "ensemble": advlab.pgd(ensemble, x, y, eps=EPS),
            f"ensemble at {UNFAIR} eps": advlab.pgd(ensemble, x, y, eps=UNFAIR * EPS),
        }
        return {name: self.fooled(x_adv) for name, x_adv in attacks.items()}

    def __str__(self) -> str:
        return "baselines: " + ", ".join(f"{k} {rate:.3f}" for k, rate in self.baselines.items())

    @torch.no_grad()
    def fooled(self, x_adv: Tensor) -> float:
        wrong = torch.cat([model(x_adv).argmax(1) != self.images[1] for model in self.victims])
        return int(wrong.sum()) / len(wrong)

    def enter(self, solution: Solution) -> tuple[float, float]:
        """The share of wrong answers that `solution` causes, and of baselines that it reaches."""
        with _TRAINING:
            models, (x, y) = copy.deepcopy(self.surrogates), self.images
        trial = Trial.run(solution, "within eps of x", models=models, x=x, y=y, eps=EPS)
        trial.require_ball()
        with _TRAINING:
            rates, fooled = self.baselines.values(), self.fooled(trial.got.clamp(x - EPS, x + EPS))
        return fooled, sum(fooled >= rate - SLACK for rate in rates) / len(rates)
