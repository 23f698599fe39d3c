"""Is an input's label change rate above a threshold? Two tests on z changes among n mutants."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Detection:
    """Each field is (N,). An input is adversarial, normal or, if the pool ran out, undecided."""

    adversarial: Tensor
    decided: Tensor
    mutants_used: Tensor

    @property
    def normal(self) -> Tensor:
        return self.decided & ~self.adversarial


@dataclass(frozen=True)
class Bounds:
    """After n mutants: normal if z <= low[n - 1], adversarial if z >= high[n - 1]."""

    low: Tensor
    high: Tensor

    def verdicts(self, z: Tensor, n: Tensor) -> Detection:
        normal = z <= self.low.to(z.device)[n - 1]
        adversarial = z >= self.high.to(z.device)[n - 1]
        return Detection(adversarial, decided=normal | adversarial, mutants_used=n)

    def replay(self, flips: Tensor) -> Detection:
        """Run the test on a finished (N, mutants) table of label changes."""
        z = flips.cumsum(1)
        stops = (z <= self.low.to(z.device)) | (z >= self.high.to(z.device))
        stops[:, -1] = True  # the pool has run out
        first_stop = stops.byte().argmax(1)
        z_at_stop = z.gather(1, first_stop[:, None])[:, 0]
        return self.verdicts(z_at_stop, n=first_stop + 1)


@dataclass(frozen=True)
class Hypotheses:
    """Normal: the rate is at most p0 = threshold - delta. Adversarial: at least p1 = ... + delta.

    A normal input is called adversarial with probability at most alpha, and an adversarial one
    normal with probability at most beta. Between p0 and p1 either verdict may come.
    """

    threshold: float
    delta: float
    alpha: float = 0.05
    beta: float = 0.05

    def __post_init__(self) -> None:
        check_share(self.threshold, "threshold")
        check_share(self.delta, "delta", most=0.5)
        check_share(self.alpha, "alpha", most=0.5)
        check_share(self.beta, "beta", most=0.5)
        if not self.delta < self.threshold < 1 - self.delta:
            raise ValueError(
                f"threshold {self.threshold:.4g} +- delta {self.delta:.4g} must lie between 0 "
                "and 1; lower delta or move the threshold"
            )

    def sequential(self, mutants: int) -> Bounds:
        """Wald's sequential probability ratio test, checked after every mutant.

            log ratio = z log(p1 / p0) + (n - z) log((1 - p1) / (1 - p0))

        It stops at a ratio of 1 / alpha or of beta. Wald's usual (1 - beta) / alpha and
        beta / (1 - alpha) save 2% of the mutants, but keep the errors only near alpha and beta.
        """
        p0 = self.threshold - self.delta
        p1 = self.threshold + self.delta
        changed = math.log(p1 / p0)  # what a changed label adds to the log ratio
        kept = math.log((1 - p1) / (1 - p0))  # and what an unchanged one adds

        # Solve "log ratio = log(beta)" and "log ratio = -log(alpha)" for z.
        n = torch.arange(1, mutants + 1, dtype=torch.float64)
        low = (math.log(self.beta) - n * kept) / (changed - kept)
        high = (-math.log(self.alpha) - n * kept) / (changed - kept)
        return Bounds(low.floor().long(), high.ceil().long())

    def fixed(self, mutants: int) -> Bounds:
        """Ask all mutants and compare z / n with the threshold.

        The verdict is undecided if the other hypothesis would give such a z too often.
        """
        z = torch.arange(mutants + 1)
        if_normal = _binomial(mutants, self.threshold - self.delta)
        if_adversarial = _binomial(mutants, self.threshold + self.delta)
        z_or_more_if_normal = if_normal.flip(0).cumsum(0).flip(0)
        z_or_fewer_if_adversarial = if_adversarial.cumsum(0)

        above = z > self.threshold * mutants
        normal = ~above & (z_or_fewer_if_adversarial <= self.beta)
        adversarial = above & (z_or_more_if_normal <= self.alpha)

        # No z reaches these bounds, so only the last mutant brings a verdict.
        low = torch.full((mutants,), -1)
        high = torch.full((mutants,), mutants + 1)
        low[-1] += normal.sum()
        high[-1] -= adversarial.sum()
        return Bounds(low, high)


def _binomial(n: int, p: float) -> Tensor:
    """The probabilities of 0 to n changes."""
    z = torch.arange(n + 1, dtype=torch.float64)
    ways = math.lgamma(n + 1) - (z + 1).lgamma() - (n - z + 1).lgamma()
    return (ways + z * math.log(p) + (n - z) * math.log1p(-p)).exp()


def check_share(value: Any, name: str, most: float = 1) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < most:
        raise ValueError(f"{name} is {value!r}; pass a number above 0 and below {most}")
