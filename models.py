"""The lecture's networks and how they are trained (lecture 0.5 and 9.1).

Each model trains on first use and is then read from the cache. Change a network, a loss or a
setting and it is trained again. To add a model of your own, add one line to MODELS, below.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
from advlab.course.training import train_once
from advlab.demos import NameOrFile, derive, own_model

EPOCHS = 8  # passes over the training set
BATCH = 64  # images in one step
LEARNING_RATE = 0.006  # Adam's, at its peak

ROBUST_EPS = 0.1  # the robust model trains against PGD with this Linf budget,
ROBUST_STEPS = 3  # and this many steps


# The networks. Each takes images of side x side pixels and gives 10 logits.


def cnn(side: int = adv_data.SIDE) -> nn.Module:
    """Model A's architecture. Pooling before the ReLU gives the same function, faster."""
    return channels_last(
        nn.Conv2d(1, 16, kernel_size=3, padding=1),
        nn.MaxPool2d(2),  # 16 maps of 8 x 8
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, padding=1),
        nn.MaxPool2d(2),  # 32 maps of 4 x 4
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, 10),
    )


def other_cnn(side: int = adv_data.SIDE) -> nn.Module:
    """A different CNN: a larger first kernel, fewer filters and a hidden layer."""
    return channels_last(
        nn.Conv2d(1, 12, kernel_size=5, padding=2),
        nn.MaxPool2d(2),  # 12 maps of 8 x 8
        nn.ReLU(),
        nn.Conv2d(12, 24, kernel_size=3, padding=1),
        nn.MaxPool2d(2),  # 24 maps of 4 x 4
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(24 * (side // 4) ** 2, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def mlp(side: int = adv_data.SIDE) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(side * side, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def channels_last(*layers: nn.Module) -> nn.Module:
    """An nn.Sequential, in the memory layout that doubles the speed of small CNNs on a CPU."""
    network = nn.Sequential(*layers)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


# The losses. Each takes the model and a batch, and gives one number to minimise.


def cross_entropy(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(model(x), y)


def robust_loss(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """Adversarial training (lecture 11.5): attack each batch, and learn from the result."""
    x_adv = advlab.pgd(model, x, y, eps=ROBUST_EPS, steps=ROBUST_STEPS)
    return F.cross_entropy(model(x_adv), y)


# Training.


def fit(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    generator: torch.Generator,
    epochs: int,
    batch: int,
    lr: float,
    loss: Callable[..., Tensor] = cross_entropy,
    **loss_options: Any,
) -> None:
    """The training loop."""
    optimiser = torch.optim.Adam(model.parameters(), lr=lr)
    steps = epochs * math.ceil(len(x) / batch)
    step = 0
    for _ in range(epochs):
        order = torch.randperm(len(x), generator=generator)
        for rows in order.split(batch):
            optimiser.param_groups[0]["lr"] = lr * schedule(step / steps)
            batch_loss = loss(model, x[rows], y[rows], **loss_options)
            optimiser.zero_grad()
            batch_loss.backward()
            optimiser.step()
            step += 1


def schedule(progress: float) -> float:
    """The share of the peak learning rate: rise for a fifth of the training, hold, and fall.

    Without the rise, noisy labels such as D_rand's can kill every ReLU in the first steps.
    """
    rise = 0.02 + 5 * progress
    fall = 3 * (1 - progress)
    return min(rise, 1, fall)


def train(
    name: str, network: Callable[[], nn.Module], x: Tensor, y: Tensor, seed: int, **changes: Any
) -> nn.Module:
    """A new `network()`, trained on (x, y) as Model A was, in eval mode.

    `changes` go to `fit`, as in `epochs=2`. Each name and seed gets its own initial weights.
    `train_once` calls `fit`, unless the cache holds the weights that it would give.
    """
    settings = {"epochs": EPOCHS, "batch": BATCH, "lr": LEARNING_RATE} | changes
    return train_once(name, network, fit, x, y, derive(seed, name), settings)


# The models.


@dataclass(frozen=True)
class Recipe:
    title: str  # what tables call the model
    network: Callable[..., nn.Module]
    loss: Callable[..., Tensor] = cross_entropy
    independent: bool = False  # it trains on other digits than Model A's


# On the left is the name that `--set model=NAME` and `load` take.
MODELS = {
    "a": Recipe("Model A", cnn),
    # What an attacker without Model A might train in its place (lecture 9.1):
    "a2": Recipe("A2", cnn),
    "independent": Recipe("independent data", cnn, independent=True),
    "other": Recipe("other CNN", other_cnn),
    "mlp": Recipe("MLP", mlp),
    # A defence:
    "robust": Recipe("robust model", cnn, loss=robust_loss),
}

Name = Annotated[str, NameOrFile(MODELS)]  # the type of a demo's `model` setting
FULL_NAMES = {name: recipe.title for name, recipe in MODELS.items()}


def title(name: str) -> str:
    """What tables call a model."""
    return MODELS[name].title if name in MODELS else name


def load(name: str, seed: int = 0, mnist: Path | None = None) -> nn.Module:
    """One of MODELS, trained on our digits or on MNIST. Or your own, as FILE.py:FUNCTION."""
    if name not in MODELS:
        if ".py" not in name.lower():
            raise ValueError(f"there is no model {name!r}; choose from {', '.join(MODELS)}")
        x, _ = adv_data.test_set(seed, mnist, first=8)
        return own_model(name, x, seed)

    recipe = MODELS[name]
    x, y = adv_data.train_set(seed, mnist, independent=recipe.independent)
    network = recipe.network
    if mnist:
        if "side" not in inspect.signature(network).parameters:
            raise ValueError(f"to train {name} on MNIST, give its network an argument `side`")
        network = partial(network, side=x.shape[-1])
    return train(recipe.title, network, x, y, seed, loss=recipe.loss)


def load_model_a(seed: int = 0) -> nn.Module:
    """The model under attack."""
    return load("a", seed)


def with_images(name: str, images: int, seed: int = 0) -> tuple[nn.Module, Tensor, Tensor]:
    """A model, and the first test images with their labels."""
    x, y = adv_data.test_set(seed, first=images)
    return load(name, seed), x, y
