"""What the attacker wants (§2.2), and the losses that lead there."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.algorithms import carlini_wagner
from advlab.core.answers import Rounding


class VanishedGradientWarning(UserWarning):
    """An attack could not move because the gradient was exactly zero (§6.6)."""


_WARNS = ContextVar("warns", default=True)


@contextmanager
def flat_gradients_expected() -> Iterator[None]:
    """No VanishedGradientWarning in this block. Unlike a filter, it spares other threads."""
    token = _WARNS.set(False)
    try:
        yield
    finally:
        _WARNS.reset(token)


def warn_of_gradient(message: str) -> None:
    if _WARNS.get():
        warnings.warn(message, VanishedGradientWarning, stacklevel=3)


def margin(logits: Tensor, label: Tensor) -> Tensor:
    """Z_label - max over i != label of Z_i: positive exactly when `label` is predicted."""
    return carlini_wagner.margin(logits, label.flatten())


def leading_rivals(logits: Tensor, y: Tensor, most: int) -> Tensor:
    """The wrong classes with the largest logits, (N, at most `most`), largest first."""
    others = logits.detach().scatter(1, y[:, None], -math.inf)
    return others.topk(min(most, logits.shape[1] - 1)).indices


@dataclass(frozen=True)
class BatchLoss:
    """A user's `function(logits, y)`, for some `rows` of the batch. Index it to select rows.

    The function is always shown the whole batch, even while an attack works on a part. It may
    hold values of its own for each row, as TRADES holds the clean probabilities.
    """

    function: Callable[..., Tensor]
    y: Tensor
    rows: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "BatchLoss":
        return BatchLoss(self.function, self.y, self.rows[rows])

    def __call__(self, logits: Tensor) -> Tensor:
        blank = logits.new_zeros(len(self.y), logits.shape[1])
        losses = self.function(blank.index_copy(0, self.rows, logits), self.y)
        if not isinstance(losses, Tensor) or losses.shape != self.y.shape:
            seen = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else repr(losses)
            raise ValueError(
                f"loss returned {seen:.60}; it must return one value for each input, "
                f'({len(self.y)},): pass reduction="none", and sum over the classes if need be'
            )
        if logits.requires_grad and not losses.requires_grad:
            raise ValueError("loss has no gradient; compute it from the logits that it is given")
        return losses[self.rows]


@dataclass(frozen=True)
class Goal:
    """Leave class `y` or reach `target`, by a margin of `kappa`. Index it to select rows."""

    y: Tensor
    target: Tensor | None = None
    kappa: float | Tensor = 0.0
    rounding: Rounding = Rounding()
    _first: Iterator[bool] = field(default_factory=lambda: iter([True]), repr=False)

    @classmethod
    def of(
        cls, model: object, y: Tensor, target: Tensor | int | None, kappa: float | Tensor = 0.0
    ) -> "Goal":
        """The goal against an adapter or an oracle, which knows how its logits are rounded."""
        targets = torch.full_like(y, target) if isinstance(target, int) else target
        return cls(y, targets, kappa, getattr(model, "rounding", cls.rounding))

    def __getitem__(self, rows: Tensor | slice) -> "Goal":
        target = None if self.target is None else self.target[rows]
        kappa = self.kappa[rows] if isinstance(self.kappa, Tensor) else self.kappa
        return Goal(self.y[rows], target, kappa, self.rounding, self._first)

    @property
    def rows(self) -> Tensor:
        return torch.arange(len(self.y), device=self.y.device)

    def margin(self, logits: Tensor) -> Tensor:
        """How far the logits are from the boundary: negative once they are past it (§6.3)."""
        return margin(logits, self.y) if self.target is None else -margin(logits, self.target)

    def safe_margin(self, logits: Tensor) -> Tensor:
        """The margin plus its rounding error. Below -kappa, the goal is reached in any batch."""
        return self.margin(logits) + self.rounding.at(logits)

    def loss(self, logits: Tensor, kind: str | Callable[..., Tensor] = "ce") -> Tensor:
        """What the attacker maximises, for each row: cross-entropy (§4.1) or -margin (§6.6)."""
        if callable(kind):
            return kind(logits)
        if kind == "margin":
            return -self.margin(logits)
        if self.target is None:
            return F.cross_entropy(logits, self.y, reduction="none")
        return -F.cross_entropy(logits, self.target, reduction="none")

    def met_by(self, prediction: Tensor) -> Tensor:
        return prediction != self.y if self.target is None else prediction == self.target

    def reached(self, logits: Tensor) -> Tensor:
        """Whether each row is kappa past the boundary, and so far that rounding cannot undo it."""
        return self.safe_margin(logits.detach()) < -self.kappa

    def depth(self, logits: Tensor) -> Tensor:
        """How far past the boundary to aim: kappa, and a little more than `reached` asks for."""
        return self.kappa + 1.5 * self.rounding.at(logits)

    def warn_if_flat(self, g: Tensor, logits: Tensor) -> None:
        """Report gradients that are exactly zero. Only an attack's first gradient is looked at."""
        if not next(self._first, False):
            return
        flat = g.flatten(1).abs().amax(1) == 0
        if flat.any() and not self.reached(logits)[flat].all():
            warn_of_gradient(
                "the gradient is exactly zero for some inputs, so the attack cannot move them and "
                "its failure shows no robustness; try loss='margin' or advlab.audit"
            )
