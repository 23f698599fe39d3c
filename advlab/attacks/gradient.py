"""The public FGSM and PGD (§4 and §5). The algorithms are in algorithms/fgsm.py and pgd.py."""

from __future__ import annotations

from torch import Tensor

from advlab.algorithms.fgsm import fgsm as plain_fgsm
from advlab.algorithms.pgd import pgd as plain_pgd
from advlab.attacks.restarts import restarted_until_fooled
from advlab.attacks.variations import loss_argument, project_argument, step_argument, step_length
from advlab.attacks.watching import Forward, UntilFooled, watched
from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Amounts, AnyLoss, Count, Norm, Seed, Start, Target, Whole
from advlab.core.rows import per_row
from advlab.core.seeds import Random


@attack
def fgsm(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    norm: Norm = "linf",
    target: Target | None = None,
    loss: AnyLoss = "ce",
) -> Tensor:
    """The fast gradient sign method: one step of length eps. Lecture §4.1; Goodfellow et al. 2015.

    Returns the attacked batch, whether or not it fools the model.

    Args:
        eps: The budget: a number of 0 or more, or one for each input.
        norm: How eps is measured: "linf" (the default), "l2" or "l1". Under "l2" this is the
            fast gradient method, FGM.
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: What the attack raises: "ce" for cross-entropy (the default), "margin", or a
            function(logits, y) that gives one loss for each input.
    """
    goal = Goal.of(model, y, target)
    with watched(model, goal) as victim:
        variation = loss_argument(goal, loss) | step_argument(norm, victim, eps)
        return plain_fgsm(victim, x, y, per_row(eps, x), **variation)


@attack
@restarted_until_fooled
def pgd(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    eps: Amounts,
    norm: Norm = "linf",
    target: Target | None = None,
    loss: AnyLoss = "ce",
    steps: Whole = 20,
    step_size: Amounts | None = None,
    random_start: bool = True,
    restarts: Count = 1,
    early_stop: bool = False,
    start: Start | None = None,
    seed: Seed = 0,
) -> Tensor:
    """Projected gradient descent: many small steps within eps. Lecture §5.1; Madry et al. 2018.

    Returns the attacked batch, whether or not it fools the model.

    Args:
        eps: The budget: a number of 0 or more, or one for each input.
        norm: How eps is measured: "linf" (the default), "l2" or "l1".
        target: The class to reach, or one for each input. By default any wrong class will do.
        loss: What the attack raises: "ce" for cross-entropy (the default), "margin", or a
            function(logits, y) that gives one loss for each input. The function always gets the
            whole batch and the true labels, so it may use tensors of its own with a row for each
            input.
        steps: The number of steps, 0 or more. The default is 20.
        step_size: The length of a step: a number of 0 or more, or one for each input. The default
            is 2.5 * eps / steps.
        random_start: True (the default) starts at a random point within eps. False starts at x,
            which is the basic iterative method, BIM.
        restarts: The number of runs, 1 (the default) or more. Inputs that are not yet fooled run
            again from a random start. One that survives every run ends at its highest loss.
        early_stop: True drops an input as soon as it is fooled. That is faster, but leaves it
            near the boundary. The default is False.
        start: A batch like x at which the first run starts. By default `random_start` decides.
        seed: A whole number, by default 0. The same batch and seed give the same random start,
            and another batch gets another. None draws from torch's global generator.
    """
    goal = Goal.of(model, y, target)
    alpha = step_length(step_size, eps, steps)
    if start is None:
        start = Random(seed, x).in_ball(x, eps, norm) if random_start else x

    def run(model: Forward) -> Tensor:
        with watched(model, goal) as victim:
            return plain_pgd(
                victim,
                x,
                y,
                eps=per_row(eps, x),
                steps=steps,
                alpha=per_row(alpha, x),
                start=start,
                **loss_argument(goal, loss),
                **step_argument(norm, victim, alpha),
                **project_argument(norm, eps),
            )

    return UntilFooled(model, x, goal).run(run) if early_stop else run(model)


@attack
def loss_gradient(
    model: Model, x: Tensor, y: Tensor, *, target: Target | None = None, loss: AnyLoss = "ce"
) -> Tensor:
    """The gradient g that FGSM follows (§3.1), with the shape of x.

    Args:
        target: The class to reach, or one for each input. By default g leads away from y.
        loss: "ce" for cross-entropy (the default), "margin", or a function(logits, y) that gives
            one loss for each input.
    """
    x = x.detach().requires_grad_()
    return input_gradient(Goal.of(model, y, target).loss(model(x), loss), x)


@attack
def random_signs(model: Model, x: Tensor, y: Tensor, *, eps: Amounts, seed: Seed = 0) -> Tensor:
    """The baseline that ignores the model: every pixel moves by +eps or -eps at random (§1.1).

    Args:
        eps: The size of each pixel's change: a number of 0 or more, or one for each input.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    signs = Random(seed, x).signs(*x.shape)
    return (x + per_row(eps, x) * signs).clamp(0, 1)
