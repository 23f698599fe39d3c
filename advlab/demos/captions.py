"""Small pieces that many demos show."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from advlab.core.adapter import Model
from advlab.demos.page import Panel

WHITE_BOX = "white box (the attacker has the model's gradients)"


def answer(model: Model, name: str, image: Tensor) -> Panel:
    """An image, captioned with the model's answer and its confidence."""
    with torch.no_grad():
        confidence, digit = model(image[None])[0].softmax(0).max(0)
    return Panel(f"{name}: {digit} ({confidence:.0%})", image)


def triptych(model: Model, x: Tensor, x_adv: Tensor, name: str = "adversarial") -> list[Panel]:
    """One image, its perturbation and the result."""
    change = Panel("perturbation", x_adv - x, signed=True)
    return [answer(model, "clean", x), change, answer(model, name, x_adv)]


def ratio(a: float, b: float) -> float:
    """a / b, or NaN where a changed setting has made b zero."""
    return a / b if b else math.nan


def extremes(name: str, values: Sequence[float]) -> dict[str, float]:
    """The two figures for a range that the lecture quotes."""
    return {f"{name}.lo": min(values), f"{name}.hi": max(values)}
