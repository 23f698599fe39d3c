"""What the checks share: calling a solution, toy models, and wording a failure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from advlab.core.seeds import Random

TOLERANCE = 1e-4
PATIENCE = 3  # time limits count processor time; by the clock they are this many times as long


class Reply(NamedTuple):
    value: Any
    args: list[Any]  # the tensors among the arguments, as the call left them


Solution = Callable[..., Reply]


class Mistake(BaseException):
    """The lines that explain a failure. A student's `except Exception` cannot swallow it."""


class Crash(Mistake):
    """The student's code raised an exception."""


class Late(Mistake):
    """The time ran out."""


class Unwritten(Mistake):
    """The function is missing, or raises NotImplementedError."""


class Toy(nn.Module):
    """A formula on flattened inputs. The student gets a copy, which remembers how it was used."""

    def __init__(self, text: str, formula: Callable[..., Tensor], *constants: object) -> None:
        super().__init__()
        self.text, self.formula = text, partial(formula, *constants)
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


def in_order(args: tuple, named: dict[str, Any]) -> list[Any]:
    """A call's arguments. (architecture, images, labels) and (x, y) are alphabetical orders."""
    return [*args, *(named[name] for name in sorted(named))]


def two_classes(score: Tensor) -> Tensor:
    return nn.functional.pad(score[:, None], (1, 0))


def _plane(w: Tensor, b: float, x: Tensor) -> Tensor:
    return two_classes(x @ w.flatten() + b)


def linear(w: Tensor, b: float) -> Toy:
    return Toy(f"logits [0, {brief(w)}.x {b:+g}]", _plane, w, b)


def images(*rows: list[float], random: Random | None = None) -> Tensor:
    """Tiny images of two lines each. `random` moves all pixels but 0 and 1, by up to 0.02."""
    x = torch.tensor(rows).view(len(rows), 1, 2, -1)
    return x + (x % 1 != 0) * (random.integers(41, *x.shape) - 20) / 1000 if random else x


def brief(value: Any) -> str:
    if isinstance(value, Toy):
        return value.text
    if not isinstance(value, Tensor):
        return f"{value:.4g}" if isinstance(value, float) else str(value)
    numbers = [f"{round(number, 4) + 0:g}" for number in value.flatten()[:8].tolist()]
    more = ", ..." if value.numel() > 8 else ""
    return numbers[0] if value.ndim == 0 else f"[{', '.join(numbers)}{more}]"


def differs(a: Tensor, b: Tensor, tolerance: float = TOLERANCE) -> Tensor:
    """For each example, whether any of its values is off."""
    return ~((a - b).abs() <= tolerance).reshape(len(a), -1).all(1)


@dataclass
class Trial:
    """One call of a solution. Tensors in `given` and `expected` have a row for each example."""

    given: dict[str, Any]
    expected: Tensor | str
    got: Tensor

    @classmethod
    def run(cls, solution: Solution, expected: Tensor | str, **given: Any) -> "Trial":
        """Call solution(*given) and require a finite result of the right shape."""
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        try:
            got, after = solution(*given.values())
        except Crash as crash:
            shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in tensors.items())
            raise Crash(*crash.args, f"shapes:   {shapes}") from None
        shape = tuple((expected if isinstance(expected, Tensor) else given["x"]).shape)
        if not isinstance(got, Tensor) or got.shape != shape:
            seen = f"shape {tuple(got.shape)}" if isinstance(got, Tensor) else str(got)
            hint = "no return statement" if got is None else "not one result for each example"
            raise explained(hint, given, f"a tensor of shape {shape}", seen)
        for (name, old), new in zip(given.items(), after, strict=True):
            if name in tensors and not torch.equal(new, old.float()):
                hint = f"the input {name} was changed in place; work on {name}.clone()"
                raise explained(hint, given, f"{name} as it was", f"{name} = {brief(new[0])}")
        trial = cls(given, expected, got.detach())
        trial.forbid(differs(got, got), "NaN or infinity; look for a division by zero or log(0)")
        return trial

    @property
    def wrong(self) -> Tensor:
        assert isinstance(self.expected, Tensor)
        return differs(self.got, self.expected)

    def forbid(self, rows: Tensor, hint: str, **measured: Tensor) -> None:
        """Fail on the first example marked in `rows`, and show its `measured` values."""
        if rows.any():
            row = int(rows.nonzero()[0])
            extra = "".join(f"; {name} = {brief(values[row])}" for name, values in measured.items())
            expected = self.expected if isinstance(self.expected, str) else self.expected[row]
            raise explained(hint, self.given, brief(expected), brief(self.got[row]) + extra, row)

    def suspect(self, result: Tensor, hint: str) -> None:
        """Fail with `hint` if the answer is wrong, and is the `result` of that very mistake."""
        if not differs(self.got, result).any():
            self.forbid(self.wrong, hint)

    def require_box(self) -> None:
        self.forbid(differs(self.got, self.got.clamp(0, 1), 1e-6), "no clip to [0, 1]")

    def require_ball(self) -> None:
        hint = "further than eps from x: projecting around the last iterate instead of x, or never"
        self.forbid(differs(self.got, self.given["x"], self.given["eps"] + TOLERANCE), hint)
        self.require_box()


def explained(hint: str, given: dict[str, Any], expected: str, got: str, row: int = 0) -> Mistake:
    parts = [
        f"{name} = {brief(value[row] if isinstance(value, Tensor) else value)}"
        for name, value in given.items()
        if isinstance(value, Tensor | Toy | float | int)
    ]
    lines = f"input:    {'; '.join(parts)}", f"expected: {expected}", f"got:      {got}"
    return Mistake(*lines, f"Likely mistake: {hint}.")
