"""`python homework.py [TASK ...]`: a student's own functions, on Model A."""

import argparse
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import advlab
from advlab.core.rows import size
from advlab.core.seeds import Random
from advlab.course import sources
from advlab.course.homework import TASKS, contest
from advlab.course.homework.marking import in_order

IMAGES, EPS = 100, 0.08
RADII = {"linf": 0.1, "l2": 1.5, "l1": 6.0}


def main(functions: Mapping[str, Any]) -> None:
    parser = argparse.ArgumentParser(description="Try your functions on Model A.")
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    # Code that was pasted into a notebook has no file, and the arguments are the kernel's.
    is_program = Path(functions.get("__file__", "?")).name == Path(sys.argv[0]).name
    present = [task for task in TASKS if task in functions]
    tasks = parser.parse_args(None if is_program else []).tasks or present
    if unknown := [task for task in tasks if task not in present]:
        raise ValueError(f"there is no task {unknown[0]}; choose from {', '.join(present)}")
    model = sources.load("models").load_model_a()
    for task in tasks:
        torch.manual_seed(0)
        print(f"\n== {task}")
        try:
            _show(task, functions[task], model, *sources.load("adv_data").test_set(first=IMAGES))
        except NotImplementedError:
            print("not written yet")
        except ValueError as error:  # for the student's own code, the traceback is the help
            raise RuntimeError(f"{task} failed; `advlab homework check` may say why") from error


def _show(task: str, solution: Any, model: nn.Module, x: Tensor, y: Tensor) -> None:
    if task == "margin":
        margins = solution(model(x), y).detach()
        print(f"Model A's margins on {len(x)} digits: {margins.min():.2f} to {margins.max():.2f}")
        return
    row = 0
    if task.startswith("project_"):
        norm, x = task.removeprefix("project_"), x[:1]
        point = x + 0.3 * Random(0).normal(*x.shape)
        result = solution(point.clone(), x.clone(), RADII[norm]).detach()
        before, after = size(point - x, norm).item(), size(result - x, norm).item()
        changed = int(((result - x).abs() > 1e-6).sum())
        print(f"eps {RADII[norm]}: distance {before:.2f} to {after:.2f}; {changed} pixels change")
    elif task == "transfer_hidden":
        public = contest.Contest()
        x, y = public.images
        result = solution(public.surrogates, x.clone(), y, contest.EPS)
        print(f"{public.fooled(result):.3f} of the victims' answers are wrong; {public}")
    elif task.startswith("transfer_"):
        models, count = sources.load("models"), itertools.count(1)

        def train(*args: Any, **named: Any) -> nn.Module:
            architecture, images, labels = in_order(args, named)
            network = {"cnn": models.cnn, "mlp": models.mlp}[architecture]
            return models.train(f"{architecture} {next(count)}", network, images, labels, 0)

        result, share = solution(train, *sources.load("adv_data").train_set(), x.clone(), y, EPS)
        print(f"At eps {EPS} the victim gets {share:.0%} of {len(x)} digits wrong.")
    else:
        result = _attack(task, solution, model, x.clone(), y).detach()
        outcome = advlab.evaluate(model, x, y, result)
        views = advlab.random_transform(result.repeat(20, 1, 1, 1), Random(0))
        photographed = advlab.evaluate(model, views, y.repeat(20), views).success_rate
        print(f"Model A wrong: {outcome.success_rate:.3f}; through the camera: {photographed:.3f}")
        print(*(f"median {norm}: {outcome.median_size(norm):.3f}" for norm in ("l2", "linf")))
        row = int(outcome.success.int().argmax())
    advlab.show(x[row, None], result[row, None].detach(), model=model)


def _attack(task: str, solution: Any, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    ask, pgd = torch.no_grad()(model), {"eps": EPS, "steps": 20, "step_size": EPS / 4}
    other = (ask(x).argmax(1) != y[:, None]).int().argmax(1)  # the first digit of another class
    arguments: dict[str, tuple[Any, dict[str, Any]]] = {
        "fgsm": (model, {"eps": EPS}),
        "pgd": (model, pgd),
        "cw_l2": (model, {"steps": 100, "rounds": 5}),
        "nes": (lambda images: ask(images).log_softmax(1), {"eps": EPS, "budget": 1000}),
        "label_only": (lambda images: ask(images).argmax(1), {"start": x[other], "budget": 12}),
        "eot": (model, {**pgd, "transform": advlab.random_transform, "views": 8}),
    }
    victim, options = arguments[task]
    settings = [f"{k} {value}" for k, value in options.items() if isinstance(value, int | float)]
    print(f"{len(x)} digits; {', '.join(settings)}")
    return solution(victim, x, y, *options.values())
