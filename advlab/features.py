"""Robust and non-robust features (lecture 11 and exercise 6)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.attacks.gradient import pgd
from advlab.attacks.projection import uphill
from advlab.core import checks
from advlab.core.adapter import Model, adapted, input_gradient
from advlab.core.answers import InputForm
from advlab.core.eval_mode import EvalMode, safe_from_ctrl_c
from advlab.core.rows import chunks
from advlab.core.seeds import Random, seed_for


@safe_from_ctrl_c
def adversarial_loss(
    model: nn.Module, x: Tensor, y: Tensor, *, eps: float, steps: int, norm: str = "linf"
) -> Tensor:
    """The loss of adversarial training. Lecture 11.5; Madry et al. 2018.

        minimise over the weights:   max over |delta| <= eps of CE(model(x + delta), y)

    PGD approximates the maximum. Its random start depends on the batch, so it differs from step to
    step and yet training is repeatable.
    """
    x = checks.images(x)
    y = checks.labels(y, x)
    with adapted(model, x, seed=seed_for(x, 0), y=y) as logits:  # the attack runs in eval mode
        x_adv = pgd(logits, x, y, eps=eps, norm=norm, steps=steps)
    return F.cross_entropy(logits(x_adv), y)


@safe_from_ctrl_c
@torch.inference_mode(False)
@torch.enable_grad()
def match_features(
    features: Model, x: Tensor, start: Tensor, *, steps: int = 100, step_size: float = 0.1
) -> Tensor:
    """Images that look like x to `features`, built from `start`. Lecture 11.2; Ilyas et al. 2019.

        minimise over x' in [0, 1]:   |features(x') - features(x)|,   in L2 steps of step_size

    `features` is a network without its last layer, and `start` holds images unrelated to the
    labels of x. Whatever the network ignores therefore stops being useful. A robust network gives
    the paper's D_R, and a standard one D_NR.
    """
    x = checks.images(x)
    start = checks.images(start, "start")
    checks.shaped_like(start, x, "start")
    checks.count(steps, "steps")
    checks.amount(step_size, "step_size")
    rebuilt = start.clone()
    with EvalMode(features) as mode:
        dtype = InputForm.expected(mode.modules, x).dtype
        for rows in chunks(x):
            wanted = features(x[rows].to(dtype, copy=True)).detach()
            for _ in range(steps):
                point = rebuilt[rows].clone().requires_grad_()
                error = features(point.to(dtype, copy=True)) - wanted
                g = input_gradient(-error.square(), point)
                rebuilt[rows] = uphill(point.detach(), g, step_size, "l2").clamp(0, 1)
    return rebuilt


@dataclass(frozen=True)
class GaussianModel:
    """One strong feature and d weak ones. Exercise 6; Tsipras et al. 2019.

    y is -1 or +1, and x = y * (1, eta, ..., eta) + N(0, I).
    """

    d: int = 400
    eta: float = 0.1

    def __post_init__(self) -> None:
        checks.count(self.d, "d")
        checks.amount(self.eta, "eta")

    @property
    def mean(self) -> Tensor:
        return torch.tensor([1.0] + [self.eta] * self.d)

    def sample(self, n: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        checks.count(n, "n")
        random = Random(seed)
        y = random.signs(n)
        return y[:, None] * self.mean + random.normal(n, self.d + 1), y

    def accuracy(self, w: Tensor, eps: float = 0.0) -> float:
        """Of sign(w . x) under the worst Linf attack: Phi((w . mean - eps |w|_1) / |w|_2)."""
        checks.amount(eps, "eps")
        if w.shape != (self.d + 1,) or not w.any():
            raise ValueError(f"w has shape {tuple(w.shape)}; pass ({self.d + 1},), not all zero")
        w = w.double()
        return float(torch.special.ndtr((w @ self.mean.double() - eps * w.abs().sum()) / w.norm()))
