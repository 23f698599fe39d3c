"""The models and inputs that the demos of mutation_detection.py share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from advlab.core.seeds import Random, derive
from advlab.course.idx import load_mnist
from advlab.targets import random_targets

NORMAL = 1000  # at most this many images calibrate a detector, and as many others test it


@dataclass(frozen=True)
class World:
    """A model and its data."""

    name: str
    model: nn.Module
    surrogate: Callable[[], nn.Module]
    calibration: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]  # shares no image with the calibration or the training set
    eps: float
    deep_eps: float

    def first(self, n: int) -> tuple[Tensor, Tensor]:
        """n images and labels to calibrate on."""
        return self.calibration[0][:n], self.calibration[1][:n]

    @torch.no_grad()
    def doubt(self, x: Tensor) -> Tensor:
        """The baseline's score: 1 - softmax confidence, summed so that it does not round to 0."""
        return self.model(x).double().softmax(1).sort(1).values[:, :-1].sum(1)


def lenet() -> nn.Module:
    """The paper's 6 + 16 + 120 + 84 + 10 = 236 neurons."""
    return nn.Sequential(
        nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU(),
        nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(),
        nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10),
    ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]  # fmt: skip


def load_world(mnist: Path | None, seed: int) -> World:
    """Model A on the generated digits, or a LeNet on the MNIST files in that folder."""
    if mnist is None:
        calibration = adv_data.make_digits(NORMAL, seed=derive(seed, "calibration"))
        test = adv_data.make_digits(10_000, seed=derive(seed, "detection"))
        return World(
            "digits", models.load_model_a(seed), lambda: models.load("a2", seed),
            calibration, test, eps=0.08, deep_eps=0.15,
        )  # fmt: skip
    training, (x, y) = load_mnist(mnist, "train"), load_mnist(mnist, "test")
    if x.shape[2:] != (28, 28) or len(x) <= 2 * NORMAL:
        raise ValueError(f"{mnist} holds test images shaped {tuple(x.shape)}; give MNIST's")
    order = Random(derive(seed, "split")).permutation(len(x))  # its halves have different writers
    first, rest = order[:NORMAL], order[NORMAL:]

    def train(name: str) -> nn.Module:
        return models.train(name, lenet, *training, seed, epochs=2)

    # The authors' eps is 0.35 on pixels that were divided by 0.3081.
    return World(
        "MNIST", train("LeNet"), lambda: train("LeNet 2"), (x[first], y[first]), (x[rest], y[rest]),
        eps=0.108, deep_eps=0.3,
    )  # fmt: skip


def input_groups(world: World, normal: int, n: int, seed: int) -> dict[str, Tensor]:
    """Normal inputs, then up to n successes of each attack on other, correctly classified ones."""
    model, (x_all, y_all) = world.model, world.test
    correct = advlab.evaluate(model, x_all, y_all, x_all).correct
    x, y = (part[NORMAL:][correct[NORMAL:]][: 8 * n] for part in world.test)  # FGSM often fails
    target, pixels = random_targets(y, 10, seed), int(0.12 * x[0].numel())
    attacks = {
        "FGSM": advlab.fgsm(model, x, y, eps=world.eps),
        "JSMA": advlab.jsma(model, x[:n], y[:n], target=target[:n], max_pixels=pixels),
        "C&W": advlab.cw_l2(model, x[:n], y[:n]),
        "DeepFool": advlab.deepfool(model, x[:n], y[:n]),
        "transfer": advlab.fgsm(world.surrogate(), x, y, eps=world.eps),
    }
    fooled = {
        name: x_adv[advlab.evaluate(model, x[: len(x_adv)], y[: len(x_adv)], x_adv).success][:n]
        for name, x_adv in attacks.items()
    }
    return {"normal": x_all[:normal], **fooled, "wrong": x_all[~correct][:n]}
