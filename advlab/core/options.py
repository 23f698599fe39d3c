"""The types of the attacks' options. Each carries its rule, which `@attack` applies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from advlab.core import checks


@dataclass(frozen=True)
class OptionRule:
    """`apply(value, name, x, y)` returns the value that the attack gets, or raises ValueError."""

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
    value = torch.as_tensor(value) if isinstance(value, np.ndarray) else value
    checks.amount(value, name, len(x))
    is_column = isinstance(value, Tensor) and value.ndim
    return value.detach().to(x, copy=True) if is_column else float(value)


def _start(value: Any, name: str, x: Tensor, _y: Tensor) -> Tensor:
    start = checks.images(value, name)
    checks.shaped_like(start, x, name)
    return start.to(x).clamp(0, 1).contiguous()


Amount = Annotated[float, checked_by(checks.amount)]  # 0 or more
Amounts = Annotated[float | Tensor, OptionRule(_amounts)]  # one amount, or one for each row
Positive = Annotated[float, checked_by(checks.positive)]
Share = Annotated[float, checked_by(checks.share)]  # from 0 to 1
Whole = Annotated[int, checked_by(checks.count)]  # 0 or more
# A caller may pass None, but an attack's body always gets a whole number (`seeds.seed_for`).
Seed = Annotated[Any, checked_by(checks.seed)]
AtLeastOne = Annotated[int, checked_by(checks.count, 1)]
Target = Annotated[Tensor | int, OptionRule(lambda value, _name, x, y: checks.targets(value, x, y))]
Start = Annotated[Tensor, OptionRule(_start)]  # inputs with the shape of x
Mask = Annotated[Tensor, OptionRule(lambda value, _name, x, _y: checks.mask(value, x))]
Loss = Annotated[str, one_of("ce", "margin")]
Norm = Annotated[str, one_of("linf", "l2", "l1")]
LinfOrL2 = Annotated[str, one_of("linf", "l2")]

# A differentiable map from a batch to a batch of the same shape, drawn anew on each call.
Transform = Annotated[Callable[[Tensor], Tensor], checked_by(checks.function)]
