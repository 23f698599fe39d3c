"""The types of options. An attack's arguments and a demo's settings share them.

Each type carries its rule, which `@attack` applies to an argument and `--set` to a setting.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.goal import BatchLoss


@dataclass(frozen=True)
class Between:
    """The rule for a number, as in `Annotated[int, Between(1, 10)]`. Both ends are allowed."""

    low: float = 0
    high: float = math.inf

    def checked(self, value: Any, name: str, kind: type) -> Any:
        if kind is int:
            checks.count(value, name, int(self.low))
        else:
            checks.amount(value, name)
        if not self.low <= value <= self.high:
            ends = f"from {self.low:g} to {self.high:g}"
            allowed = ends if self.high < math.inf else f"of at least {self.low:g}"
            raise ValueError(f"{name} is {value!r}; pass a number {allowed}")
        return kind(value)


Whole = Annotated[int, Between(0)]
Count = Annotated[int, Between(1)]
Amount = Annotated[float, Between(0)]
Scale = Annotated[float, Between(1e-12)]  # above 0, so that one can divide by it
Share = Annotated[float, Between(0, 1)]


@dataclass(frozen=True)
class OptionRule:
    """Any other rule. `apply(value, name, x, y)` returns the value to use, or raises ValueError."""

    apply: Callable[[Any, str, Tensor, Tensor], Any]


def checked_by(check: Callable[..., object], *arguments: Any) -> OptionRule:
    """The rule that leaves a value as it is, if `check(value, name, *arguments)` accepts it."""

    def apply(value: Any, name: str, _x: Tensor, _y: Tensor) -> Any:
        check(value, name, *arguments)
        return value.item() if isinstance(value, Tensor | np.generic) else value

    return OptionRule(apply)


def one_of(*choices: str) -> OptionRule:
    return checked_by(checks.choice, choices)


def _amounts(value: Any, name: str, x: Tensor, _y: Tensor) -> float | Tensor:
    if isinstance(value, np.ndarray):
        value = torch.as_tensor(value)
    checks.amount(value, name, len(x))
    if isinstance(value, Tensor) and value.ndim:
        return value.detach().to(x, copy=True)
    return float(value)


def _target(value: Any, _name: str, x: Tensor, y: Tensor) -> Tensor:
    return checks.targets(value, x, y)


def _start(value: Any, name: str, x: Tensor, _y: Tensor) -> Tensor:
    start = checks.images(value, name)
    checks.shaped_like(start, x, name)
    return start.to(x).clamp(0, 1).contiguous()


def _mask(value: Any, _name: str, x: Tensor, _y: Tensor) -> Tensor:
    return checks.mask(value, x)


def _any_loss(value: Any, name: str, _x: Tensor, y: Tensor) -> str | BatchLoss:
    if callable(value):
        return BatchLoss(value, y, torch.arange(len(y), device=y.device))
    checks.choice(value, name, ("ce", "margin"))
    return value


Amounts = Annotated[float | Tensor, OptionRule(_amounts)]  # one amount, or one for each row
Target = Annotated[Tensor | int, OptionRule(_target)]
Start = Annotated[Tensor, OptionRule(_start)]  # inputs with the shape of x
Mask = Annotated[Tensor, OptionRule(_mask)]
Loss = Annotated[str, one_of("ce", "margin")]
AnyLoss = Annotated[str | Callable[..., Tensor], OptionRule(_any_loss)]
Norm = Annotated[str, one_of("linf", "l2", "l1")]
LinfOrL2 = Annotated[str, one_of("linf", "l2")]

# A caller may pass None, but an attack's body always gets a whole number (`seeds.seed_for`).
Seed = Annotated[Any, checked_by(checks.seed)]

# A differentiable map from a batch to a batch of the same shape, drawn anew on each call.
Transform = Annotated[Callable[[Tensor], Tensor], checked_by(checks.function)]
