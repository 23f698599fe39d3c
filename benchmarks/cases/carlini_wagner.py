"""Smallest perturbations, untargeted: the three Carlini-Wagner attacks, and `minimal`."""

import foolbox
import torch
import torchattacks
from adv_lib.attacks import carlini_wagner_l2, carlini_wagner_linf
from art.attacks.evasion import CarliniL0Method, CarliniL2Method, CarliniLInfMethod
from torch import Tensor

import advlab
from benchmarks.harness import Case, Task
from benchmarks.peers import for_art, for_foolbox

# The lecture's search. The libraries' defaults, up to 9 x 10,000 steps, would only be slower.
ROUNDS = 6
STEPS = 200
BATCHES: dict[str, tuple[int, ...]] = {"digits": (1, 20, 200), "mnist": (1, 10, 100)}


def rate(task: Task) -> float:
    """At their default of 0.01 the peers cannot lift a black pixel in 200 steps."""
    return {"digits": 0.05, "mnist": 0.1, "resnet18": 0.001}[task.subject]


def first_c(task: Task) -> float:
    return {"digits": 0.1, "mnist": 1.0, "resnet18": 0.1}[task.subject]


def foolbox_l2(task: Task) -> Tensor:
    attack = foolbox.attacks.L2CarliniWagnerAttack(
        ROUNDS, STEPS, stepsize=rate(task), initial_const=first_c(task)
    )
    return attack.run(for_foolbox(task), task.x, task.y)


def torchattacks_l2(task: Task) -> Tensor:
    """It has no search over c."""
    attack = torchattacks.CW(task.model, c=10 * first_c(task), steps=STEPS, lr=rate(task))
    return attack(task.x, task.y)


def adv_lib_l2(task: Task) -> Tensor:
    return carlini_wagner_l2(
        task.model,
        task.x,
        task.y,
        learning_rate=rate(task),
        initial_const=first_c(task),
        binary_search_steps=ROUNDS,
        max_iterations=STEPS,
    )


def adv_lib_linf(task: Task) -> Tensor:
    return carlini_wagner_linf(
        task.model,
        task.x,
        task.y,
        learning_rate=rate(task),
        max_iterations=100,
        initial_const=0.01,
        const_factor=4,
    )


def art(method: type, task: Task, **settings: float) -> Tensor:
    """ART keeps its own 10 steps a round, since each is a line search."""
    attack = method(for_art(task), batch_size=len(task.x), verbose=False, **settings)
    return torch.from_numpy(attack.generate(task.x.numpy(), task.y.numpy()))


CASES = [
    Case(
        "C&W L2",
        f"peers search c in {ROUNDS} rounds of {STEPS} steps (ART: 10 line searches)",
        "l2",
        {
            "advlab": lambda task: advlab.cw_l2(task.model, task.x, task.y, rounds=ROUNDS),
            "Foolbox": foolbox_l2,
            "ART": lambda task: art(
                CarliniL2Method, task, binary_search_steps=ROUNDS, initial_const=first_c(task)
            ),
            "adv-lib": adv_lib_l2,
        },
        BATCHES | {"resnet18": (1,)},
    ),
    Case(
        "C&W L2, fixed c",
        f"one run of {STEPS} steps; torchattacks stops when the batch's loss rises",
        "l2",
        {
            "advlab": lambda task: advlab.cw_l2(
                task.model, task.x, task.y, c=10 * first_c(task), lr=rate(task)
            ),
            "torchattacks": torchattacks_l2,
        },
        BATCHES,
    ),
    Case(
        "`minimal` against C&W L2",
        "the same goal, by our own search",
        "l2",
        {
            "advlab": lambda task: advlab.minimal(task.model, task.x, task.y),
            "Foolbox": foolbox_l2,
            "adv-lib": adv_lib_l2,
        },
        BATCHES | {"resnet18": (1,)},
    ),
    Case(
        "C&W Linf",
        "peers take c from 0.01 to 20 by factors of 4, at up to 100 steps a round (ART: 30)",
        "linf",
        {
            "advlab": lambda task: advlab.cw_linf(task.model, task.x, task.y),
            "ART": lambda task: art(
                CarliniLInfMethod,
                task,
                learning_rate=rate(task),
                max_iter=30,
                initial_const=0.01,
                const_factor=4,
            ),
            "adv-lib": adv_lib_linf,
        },
        BATCHES,
    ),
    Case(
        "C&W L0",
        f"ART searches c in {ROUNDS} rounds of 10 line searches",
        "l0",
        {
            "advlab": lambda task: advlab.cw_l0(task.model, task.x, task.y),
            "ART": lambda task: art(
                CarliniL0Method, task, binary_search_steps=ROUNDS, initial_const=first_c(task)
            ),
        },
        BATCHES,
    ),
]
