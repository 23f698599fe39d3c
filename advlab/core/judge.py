"""One judge for every attack (lecture 8.1)."""

import math
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import Model, adapted
from advlab.core.eval_mode import safe_from_ctrl_c
from advlab.core.goal import Goal
from advlab.core.rows import SIZES, chunks, size

SLACK = 1e-5  # the share by which rounding alone may take a perturbation past its budget


class Rate(float):
    """A share that remembers its denominator `n`."""

    n: int

    @classmethod
    def of(cls, hits: Tensor) -> "Rate":
        """The mean of `hits`. Rows are the independent cases; columns are repeats of a case."""
        rate = cls(hits.cpu().double().mean())
        rate.n = len(hits)
        return rate

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self, self.n)


def wilson_interval(share: float, n: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of n independent cases."""
    if n == 0:
        return 0.0, 1.0
    z2 = 1.959964**2
    centre = (share + z2 / (2 * n)) / (1 + z2 / n)
    half = math.sqrt(z2 * (share * (1 - share) / n + z2 / (4 * n * n))) / (1 + z2 / n)
    return max(0.0, centre - half), min(1.0, centre + half)


@dataclass(frozen=True)
class Outcome:
    """What a model makes of an attacked batch. A rate is over all N inputs, but for `flip_rate`."""

    x: Tensor
    x_adv: Tensor
    logits: Tensor  # (N, classes), on x_adv
    prediction: Tensor  # (N,)
    correct: Tensor  # (N,): still the true label
    success: Tensor  # (N,): any wrong label or, for a targeted attack, the target
    was_correct: Tensor  # (N,): the true label on the clean input

    def __repr__(self) -> str:
        fooled = f"{int(self.success.sum())} of {len(self.x)} fooled, accuracy {self.accuracy:.3f}"
        if not self.success.any():
            return f"Outcome({fooled})"
        sizes = f"median Linf {self.median_size('linf'):.3g} and L2 {self.median_size('l2'):.3g}"
        return f"Outcome({fooled}, {sizes})"

    @property
    def accuracy(self) -> Rate:
        return Rate.of(self.correct)

    @property
    def success_rate(self) -> Rate:
        return Rate.of(self.success)

    @property
    def flip_rate(self) -> Rate:
        """The success rate over the inputs that the model got right before the attack."""
        return Rate.of(self.success[self.was_correct])

    def size(self, norm: str = "l2") -> Tensor:
        """Each perturbation's norm ("linf", "l2", "l1" or "l0"); inf where the attack failed."""
        checks.choice(norm, "norm", SIZES)
        sizes = self.x.new_empty(len(self.x))
        for rows in chunks(self.x):
            sizes[rows] = size(self.x_adv[rows] - self.x[rows], norm)
        return sizes.masked_fill(~self.success, math.inf)

    def median_size(self, norm: str = "l2") -> float:
        """The median norm over the successes; NaN if there are none."""
        return median(self.size(norm)[self.success])


def median(values: Tensor) -> float:
    """The usual median (torch's takes the lower middle value); NaN if there are no values."""
    if len(values) == 0:
        return math.nan
    ordered = values.cpu().double().sort().values
    return (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]).item() / 2


@safe_from_ctrl_c
def evaluate(
    model: Model,
    x: Tensor,
    y: Tensor,
    x_adv: Tensor,
    target: Tensor | int | None = None,
    *,
    eps: float | Tensor | None = None,
    norm: str = "linf",
) -> Outcome:
    """Judge `x_adv` with a fresh forward pass. An input that was already wrong is a success.

    Args:
        target: The class that counts as a success, or one for each input. By default any wrong
            class does.
        eps: The attack's budget, or one for each input. An input that moved further raises
            a ValueError, as one outside [0, 1] does. By default the budget is not checked.
        norm: How `eps` is measured: "linf" (the default), "l2", "l1" or "l0".
    """
    x = checks.images(x)
    x_adv = checks.attacked_images(x_adv, x)
    checks.choice(norm, "norm", SIZES)
    if eps is not None:
        require_within_budget(x, x_adv, eps, norm)
    y = checks.labels(y, x)
    goal = Goal(y, None if target is None else checks.targets(target, x, y))
    with ExitStack() as stack:
        if len(x):
            model = stack.enter_context(adapted(model, x, gradients=False, y=y, target=goal.target))
        logits = logits_of(model, x_adv)
        clean_logits = logits if torch.equal(x, x_adv) else logits_of(model, x)
    prediction = logits.argmax(1)
    return Outcome(
        x=x,
        x_adv=x_adv,
        logits=logits,
        prediction=prediction,
        correct=prediction == y,
        success=goal.met_by(prediction),
        was_correct=clean_logits.argmax(1) == y,
    )


def require_within_budget(x: Tensor, x_adv: Tensor, eps: float | Tensor, norm: str) -> None:
    """Name the input that is furthest over its budget, if any is."""
    eps = torch.as_tensor(eps) if hasattr(eps, "shape") else eps
    checks.amount(eps, "eps", len(x))
    if len(x) == 0:
        return
    budgets = torch.as_tensor(eps).to(x).expand(len(x))
    sizes = torch.cat([size(x_adv[rows] - x[rows], norm) for rows in chunks(x)])

    # Adding a perturbation to x rounds each pixel, whatever the attack.
    rounding = torch.full_like(x[:1], torch.finfo(torch.float32).eps)
    allowed = budgets * (1 + SLACK) + (0 if norm == "l0" else size(rounding, norm))
    over = sizes > allowed
    if over.any():
        excess = sizes - budgets
        worst = int(excess.where(over, 0).argmax())
        raise ValueError(
            f"image #{worst} breaks the budget by {excess[worst]:.4g}: its {norm} distance from "
            f"the clean image is {sizes[worst]:.6g}, and eps is {budgets[worst]:.6g} "
            f"({int(over.sum())} of the {len(x)} images break it)"
        )


@safe_from_ctrl_c
def logits_of(model: Model, x: Tensor) -> Tensor:
    """The logits (N, classes) of any model, in eval mode."""
    if len(x) == 0:
        return x.new_zeros(0, 2)
    with adapted(model, x, gradients=False) as adapter:
        logits = adapter.logits(x)
    if logits.isnan().any():
        raise ValueError("model returned NaN for an input; it must return finite logits")
    return logits


def least_likely(model: Model, x: Tensor) -> Tensor:
    """The class with the smallest logit, for use as `target=` (§4.1; Kurakin et al.)."""
    return logits_of(model, checks.images(x)).argmin(1)
