"""Black-box attacks at matched query budgets.

Peers have no budget, so their iteration counts are set to use about as many queries.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import foolbox
import torch
import torchattacks
from art.attacks import evasion
from foolbox.gradient_estimators import es_gradient_estimator
from pyautoattack.square import SquareAttack
from torch import Tensor, nn

import advlab
from advlab.core.rows import per_row
from benchmarks.harness import Case, Task
from benchmarks.peers import for_art, for_foolbox

ROUNDS = 20
PAIRS = 25
LABEL_BUDGET = 2500
BATCHES = {"digits": (1, 20, 200), "mnist": (1, 10, 100)}
SMALL_BATCHES = {"digits": (1, 10, 100), "mnist": (1, 5, 50)}
ONE_BY_ONE_BATCHES = {"digits": (1, 5, 50), "mnist": (1, 3, 30)}  # the peer does not batch


def square_budget(task: Task) -> int:
    """The peers' default, except where the model is too slow for it."""
    return 200 if task.subject == "resnet18" else 5000


def from_scores(task: Task, name: str, **options: Any) -> Tensor:
    oracle = advlab.Oracle(task.model, ROUNDS * (2 * PAIRS + 1) + 1)
    return getattr(advlab, name)(oracle, task.x, task.y, eps=task.eps, **options)


def advlab_square(task: Task) -> Tensor:
    oracle = advlab.Oracle(task.model, square_budget(task))
    return advlab.square(oracle, task.x, task.y, eps=task.eps)


def from_labels(task: Task, name: str, queries: int) -> Tensor:
    return getattr(advlab, name)(advlab.Oracle(task.model, queries, "label"), task.x, task.y)


def foolbox_nes(task: Task) -> Tensor:
    """One image at a time: in a batch, Foolbox differences the sum of all images' losses."""
    estimated: Any = es_gradient_estimator(
        foolbox.attacks.LinfPGD, samples=2 * PAIRS, sigma=0.01, bounds=(0, 1), clip=True
    )
    attack = estimated(rel_stepsize=0.25, steps=ROUNDS, random_start=False)
    model = for_foolbox(task)
    images = zip(task.x.split(1), task.y.split(1), strict=True)
    with torch.no_grad():
        return torch.cat([attack.run(model, x, y, epsilon=task.eps) for x, y in images])


def torchattacks_spsa(task: Task) -> Tensor:
    attack = torchattacks.SPSA(
        task.model, task.eps, 0.01, task.eps / 2, ROUNDS, PAIRS, max_batch_size=PAIRS
    )
    return attack(task.x, task.y)


def art_zoo(task: Task) -> Tensor:
    """ART's ZOO reads probabilities and has no eps; its defaults fool almost nothing here."""
    model = for_art(replace(task, model=nn.Sequential(task.model, nn.Softmax(1))))
    attack = evasion.ZooAttack(
        model,
        learning_rate=0.1,
        max_iter=ROUNDS,
        initial_const=10,
        abort_early=False,
        use_resize=False,
        use_importance=False,
        nb_parallel=PAIRS,
        variable_h=0.01,
        verbose=False,
    )
    return generate(attack, task)


def torchattacks_square(task: Task) -> Tensor:
    return torchattacks.Square(task.model, eps=task.eps, n_queries=square_budget(task))(
        task.x, task.y
    )


def autoattack_square(task: Task) -> Tensor:
    attack = SquareAttack(task.model, n_queries=square_budget(task), eps=task.eps, device="cpu")
    return attack.perturb(task.x, task.y)


def art_square(task: Task) -> Tensor:
    options = {"max_iter": square_budget(task), "eps": task.eps, "verbose": False}
    return generate(evasion.SquareAttack(for_art(task), **options), task)


class Float32(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.float()


def art_in_float32(task: Task) -> Any:
    """ART's label-only attacks drift into float64, which the model would refuse."""
    return for_art(replace(task, model=nn.Sequential(Float32(), task.model)))


def art_boundary(task: Task) -> Tensor:
    attack = evasion.BoundaryAttack(
        art_in_float32(task), targeted=False, max_iter=80, verbose=False
    )
    return generate(attack, task)


def art_hop_skip_jump(task: Task) -> Tensor:
    return generate(evasion.HopSkipJump(art_in_float32(task), max_iter=10, verbose=False), task)


def generate(attack: Any, task: Task) -> Tensor:
    return torch.from_numpy(attack.generate(task.x.numpy(), task.y.numpy()))


def foolbox_walk(task: Task, attack: Any) -> Tensor:
    """Foolbox raises if uniform noise never fools one of the images, so give it other starts."""
    model = for_foolbox(task)
    start = task.x
    with torch.no_grad():
        for guess in (1 - task.x, torch.zeros_like(start), torch.rand_like(start)):
            start = guess.where(per_row(task.model(guess).argmax(1) != task.y, start), start)
        return attack.run(model, task.x, task.y, starting_points=start)


def label_case(title: str, name: str, foolbox_attack: Any, art: Callable[[Task], Tensor]) -> Case:
    entrants: dict[str, Callable[[Task], Tensor]] = {
        "advlab": partial(from_labels, name=name, queries=LABEL_BUDGET),
        "Foolbox": partial(foolbox_walk, attack=foolbox_attack),
        "ART": art,
    }
    return Case(title, f"about {LABEL_BUDGET} queries", "l2", entrants, SMALL_BATCHES)


EFFORT = f"at most {ROUNDS} rounds of {PAIRS} pairs"
CASES = [
    Case(
        "NES",
        f"{EFFORT}, steps of eps / 4, no momentum",
        "linf",
        {
            "advlab": lambda task: from_scores(task, "nes", step_size=task.eps / 4),
            "Foolbox": foolbox_nes,
        },
        ONE_BY_ONE_BATCHES,
        bounded=True,
    ),
    Case(
        "SPSA",
        f"{EFFORT}, steps of eps / 2 with momentum 0.9, as the peer's Adam has",
        "linf",
        {
            "advlab": lambda task: from_scores(task, "spsa", step_size=task.eps / 2, momentum=0.9),
            "torchattacks": torchattacks_spsa,
        },
        BATCHES,
        bounded=True,
    ),
    Case(
        "ZOO",
        f"{EFFORT}; advlab stays within eps, ART has no bound",
        "l2",
        {"advlab": partial(from_scores, name="zoo"), "ART": art_zoo},
        ONE_BY_ONE_BATCHES,
    ),
    Case(
        "Square",
        "at most 5000 queries (200 on ResNet-18)",
        "linf",
        {
            "advlab": advlab_square,
            "torchattacks": torchattacks_square,
            "AutoAttack": autoattack_square,
            "ART": art_square,
        },
        SMALL_BATCHES | {"resnet18": (1,)},
        bounded=True,
    ),
    label_case("Boundary", "boundary", foolbox.attacks.BoundaryAttack(steps=2250), art_boundary),
    label_case(
        "HopSkipJump",
        "hop_skip_jump",
        foolbox.attacks.HopSkipJumpAttack(steps=10),
        art_hop_skip_jump,
    ),
]
