"""`python homework.py [TASK ...]`: a student's own functions, on Model A."""

import argparse
import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import advlab
from advlab.core.rows import size
from advlab.core.seeds import Random
from advlab.course import sources
from advlab.course.homework import TASKS, contest
from advlab.course.homework.checks.trial import in_order

IMAGES = 100
EPS = 0.08
RADII = {"linf": 0.1, "l2": 1.5, "l1": 6.0}
PHOTOS = 20  # of each image, through the camera

Function = Callable[..., Any]


def main(functions: Mapping[str, Any]) -> None:
    parser = argparse.ArgumentParser(description="Try your functions on Model A.")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    # Code that was pasted into a notebook has no file, and the arguments are the kernel's.
    is_program = Path(functions.get("__file__", "?")).name == Path(sys.argv[0]).name
    present = [task for task in TASKS if task in functions]
    tasks = parser.parse_args(None if is_program else []).tasks or present
    for task in tasks:
        if task not in present:
            raise ValueError(f"there is no task {task}; choose from {', '.join(present)}")

    model = sources.load("models").load_model_a()
    for task in tasks:
        torch.manual_seed(0)
        print(f"\n== {task}")
        try:
            _try(task, functions[task], model)
        except NotImplementedError:
            print("not written yet")
        except ValueError as error:  # for the student's own code, the traceback is the help
            raise RuntimeError(f"{task} failed; `advlab homework check` may say why") from error


def _try(task: str, solution: Function, model: nn.Module) -> None:
    x, y = sources.load("adv_data").test_set(first=IMAGES)
    if task == "margin":
        margins = solution(model(x), y).detach()
        print(f"Model A's margins on {len(x)} digits: {margins.min():.2f} to {margins.max():.2f}")
        return

    row = 0
    if task.startswith("project_"):
        result = _project(solution, x[:1], norm=task.removeprefix("project_"))
    elif task == "transfer_hidden":
        x, result = _enter_contest(solution)
    elif task.startswith("transfer_"):
        result = _transfer(solution, x, y)
    else:
        result = _attack(task, solution, model, x.clone(), y).detach()
        success = _measure(model, x, y, result)
        row = int(success.int().argmax())
    advlab.show(x[row, None], result[row, None].detach(), model=model)


def _project(solution: Function, x: Tensor, norm: str) -> Tensor:
    point = x + 0.3 * Random(0).normal(*x.shape)
    result = solution(point.clone(), x.clone(), RADII[norm]).detach()
    before = size(point - x, norm).item()
    after = size(result - x, norm).item()
    changed = int(((result - x).abs() > 1e-6).sum())
    print(f"eps {RADII[norm]}: distance {before:.2f} to {after:.2f}; {changed} pixels change")
    return result


def _enter_contest(solution: Function) -> tuple[Tensor, Tensor]:
    public = contest.Contest()
    x, y = public.images
    result = solution(public.surrogates, x.clone(), y, contest.EPS)
    print(f"{public.fooled(result):.3f} of the victims' answers are wrong")
    print(*public.description(), sep="\n")
    return x, result


def _transfer(solution: Function, x: Tensor, y: Tensor) -> Tensor:
    models = sources.load("models")
    numbers = itertools.count(1)

    def train(*args: Any, **named: Any) -> nn.Module:
        architecture, images, labels = in_order(args, named)
        network = {"cnn": models.cnn, "mlp": models.mlp}[architecture]
        return models.train(f"{architecture} {next(numbers)}", network, images, labels, 0)

    x_train, y_train = sources.load("adv_data").train_set()
    result, share = solution(train, x_train, y_train, x.clone(), y, EPS)
    print(f"At eps {EPS} the victim gets {share:.0%} of {len(x)} digits wrong.")
    return result


def _attack(task: str, solution: Function, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    @torch.no_grad()
    def scores(images: Tensor) -> Tensor:
        return model(images).log_softmax(1)

    def labels(images: Tensor) -> Tensor:
        return scores(images).argmax(1)

    other = (labels(x) != y[:, None]).int().argmax(1)  # the first digit of another class
    pgd = {"eps": EPS, "steps": 20, "step_size": EPS / 4}
    arguments: dict[str, tuple[Any, dict[str, Any]]] = {
        "fgsm": (model, {"eps": EPS}),
        "pgd": (model, pgd),
        "cw_l2": (model, {"steps": 100, "rounds": 5}),
        "nes": (scores, {"eps": EPS, "budget": 1000}),
        "label_only": (labels, {"start": x[other], "budget": 12}),
        "eot": (model, {**pgd, "transform": advlab.random_transform, "views": 8}),
    }
    victim, options = arguments[task]
    numbers = {name: value for name, value in options.items() if isinstance(value, int | float)}
    print(f"{len(x)} digits;", ", ".join(f"{name} {value}" for name, value in numbers.items()))
    return solution(victim, x, y, *options.values())


def _measure(model: nn.Module, x: Tensor, y: Tensor, x_adv: Tensor) -> Tensor:
    """Print how well the attack did, and return which images fool the model."""
    outcome = advlab.evaluate(model, x, y, x_adv)
    views = advlab.random_transform(x_adv.repeat(PHOTOS, 1, 1, 1), Random(0))
    photographed = advlab.evaluate(model, views, y.repeat(PHOTOS), views).success_rate
    print(f"Model A wrong: {outcome.success_rate:.3f}; through the camera: {photographed:.3f}")
    l2 = outcome.median_size("l2")
    linf = outcome.median_size("linf")
    print(f"median l2: {l2:.3f}, median linf: {linf:.3f}")
    return outcome.success
