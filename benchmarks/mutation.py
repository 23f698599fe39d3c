"""python -m benchmarks.mutation: batched detection against one input and one mutant at a time."""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

import advlab
from advlab.core.console import run_and_exit
from advlab.mutation import Detector, Hypotheses
from extras._mutation_study import load_world

Verdicts = list[tuple[bool, bool, int]]  # adversarial, decided, mutants used


@torch.no_grad()
def one_at_a_time(
    model: nn.Module, mutants: Sequence[nn.Module], test: Hypotheses, x: Tensor
) -> Verdicts:
    """The paper's loop, with the mutants ready in memory and the detector's stopping rule."""
    p0 = test.threshold - test.delta
    p1 = test.threshold + test.delta
    steps = {True: math.log(p1 / p0), False: math.log((1 - p1) / (1 - p0))}
    low = math.log(test.beta)
    high = -math.log(test.alpha)
    verdicts = []
    for image in x.split(1):
        label = model(image).argmax().item()
        ratio = 0.0
        used = 0
        while low < ratio < high and used < len(mutants):
            changed = mutants[used](image).argmax().item() != label
            ratio += steps[changed]
            used += 1
        verdicts.append((ratio >= high, not low < ratio < high, used))
    return verdicts


def batched(detector: Detector, x: Tensor) -> Verdicts:
    found = detector.detect(x)
    columns = found.adversarial, found.decided, found.mutants_used
    return list(zip(*(column.tolist() for column in columns), strict=True))


def timed(way: Callable[[], Verdicts], repeats: int) -> tuple[float, Verdicts]:
    """The median processor time."""
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        verdicts = way()
        seconds.append(time.process_time() - began)
    return sorted(seconds)[repeats // 2], verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="folder of IDX files: use the LeNet")
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 10), metavar="N")
    args = parser.parse_args()
    torch.set_num_threads(1)
    world = load_world(args.mnist, 0)
    model = world.model
    detector = Detector(model, *world.calibration)
    mutants = [detector.mutant(i) for i in range(len(detector.pool.mutants))]
    x, y = world.test
    attacked = advlab.fgsm(model, x[500:1000], y[500:1000], eps=world.eps)
    x = torch.cat([x[:500], attacked])

    slow, expected = timed(
        lambda: one_at_a_time(model, mutants, detector.hypotheses, x), args.repeats
    )
    fast, verdicts = timed(lambda: batched(detector, x), args.repeats)
    same = sum(a == b for a, b in zip(expected, verdicts, strict=True))
    print(f"{world.name}: {len(x)} inputs, half of them attacked by FGSM; one thread")
    print(f"mutants asked:         {sum(used for *_, used in verdicts)}")
    print(f"one at a time:         {slow:.2f} s")
    print(f"Detector.detect:       {fast:.2f} s ({slow / fast:.1f} times as fast)")
    print(f"same verdict and stop: {same} of {len(x)}")
    return int(same < len(x))


if __name__ == "__main__":
    run_and_exit(main)
