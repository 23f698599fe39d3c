"""Seconds that the playground takes to answer: `python -m benchmarks.play`."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from itertools import product
from typing import Any

from advlab.cli.play.screens import Screens

AMOUNTS = {"noise": 0.1, "fgsm": 0.1, "pgd": 0.1, "cw": 30, "deepfool": 0, "l0": 40, "sticker": 4}
ONLY_NORM = {"deepfool": "l2", "l0": "l0", "sticker": "l0"}


def report(name: str, screen: Callable[..., Any], questions: Iterable[dict[str, Any]]) -> None:
    wall = []
    cpu = []
    for question in questions:
        began = time.perf_counter()
        cpu_began = time.process_time()
        json.dumps(screen(**question))
        wall.append(time.perf_counter() - began)
        cpu.append(time.process_time() - cpu_began)
    print(f"{name:9}{statistics.median(wall):8.3f}{max(wall):8.3f}{max(cpu):10.3f}")


def main() -> None:
    screens = Screens()
    examples = screens.examples()
    cases = product(examples["digits"][:2], examples["models"], ("linf", "l2"), (None, 5))
    problems = [
        {"problem": {"image": image, "label": None, "model": model, "target": t}, "norm": norm}
        for image, model, norm, t in cases
    ]
    print("screen     median    most  most CPU")
    for attack, amount in AMOUNTS.items():
        options = {"attack": attack, "amount": amount, "place": [6, 6]}
        if attack in ONLY_NORM:
            options["norm"] = ONLY_NORM[attack]
        report(attack, screens.attack, (problem | options for problem in problems))
    options = {"eps": 0.1, "stride": 0.125, "at_random": False}
    report("steps", screens.steps, (problem | options for problem in problems))
    reviews = [*examples["reviews"], "the cast of this movie was so very good " * 25]
    report("review", screens.review, ({"review": review} for review in reviews))


if __name__ == "__main__":
    main()
