"""python -m benchmarks.carlini_wagner_paper WEIGHTS --mnist DIR: the paper's MNIST distances."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import advlab
from advlab.attacks.carlini_wagner import BY_NORM
from advlab.core import checks
from advlab.core.adapter import Model
from advlab.core.console import run_and_exit
from advlab.course.idx import load_mnist
from advlab.targets import every_target, random_targets

PAPER = {
    "l0": {"best": 8.5, "average": 16, "worst": 33},
    "l2": {"best": 1.36, "average": 1.76, "worst": 2.60},
    "linf": {"best": 0.13, "average": 0.16, "worst": 0.23},
}


def load_network(weights: Path) -> Model:
    """The paper's MNIST architecture, from an .npz of its 14 arrays in layer order."""
    network = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1024, 200),
        nn.ReLU(),
        nn.Linear(200, 200),
        nn.ReLU(),
        nn.Linear(200, 10),
    )
    with np.load(weights, allow_pickle=False) as file:
        arrays = [torch.from_numpy(array) for array in file.values()]
    if [array.shape for array in arrays] != [p.shape for p in network.parameters()]:
        raise ValueError(f"{weights} does not hold the weights of the paper's MNIST network")
    network.load_state_dict(dict(zip(network.state_dict(), arrays, strict=True)))
    network.eval().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda x: network(2 * x - 1)


def show(norm: str, name: str, case: str, sizes: Tensor) -> None:
    found = sizes.isfinite()
    cells = f"{found.sum()}/{len(found)} | {sizes[found].mean():.3f} | {PAPER[norm][case]}"
    print(f"| {norm} | {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help=".npz file; see docs/benchmarks.md")
    parser.add_argument("--mnist", type=Path, required=True, help="folder of IDX files")
    parser.add_argument("--images", type=int, default=100, help="test images to attack (100)")
    parser.add_argument("--every-target", action="store_true", help="best, average and worst")
    args = parser.parse_args()
    checks.count(args.images, "--images", 1)
    torch.set_num_threads(1)
    model = load_network(args.weights)
    x, y = load_mnist(args.mnist, "test", args.images)
    target = random_targets(y, 10)

    def judge(norm: str, name: str, x_adv: Tensor) -> None:
        show(norm, name, "average", advlab.evaluate(model, x, y, x_adv, target).size(norm))

    print("| Norm | Attack | Success | Mean | Paper |\n|---|---|---|---|---|")
    for norm, attack in BY_NORM.items():
        if args.every_target:
            for case, sizes in every_target(attack, model, x, y, norm=norm).cases.items():
                show(norm, f"`cw_{norm}`, {case} target", case, sizes)
        else:
            judge(norm, f"`cw_{norm}`", attack(model, x, y, target=target))
            judge(norm, "`minimal`", advlab.minimal(model, x, y, norm=norm, target=target))


if __name__ == "__main__":
    run_and_exit(main)
