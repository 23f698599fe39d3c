"""Call a solution once, and put a wrong result into words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from advlab.course.homework.checks.toys import Toy, brief
from advlab.course.homework.faults import Crash, Mistake

TOLERANCE = 1e-4
WRONG_SIGN = "wrong sign; an attack climbs the loss of the true label"
RETURNS_DELTA = "it returns delta; return x + delta"


class Reply(NamedTuple):
    value: Any
    args: list[Any]  # the tensors among the arguments, as the call left them


Solution = Callable[..., Reply]


def in_order(args: tuple, named: dict[str, Any]) -> list[Any]:
    """A call's arguments. (architecture, images, labels) and (x, y) are alphabetical orders."""
    return [*args, *(named[name] for name in sorted(named))]


def differs(a: Tensor, b: Tensor, tolerance: float = TOLERANCE) -> Tensor:
    """For each example, whether any of its values is off. NaN is always off."""
    close = (a - b).abs() <= tolerance
    return ~close.reshape(len(a), -1).all(1)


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

        like = expected if isinstance(expected, Tensor) else given["x"]
        if not isinstance(got, Tensor) or got.shape != like.shape:
            seen = f"shape {tuple(got.shape)}" if isinstance(got, Tensor) else str(got)
            hint = "no return statement" if got is None else "not one result for each example"
            raise explained(hint, given, f"a tensor of shape {tuple(like.shape)}", seen)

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
        if not rows.any():
            return
        row = int(rows.nonzero()[0])
        expected = self.expected if isinstance(self.expected, str) else self.expected[row]
        got = brief(self.got[row])
        for name, values in measured.items():
            got += f"; {name} = {brief(values[row])}"
        raise explained(hint, self.given, brief(expected), got, row)

    def suspect(self, result: Tensor, hint: str) -> None:
        """Fail with `hint` if the answer is wrong, and is the `result` of that very mistake."""
        if not differs(self.got, result).any():
            self.forbid(self.wrong, hint)

    def require_image(self) -> None:
        """An attack's result lies near x. One that lies much nearer to 0 is the perturbation."""
        x = self.given["x"]
        if self.got.norm() < 0.5 * (self.got - x).norm():
            self.forbid(differs(self.got, x), RETURNS_DELTA)

    def require_box(self) -> None:
        self.require_image()
        self.forbid(differs(self.got, self.got.clamp(0, 1), 1e-6), "no clip to [0, 1]")

    def require_ball(self) -> None:
        self.require_image()
        too_far = differs(self.got, self.given["x"], self.given["eps"] + TOLERANCE)
        hint = "further than eps from x: projecting around the last iterate instead of x, or never"
        self.forbid(too_far, hint)
        self.require_box()


def explained(hint: str, given: dict[str, Any], expected: str, got: str, row: int = 0) -> Mistake:
    inputs = [
        f"{name} = {brief(value[row] if isinstance(value, Tensor) else value)}"
        for name, value in given.items()
        if isinstance(value, Tensor | Toy | float | int)
    ]
    return Mistake(
        f"input:    {'; '.join(inputs)}",
        f"expected: {expected}",
        f"got:      {got}",
        f"Likely mistake: {hint}.",
    )


def with_hint(mistake: Mistake, hint: str) -> Mistake:
    """The same example, with a better explanation."""
    return Mistake(*mistake.args[:3], f"Likely mistake: {hint}.")
