"""Models and images of a few pixels, for which the right attack is known.

A toy's formula is a plain function, because it is pickled for the student's process.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from advlab.core.rows import per_row
from advlab.core.seeds import Random

SHOWN_NUMBERS = 8  # of a tensor, in a message


class Toy(nn.Module):
    """A formula on flattened inputs. The student gets a copy, which remembers how it was used."""

    def __init__(self, text: str, formula: Callable[..., Tensor], *constants: object) -> None:
        super().__init__()
        self.text = text
        self.formula = partial(formula, *constants)
        self.gain = nn.Parameter(torch.ones(()))  # solutions may expect a model to have weights
        self.shown: list[Tensor] = []
        self.gradients = 0

    def forward(self, x: Tensor) -> Tensor:
        logits = self.gain * self.peek(x)
        self.shown.append(x.detach().flatten(1).clone())
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, gradient: Tensor) -> None:
        self.gradients += 1

    def peek(self, x: Tensor) -> Tensor:
        """The logits, off the record."""
        return self.formula(x.flatten(1))


def two_classes(score: Tensor) -> Tensor:
    """The logits [0, score]."""
    return nn.functional.pad(score[:, None], (1, 0))


def _plane(w: Tensor, b: float, x: Tensor) -> Tensor:
    return two_classes(x @ w.flatten() + b)


def linear(w: Tensor, b: float) -> Toy:
    return Toy(f"logits [0, {brief(w)}.x {b:+g}]", _plane, w, b)


def uphill(w: Tensor, y: Tensor) -> Tensor:
    """The sign of the loss's gradient for `linear(w, b)`."""
    return per_row(1.0 - 2 * y, w) * w.sign()


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The lead of the true class, from the two largest logits."""
    first, second = logits.topk(2).values.T
    own = logits[torch.arange(len(y)), y]
    return own - torch.where(own == first, second, first)


def images(*rows: list[float], random: Random | None = None) -> Tensor:
    """Tiny images of two lines each. `random` moves all pixels but 0 and 1, by up to 0.02."""
    x = torch.tensor(rows).view(len(rows), 1, 2, -1)
    if random is None:
        return x
    moves = (random.integers(41, *x.shape) - 20) / 1000
    return torch.where(x % 1 == 0, x, x + moves)


def brief(value: Any) -> str:
    """A value as a message shows it."""
    if isinstance(value, Toy):
        return value.text
    if isinstance(value, float):
        return f"{value:.4g}"
    if not isinstance(value, Tensor):
        return str(value)
    first = value.flatten()[:SHOWN_NUMBERS].tolist()
    numbers = [f"{round(number, 4) + 0:g}" for number in first]  # adding 0 turns -0 into 0
    if value.ndim == 0:
        return numbers[0]
    if value.numel() > SHOWN_NUMBERS:
        numbers.append("...")
    return f"[{', '.join(numbers)}]"
