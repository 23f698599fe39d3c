"""FGSM, PGD and DeepFool."""

import foolbox
import torch
import torch.nn.functional as F
import torchattacks
from adv_lib.attacks import df, pgd_linf
from art.attacks import evasion
from torch import Tensor

import advlab
from advlab.core.rows import chunks
from benchmarks.harness import BARE, Case, Task
from benchmarks.peers import for_art, for_foolbox

STEPS = 10
BATCHES = {"digits": (1, 100, 1000), "mnist": (1, 100, 1000), "resnet18": (1, 4)}


def bare_passes(task: Task, steps: int) -> Tensor:
    """The forward and backward passes that no attack can avoid, and nothing else."""
    for rows in chunks(task.x):
        x = task.x[rows].clone().requires_grad_()
        for _ in range(steps):
            torch.autograd.grad(F.cross_entropy(task.model(x), task.y[rows]), x)
    return task.x


def step(task: Task) -> float:
    return 2.5 * task.eps / STEPS


def art_pgd(t: Task) -> Tensor:
    attack = evasion.ProjectedGradientDescent(
        for_art(t),
        eps=t.eps,
        eps_step=step(t),
        max_iter=STEPS,
        num_random_init=1,
        batch_size=len(t.x),
        verbose=False,
    )
    return attack.generate(t.x.numpy(), t.y.numpy())


def art_deepfool(t: Task) -> Tensor:
    attack = evasion.DeepFool(for_art(t), 50, epsilon=0.02, batch_size=len(t.x), verbose=False)
    return attack.generate(t.x.numpy())


CASES = [
    Case(
        "FGSM",
        "one step",
        "linf",
        {
            "advlab": lambda t: advlab.fgsm(t.model, t.x, t.y, eps=t.eps),
            "Foolbox": lambda t: foolbox.attacks.FGSM().run(
                for_foolbox(t), t.x, t.y, epsilon=t.eps
            ),
            "torchattacks": lambda t: torchattacks.FGSM(t.model, t.eps)(t.x, t.y),
            "ART": lambda t: evasion.FastGradientMethod(
                for_art(t), eps=t.eps, batch_size=len(t.x)
            ).generate(t.x.numpy(), t.y.numpy()),
            BARE: lambda t: bare_passes(t, 1),
        },
        BATCHES,
        bounded=True,
    ),
    Case(
        "PGD",
        f"{STEPS} steps of 2.5 eps/{STEPS} from one random start, no early stop",
        "linf",
        {
            "advlab": lambda t: advlab.pgd(t.model, t.x, t.y, eps=t.eps, steps=STEPS),
            "Foolbox": lambda t: foolbox.attacks.LinfPGD(abs_stepsize=step(t), steps=STEPS).run(
                for_foolbox(t), t.x, t.y, epsilon=t.eps
            ),
            "torchattacks": lambda t: torchattacks.PGD(t.model, t.eps, step(t), STEPS)(t.x, t.y),
            "ART": art_pgd,
            "adv-lib": lambda t: pgd_linf(
                t.model, t.x, t.y, t.eps, steps=STEPS, absolute_step_size=step(t)
            ),
            BARE: lambda t: bare_passes(t, STEPS),
        },
        BATCHES,
        bounded=True,
    ),
    Case(
        "DeepFool",
        "at most 50 steps, overshoot 0.02, the top 10 classes where a library can limit them",
        "l2",
        {
            "advlab": lambda t: advlab.deepfool(t.model, t.x, t.y),
            "Foolbox": lambda t: foolbox.attacks.L2DeepFoolAttack().run(for_foolbox(t), t.x, t.y),
            "torchattacks": lambda t: torchattacks.DeepFool(t.model)(t.x, t.y),
            "ART": art_deepfool,
            "adv-lib": lambda t: df(t.model, t.x, t.y, steps=50),
        },
        BATCHES,
    ),
]
