"""Wrap a task's model for each peer library."""

from typing import Any

import foolbox
from art.estimators.classification import PyTorchClassifier
from torch import nn

from benchmarks.harness import Task


def for_foolbox(task: Task) -> Any:
    return foolbox.PyTorchModel(task.model, bounds=(0, 1), device="cpu")


def for_art(task: Task) -> Any:
    shape = tuple(task.x.shape[1:])
    model = nn.Sequential(task.model)  # ART calls a Sequential's children, past the harness's hook
    return PyTorchClassifier(
        model,
        nn.CrossEntropyLoss(),
        shape,
        task.classes,
        clip_values=(0, 1),
        device_type="cpu",
    )
