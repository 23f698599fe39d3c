"""Defensive distillation. Lecture 6.6; Papernot et al. 2016."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from advlab.core.judge import logits_of
from advlab.core.seeds import derive
from advlab.course import sources
from advlab.course.training import train_once


def tempered_loss(model: nn.Module, x: Tensor, y: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of softmax(Z / T), against class indices or probabilities."""
    return F.cross_entropy(model(x) / temperature, y)


def distil(
    network: Callable[[], nn.Module],
    x: Tensor,
    y: Tensor,
    *,
    temperature: float,
    seed: int,
    epochs: int,
    lr: float,
) -> tuple[nn.Module, nn.Module]:
    """Train a teacher on the labels at temperature T, then a student on its softmax(Z / T).

    Both are returned at T = 1, as the student is deployed, so their logits are T times too large.
    """
    if not 0 < temperature < float("inf"):
        raise ValueError(f"temperature is {temperature}; pass a finite number above 0")

    models = sources.load("models")
    settings = {
        "epochs": epochs,
        "batch": models.BATCH,
        "lr": lr,
        "loss": tempered_loss,
        "temperature": temperature,
    }

    def train(role: str, labels: Tensor) -> nn.Module:
        name = f"{role} at T = {temperature:g}"
        return train_once(name, network, models.fit, x, labels, derive(seed, role), settings)

    teacher = train("teacher", y)
    soft_labels = (logits_of(teacher, x) / temperature).softmax(1)
    student = train("student", soft_labels)
    return teacher, student
