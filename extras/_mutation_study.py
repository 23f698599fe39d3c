"""The models and inputs that the demos of mutation_detection.py share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from advlab.course.idx import load_mnist
from advlab.demos import Random, derive

NORMAL = 1000  # at most this many images calibrate a detector, and as many others test it
JSMA_SHARE = 0.12  # of the pixels, as in the authors' code


@dataclass(frozen=True)
class World:
    """A model and its data."""

    name: str
    model: nn.Module
    surrogate: Callable[[], nn.Module]
    calibration: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]  # shares no image with the calibration or the training set
    eps: float  # the usual Linf budget
    deep_eps: float  # one that takes an attack far past the boundary

    def first(self, n: int) -> tuple[Tensor, Tensor]:
        """n images and labels to calibrate on."""
        x, y = self.calibration
        return x[:n], y[:n]

    @torch.no_grad()
    def doubt(self, x: Tensor) -> Tensor:
        """The baseline's score: 1 - softmax confidence, summed so that it does not round to 0."""
        probabilities = self.model(x).double().softmax(1)
        all_but_the_largest = probabilities.sort(1).values[:, :-1]
        return all_but_the_largest.sum(1)


def lenet() -> nn.Module:
    """The paper's 6 + 16 + 120 + 84 + 10 = 236 neurons."""
    return models.channels_last(
        nn.Conv2d(1, 6, kernel_size=5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, kernel_size=5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(256, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, 10),
    )


def load_world(mnist: Path | None, seed: int) -> World:
    """Model A on the generated digits, or a LeNet on the MNIST files in that folder."""
    if mnist is None:
        return World(
            name="digits",
            model=models.load_model_a(seed),
            surrogate=lambda: models.load("a2", seed),
            calibration=adv_data.make_digits(NORMAL, seed=derive(seed, "calibration")),
            test=adv_data.make_digits(10_000, seed=derive(seed, "detection")),
            eps=0.08,
            deep_eps=0.15,
        )

    x_train, y_train = load_mnist(mnist, "train")
    x, y = load_mnist(mnist, "test")
    if x.shape[2:] != (28, 28) or len(x) <= 2 * NORMAL:
        raise ValueError(f"{mnist} holds test images shaped {tuple(x.shape)}; give MNIST's")
    order = Random(derive(seed, "split")).permutation(len(x))  # its halves have different writers
    x = x[order]
    y = y[order]
    return World(
        name="MNIST",
        model=models.train("LeNet", lenet, x_train, y_train, seed, epochs=2),
        surrogate=lambda: models.train("LeNet 2", lenet, x_train, y_train, seed, epochs=2),
        calibration=(x[:NORMAL], y[:NORMAL]),
        test=(x[NORMAL:], y[NORMAL:]),
        eps=0.108,  # the authors' 0.35, on pixels that were divided by 0.3081
        deep_eps=0.3,
    )


def input_groups(world: World, normal: int, n: int, seed: int) -> dict[str, Tensor]:
    """Normal inputs, then up to n successes of each attack on other, correctly classified ones."""
    model = world.model
    x_all, y_all = world.test
    correct = advlab.evaluate(model, x_all, y_all, x_all).correct

    # FGSM often fails, so it gets eight times as many images as the other attacks.
    usable = correct & (torch.arange(len(x_all)) >= NORMAL)
    x = x_all[usable][: 8 * n]
    y = y_all[usable][: 8 * n]
    target = advlab.random_targets(y, 10, seed)
    pixels = int(JSMA_SHARE * x[0].numel())
    attacks = {
        "FGSM": advlab.fgsm(model, x, y, eps=world.eps),
        "JSMA": advlab.jsma(model, x[:n], y[:n], target=target[:n], max_pixels=pixels),
        "C&W": advlab.cw_l2(model, x[:n], y[:n]),
        "DeepFool": advlab.deepfool(model, x[:n], y[:n]),
        "transfer": advlab.fgsm(world.surrogate(), x, y, eps=world.eps),
    }

    groups = {"normal": x_all[:normal]}
    for name, x_adv in attacks.items():
        attacked = len(x_adv)
        fooled = advlab.evaluate(model, x[:attacked], y[:attacked], x_adv).success
        groups[name] = x_adv[fooled][:n]
    groups["wrong"] = x_all[~correct][:n]
    return groups
