"""FGSM, BIM and PGD: climb the loss inside a fixed budget (§4 and §5)."""

from __future__ import annotations

from torch import Tensor

from advlab.attacks.projection import l1_step, project
from advlab.attacks.restarts import restarted_until_fooled
from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, AtLeastOne, Loss, Norm, Seed, Start, Target, Whole
from advlab.core.rows import Unfinished, per_row, size, unit
from advlab.core.seeds import Random


def gradient(model: Model, x: Tensor, goal: Goal, loss: str) -> tuple[Tensor, Tensor]:
    """g, the gradient of the attacker's loss with respect to x (§3.1), and the logits at x."""
    x = x.detach().requires_grad_()
    logits = model(x)
    g = input_gradient(goal.loss(logits, loss), x)
    goal.warn_if_flat(g, logits)  # §6.6: a zero gradient is not robustness
    return g, logits.detach()


def uphill(x: Tensor, g: Tensor, alpha: float | Tensor, norm: str) -> Tensor:
    """x plus the delta of length alpha that raises g . delta most (§4.1)."""
    if norm == "linf":
        return x + per_row(alpha, x) * g.sign()
    if norm == "l2":
        return x + per_row(alpha, x) * unit(g)  # g / |g|
    return x + l1_step(x, g, alpha)


def project_and_clip(x_adv: Tensor, x: Tensor, eps: float | Tensor, norm: str) -> Tensor:
    """Back into the ball around x, and then into [0, 1] (§5.1)."""
    delta, radius = x_adv - x, per_row(eps, x)
    if norm == "linf":
        return (x + delta.clamp_(-radius, radius)).clamp_(0, 1)
    if norm == "l2":
        shrink = (radius / per_row(size(delta, "l2"), x)).nan_to_num(1).clamp_max(1)
        return (x + delta * shrink).clamp(0, 1)
    return project(x_adv, x, eps=eps, norm="l1")


@attack
def fgsm(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    norm: Norm = "linf",
    target: Target | None = None,
    loss: Loss = "ce",
) -> Tensor:
    """The fast gradient sign method. Lecture §4.1; Goodfellow, Shlens and Szegedy 2015.

    Under "l2" this is the fast gradient method, FGM.
    """
    g, _ = gradient(model, x, Goal.of(model, y, target), loss)  # §3.1
    return uphill(x, g, eps, norm).clamp(0, 1)  # §4.1: clip(x + eps * sign(g))


@attack
@restarted_until_fooled  # §5.3
def pgd(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    norm: Norm = "linf",
    target: Target | None = None,
    loss: Loss = "ce",
    steps: Whole = 20,
    step_size: Amounts | None = None,
    random_start: bool = True,
    restarts: AtLeastOne = 1,
    early_stop: bool = False,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """Projected gradient descent. Lecture §5.1; Madry et al. 2018. BIM is `random_start=False`.

    `early_stop` drops an example as soon as it is fooled, which is faster but leaves it near the
    boundary. `start` replaces the first starting point.
    """
    goal, batch = Goal.of(model, y, target), Unfinished(x)
    alpha = 2.5 * eps / max(steps, 1) if step_size is None else step_size  # §5.2
    x_adv = first_point(x, eps, norm, start, random_start, seed)  # §5.1
    for _ in batch.steps(steps):
        g, logits = gradient(model, x_adv, goal, loss)  # §3.1
        if early_stop:  # §2.1 asks only whether some point in the ball flips the prediction
            done = goal.reached(logits)
            x_adv, g, x, goal, eps, alpha = batch.drop(done, x_adv, g, x, goal, eps, alpha)
        x_adv = uphill(x_adv, g, alpha, norm)  # §4.1: x_adv + alpha * sign(g) under Linf
        x_adv = project_and_clip(x_adv, x, eps, norm)  # §5.1
    return batch.results(x_adv)


def first_point(
    x: Tensor, eps: float | Tensor, norm: str, start: Tensor | None, at_random: bool, seed: int
) -> Tensor:
    """`start` if there is one, else a random point of the ball (PGD) or x itself (BIM) (§5.1)."""
    if start is not None:
        return project_and_clip(start.view(x.shape), x, eps, norm)
    return Random(seed, x).in_ball(x, eps, norm) if at_random else x


@attack
def loss_gradient(
    model: Model, x: Tensor, y: Tensor, *, target: Target | None = None, loss: Loss = "ce"
) -> Tensor:
    """The gradient g that FGSM follows (§3.1), with the shape of x."""
    x = x.detach().requires_grad_()
    return input_gradient(Goal.of(model, y, target).loss(model(x), loss), x)


@attack
def random_signs(model: Model, x: Tensor, y: Tensor, *, eps: Amounts, seed: Seed = 0) -> Tensor:
    """The baseline that ignores the model: every pixel moves by +eps or -eps at random (§1.1)."""
    return uphill(x, Random(seed, x).signs(*x.shape), eps, "linf").clamp(0, 1)
