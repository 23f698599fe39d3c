"""Time a step of adversarial training with advlab's PGD and with torchattacks', side by side.

    python -m benchmarks.training

It needs torchattacks. Each library trains its own copy of one small CNN with BatchNorm. They take
turns in a random order, so that a busy moment of the machine slows both. `advlab.pgd` examines
the model anew at every call. The table also shows what that costs, and a step with the plain PGD
of advlab/algorithms, which examines nothing.
"""

import argparse
import copy
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import advlab
from advlab.algorithms.pgd import pgd as plain_pgd
from advlab.core.adapter import adapted

EPS = 0.08
PGD_STEPS = 5
WARM_UP = 3  # rounds that are not timed
BATCHES = (64, 1, 16, 16), (128, 1, 16, 16), (128, 1, 28, 28), (128, 3, 32, 32)

Attack = Callable[[Tensor, Tensor], Tensor]


def small_cnn(channels: int, side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, 10),
    )


def training_step(model: nn.Module, attack: Attack, x: Tensor, y: Tensor) -> Callable[[], None]:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> None:
        x_adv = attack(x, y)
        optimiser.zero_grad()
        F.cross_entropy(model(x_adv), y).backward()
        optimiser.step()

    return step


def plain_attack(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    model.eval()
    x_adv = plain_pgd(model, x, y, EPS, steps=PGD_STEPS)
    model.train()
    return x_adv


def examination(model: nn.Module, x: Tensor) -> None:
    with adapted(model, x):
        pass


def median_times(jobs: dict[str, Callable[[], None]], rounds: int) -> dict[str, float]:
    """Each job's median time in milliseconds."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    order = random.Random(0)
    for _ in range(WARM_UP + rounds):
        for name in order.sample(list(jobs), len(jobs)):
            began = time.perf_counter()
            jobs[name]()
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}


def compare(shape: tuple[int, int, int, int], rounds: int) -> dict[str, float]:
    import torchattacks

    torch.manual_seed(0)
    x = torch.rand(shape)
    y = torch.randint(10, (len(x),))
    ours = small_cnn(shape[1], shape[2])
    theirs = copy.deepcopy(ours)
    plain = copy.deepcopy(ours)
    our_attack = partial(advlab.pgd, ours, eps=EPS, steps=PGD_STEPS)
    their_attack = torchattacks.PGD(theirs, EPS, 2.5 * EPS / PGD_STEPS, PGD_STEPS)
    jobs: dict[str, Callable[[], None]] = {
        "advlab": training_step(ours, our_attack, x, y),
        "torchattacks": training_step(theirs, their_attack, x, y),
        "plain": training_step(plain, partial(plain_attack, plain), x, y),
        "examination": partial(examination, ours, x),
    }
    return median_times(jobs, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=50, help="timed steps for each library (50)")
    parser.add_argument("--threads", type=int, default=1, help="of torch (1)")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    print("| Batch | advlab, ms | torchattacks, ms | Ratio | Examination, ms | Plain PGD, ms |")
    print("|---|---|---|---|---|---|")
    for shape in BATCHES:
        ms = compare(shape, args.rounds)
        cells = [
            " x ".join(map(str, shape)),
            f"{ms['advlab']:.1f}",
            f"{ms['torchattacks']:.1f}",
            f"{ms['advlab'] / ms['torchattacks']:.2f}",
            f"{ms['examination']:.1f}",
            f"{ms['plain']:.1f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
