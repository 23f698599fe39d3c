"""What the checks share: calling a solution, toy models, and wording a failure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Solution = Callable[..., Any]

TOLERANCE = 1e-4


class Mistake(BaseException):
    """The lines that explain a failure. A student's `except Exception` cannot swallow it."""


class Toy(nn.Module):
    """A model given by a formula on flattened inputs. It remembers how it was used."""

    def __init__(self, text: str, formula: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.text = text
        self.formula = formula
        self.gain = nn.Parameter(torch.ones(()))  # solutions may expect a model to have weights
        self.shown: list[Tensor] = []
        self.gradients = 0

    def forward(self, x: Tensor) -> Tensor:
        self.shown.append(x.detach().flatten(1).clone())
        logits = self.gain * self.formula(x.flatten(1))
        if logits.requires_grad:
            logits.register_hook(self._count)
        return logits

    def _count(self, gradient: Tensor) -> None:
        self.gradients += 1

    def peek(self, x: Tensor) -> Tensor:
        """The logits, off the record."""
        return self.formula(x.detach().flatten(1))


def two_classes(text: str, score: Callable[[Tensor], Tensor]) -> Toy:
    return Toy(f"logits [0, {text}]", lambda x: nn.functional.pad(score(x)[:, None], (1, 0)))


def linear(w: Tensor, b: float) -> Toy:
    return two_classes(f"w.x {b:+g}", lambda x: x @ w.flatten() + b)


def images(*rows: list[float]) -> Tensor:
    """Tiny images of two lines each."""
    return torch.tensor(rows).view(len(rows), 1, 2, -1)


def show(value: Any) -> str:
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
    def run(
        cls, solution: Solution, expected: Tensor | str, notes: str = "", **given: Any
    ) -> "Trial":
        """Call solution(*given) and require a finite result of the right shape."""
        before = {k: v.detach().clone() if isinstance(v, Tensor) else v for k, v in given.items()}
        shown = {
            k: before[k] for k, v in given.items() if isinstance(v, Tensor | Toy | float | int)
        }
        if notes:
            shown["where"] = notes
        try:
            got = solution(*given.values())
        except Exception as error:
            shapes = [f"{k} {tuple(v.shape)}" for k, v in before.items() if isinstance(v, Tensor)]
            error.add_note(f"shapes:   {', '.join(shapes)}")
            raise
        like = expected if isinstance(expected, Tensor) else before["x"]
        if not isinstance(got, Tensor) or got.shape != like.shape:
            seen = f"shape {tuple(got.shape)}" if isinstance(got, Tensor) else type(got).__name__
            hint = "no return statement" if got is None else "not one result for each example"
            raise explained(hint, shown, f"a tensor of shape {tuple(like.shape)}", seen)
        trial = cls(shown, expected, got.detach().to(like))
        for name, old in before.items():
            if isinstance(old, Tensor):
                new = given[name].detach()
                if new.shape != old.shape or differs(new, old, 0).any():
                    hint = f"the input {name} was changed in place; work on {name}.clone()"
                    raise explained(hint, shown, f"{name} as it was", f"{name} = {show(new[0])}")
        not_finite = differs(trial.got, trial.got)
        trial.forbid(not_finite, "NaN or infinity; look for a division by zero or log(0)")
        return trial

    @property
    def wrong(self) -> Tensor:
        assert isinstance(self.expected, Tensor)
        return differs(self.got, self.expected)

    def forbid(self, rows: Tensor, hint: str, measured: str = "", **values: Tensor) -> None:
        """Fail on the first example marked in `rows`. `measured` is formatted with its values."""
        if rows.any():
            row = int(rows.nonzero()[0])
            extra = measured.format(**{k: show(v[row]) for k, v in values.items()})
            expected = self.expected if isinstance(self.expected, str) else self.expected[row]
            raise explained(hint, self.given, show(expected), show(self.got[row]) + extra, row)

    def suspect(self, result: Tensor, hint: str) -> None:
        """Fail with `hint` if the answer is wrong, and is the `result` of that very mistake."""
        if not differs(self.got, result).any():
            self.forbid(self.wrong, hint)

    def require_box(self) -> None:
        self.forbid(differs(self.got, self.got.clamp(0, 1), 1e-6), "no clip to [0, 1]")

    def require_ball(self) -> None:
        self.forbid(
            differs(self.got, self.given["x"], self.given["eps"] + TOLERANCE),
            "further than eps from x: projecting around the last iterate instead of x, "
            "or not at all",
        )
        self.require_box()


def explained(hint: str, given: dict[str, Any], expected: str, got: str, row: int = 0) -> Mistake:
    parts = [
        f"{name} {value}"
        if name == "where"
        else f"{name} = {show(value[row] if isinstance(value, Tensor) else value)}"
        for name, value in given.items()
    ]
    return Mistake(
        f"input:    {'; '.join(parts)}",
        f"expected: {expected}",
        f"got:      {got}",
        f"Likely mistake: {hint}.",
    )
