"""python -m benchmarks.distances: C&W L2 and DeepFool beside Foolbox's, image by image.

`--robust` names a folder with `robust_models.py`, as for benchmarks/audit.py.
"""

import argparse
import runpy
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import foolbox
import torch
from torch import Tensor, nn

import advlab
from advlab.core.console import run_and_exit
from advlab.core.judge import median
from benchmarks import subjects

ROUNDS = 6
STEPS = 200
FIRST_IMAGE = 100  # the search's constants were chosen on the images before this one

Subject = tuple[str, nn.Module, Tensor, Tensor]


def all_subjects(mnist: Path | None, robust: Path | None) -> Iterator[Subject]:
    task = subjects.digits()
    yield "Model A", task.model, task.x, task.y
    if mnist:
        task = subjects.mnist(mnist)
        yield "undefended MNIST", task.model, task.x, task.y
    if robust:
        source = runpy.run_path(str(robust / "robust_models.py"))
        for name in source["MODELS"]:
            model, x, y, *_ = source["load"](name)
            if len(x) <= FIRST_IMAGE:  # it comes with one hard image
                x, y = source["images"]("mnist")
            yield name, model, x, y


def foolbox_cw(x: Tensor) -> foolbox.Attack:
    """With the rate and the first c that serve it best on this kind of image."""
    is_colour = x.shape[1] == 3
    is_mnist = x.shape[-1] == 28
    return foolbox.attacks.L2CarliniWagnerAttack(
        ROUNDS, STEPS, stepsize=0.01 if is_colour else 0.05, initial_const=1 if is_mnist else 0.1
    )


def race(
    model: nn.Module, x: Tensor, y: Tensor, ours: Callable[[], Tensor], theirs: foolbox.Attack
) -> str:
    """They take turns for at least two seconds, and the median ratio of their times counts."""
    speeds: list[float] = []
    deadline = time.perf_counter() + 2
    while not speeds or time.perf_counter() < deadline:
        began = time.perf_counter()
        by_us = ours()
        halfway = time.perf_counter()
        by_them = theirs.run(foolbox.PyTorchModel(model, (0, 1), device="cpu"), x, y)
        speeds.append((time.perf_counter() - halfway) / (halfway - began))
    speed = statistics.median(speeds)

    our_sizes = advlab.evaluate(model, x, y, by_us).size("l2")
    their_sizes = advlab.evaluate(model, x, y, by_them).size("l2")
    their_sizes[by_them.flatten(1).amax(1) == 0] = torch.inf  # its failures are black images
    both = our_sizes.isfinite() & their_sizes.isfinite()
    ratio = median((our_sizes / their_sizes)[both])
    return f"{ratio:.3f} | {our_sizes.isinf().sum()} | {their_sizes.isinf().sum()} | {speed:.1f}"


def compare(name: str, model: nn.Module, x: Tensor, y: Tensor) -> None:
    advlab.cw_l2(model, x[:1], y[:1], steps=1, rounds=1)  # the first Adam imports for a second
    cells = race(model, x, y, lambda: advlab.cw_l2(model, x, y, rounds=ROUNDS), foolbox_cw(x))
    print(f"| C&W L2 | {name} | {cells} |", flush=True)
    deepfool = foolbox.attacks.L2DeepFoolAttack()
    cells = race(model, x, y, lambda: advlab.deepfool(model, x, y), deepfool)
    print(f"| DeepFool | {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="folder of IDX files: adds an MNIST network")
    parser.add_argument("--robust", type=Path, help="a folder of published robust models")
    parser.add_argument("--images", type=int, default=50, help="correct images to attack (50)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print("| Attack | Model | Our distance / its | Our failures | Its failures | Its time / ours |")
    print("|---|---|---|---|---|---|")
    for name, model, x, y in all_subjects(args.mnist, args.robust):
        correct = advlab.evaluate(model, x, y, x).correct.nonzero()[:, 0]
        rows = correct[correct >= FIRST_IMAGE][: args.images]
        compare(name, model.requires_grad_(False), x[rows], y[rows])


if __name__ == "__main__":
    run_and_exit(main)
