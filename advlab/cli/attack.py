"""`advlab attack`: one photo, one pretrained model, and the classic three-panel picture."""

import argparse
import difflib
import io
import math
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from advlab.attacks.gradient import pgd
from advlab.cli import images
from advlab.cli.loading.networks import Network
from advlab.cli.loading.photos import fit, open_photo, png_bytes
from advlab.core import checks, files
from advlab.core.adapter import Adapter, Model, adapted
from advlab.core.answers import ModelError
from advlab.core.console import progress, require
from advlab.core.goal import Goal
from advlab.demos.page import Images, Panel
from advlab.demos.terminal import wrap
from advlab.search.convincing import convincing
from advlab.search.eight_bit import to_8bit
from advlab.search.strongest import strongest

DEFAULT_MODEL = "timm/resnet18.a1_in1k" if find_spec("timm") else "microsoft/resnet-18"
QUIET_SECONDS = 2  # between two lines of progress


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    checks.budget(args.eps, "linf")
    levels = math.floor(255 * args.eps + 1e-6)
    if levels == 0:
        raise ValueError(f"eps is {args.eps:g}, but a PNG cannot hold a change below 1/255")
    require("matplotlib", "audit")
    photo = open_photo(args.photo)
    files.check_folder(args.out)

    progress(f"[loading {args.model}]")
    network = images.open_network(args.model, args)
    x = network.pixels(photo)[None].to(args.device)
    try:
        with adapted(network.model, x, seed=args.seed) as adapter:
            adapter = replace(adapter, model=_with_progress(adapter.model))
            return _attack_photo(replace(network, model=adapter), adapter, photo, x, levels, args)
    except ModelError:
        network.count_classes(x[0])  # whose error has the advice for the command line
        raise


def _attack_photo(
    network: Network, model: Adapter, photo: Any, x: Tensor, levels: int, args: argparse.Namespace
) -> int:
    network.count_classes(x[0])
    if model.traits.no_gradient:
        raise ValueError(
            f"{network.name} gives no gradient ({model.traits.no_gradient}); make it "
            "differentiable, or attack the photo with "
            "advlab audit MODEL --data PHOTO --eps EPS --save FILE.npz"
        )
    logits = network.logits(x)
    goal = Goal.of(model, logits.argmax(1), _target(args.target, network, logits))
    before = _answer(network, logits)
    print(wrap(f"{network.name} sees: {before}"), flush=True)

    png = png_bytes(_attack(model, x, goal, levels / 255, args.seed)[0])
    small = open_photo(io.BytesIO(png))
    saved = network.pixels(small)[None].to(x)  # judge the file itself
    logits = network.logits(saved)
    after = _answer(network, logits)
    if not goal.met_by(logits.argmax(1)):
        print(wrap(f"The attack failed at eps {levels}/255 ({after}); try a larger --eps."))
        return 1
    change = round(255 * float((saved - x).abs().max()))
    print(wrap(f"With no pixel changed by more than {change}/255, the saved PNG is: {after}"))

    undone = _answer_if_undone(network, small, saved, goal)
    uncropped = None
    if undone and network.crop:
        uncropped = _with_border(small.convert("RGB"), photo, saved[0].cpu(), network.crop)
    contents = {
        "-adversarial.png": png,
        "-panels.png": _panels(network.name, x[0], saved[0], before, after),
        "-uncropped.png": uncropped,
    }
    paths = files.write_numbered(args.out, args.photo.stem, contents)
    if undone:
        remedy = "Give the model the pixels as they are."
        if uncropped:
            remedy = f"Give it {paths[-1]}, which it crops to the very same pixels."
        warning = "The model's usual preprocessing resizes that PNG, which undoes the attack"
        print(wrap(f"{warning}: it then sees {undone}. {remedy}"))
    for path in paths:
        progress(f"[wrote {path}]")
    return 0


def _attack(model: Adapter, x: Tensor, goal: Goal, eps: float, seed: int) -> Tensor:
    """An 8-bit image that meets the goal, or else x."""
    y = goal.y
    x_adv = convincing(model, x, y, eps=eps, target=goal.target)
    saved = to_8bit(model, x, y, x_adv, eps=eps, target=goal.target)
    if not torch.equal(saved, x):
        return saved

    progress("[the quick attack failed, so a slower one follows]")
    if goal.target is None:
        x_adv = strongest(model, x, y, eps=eps, seed=seed)
    else:
        x_adv = pgd(model, x, y, eps=eps, target=goal.target, loss="margin", steps=100, seed=seed)
    return to_8bit(model, x, y, x_adv, eps=eps, target=goal.target)


def _with_progress(model: Model) -> Model:
    passes = 0
    began = last_line = time.monotonic()

    def counted(batch: Any) -> Any:
        nonlocal passes, last_line
        if time.monotonic() - last_line >= QUIET_SECONDS:
            last_line = time.monotonic()
            progress(f"[attacking: {passes} passes through the model in {last_line - began:.0f} s]")
        passes += len(batch)
        return model(batch)

    return counted


def _panels(title: str, clean: Tensor, saved: Tensor, before: str, after: str) -> bytes:
    from advlab.demos.plots import render

    noise = Panel("+ perturbation, magnified", saved - clean, signed=True)
    return render(Images(title, [[Panel(before, clean), noise, Panel(f"= {after}", saved)]]))


def _answer_if_undone(network: Network, small: Any, saved: Tensor, goal: Goal) -> str | None:
    """What the model sees after its own preprocessing of the PNG, if that undoes the attack."""
    if network.crop is None:
        return None
    again = network.crop(small.convert("RGB"))[None].to(saved) / 255
    if torch.equal(again, saved):
        return None
    logits = network.logits(again)
    return None if goal.met_by(logits.argmax(1)) else _answer(network, logits)


def _with_border(small: Any, photo: Any, x: Tensor, crop: Callable[[Any], Tensor]) -> bytes | None:
    """A PNG of `small` inside more of the photo, of the size that `crop` has no need to resize."""
    for border in range(1, small.width):
        width = small.width + border
        height = small.height + border
        for corner in border // 2, (border + 1) // 2:
            padded = small.crop((-corner, -corner, width - corner, height - corner))
            if (crop(padded) / 255 == x).all():
                large = require("PIL.ImageOps", "audit").fit(photo.convert("RGB"), (width, height))
                large.paste(small, (corner, corner))
                return png_bytes(fit(large, None) / 255)
    return None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="advlab attack",
        description="Change a photo slightly so that a model sees something else.",
    )
    add = parser.add_argument
    add("photo", type=Path, metavar="PHOTO")
    add("--model", default=DEFAULT_MODEL, help=f"{images.MODEL_HELP} ({DEFAULT_MODEL})")
    add("--eps", type=images.budget, default=2 / 255, help="the most that a pixel changes (2/255)")
    add("--target", metavar="CLASS", help="the class to reach, by name or index (an unlikely one)")
    images.add_shared_options(parser)
    return parser


def _target(name: str | None, network: Network, logits: Tensor) -> int | None:
    if name is None:
        return None
    target = network.class_index(name)
    classes = logits.shape[1]
    if target is None or target >= classes:
        close = difflib.get_close_matches(name, [n for names in network.classes for n in names])
        hint = f", or a name such as {', '.join(map(repr, close))}" if close else ""
        raise ValueError(f"the model has no class {name!r}; give an index below {classes}{hint}")
    if target == logits.argmax():
        raise ValueError(f"the model already sees {name!r} in this photo; choose another target")
    return target


def _answer(network: Network, logits: Tensor) -> str:
    confidence, index = logits[0].softmax(0).max(0)
    return f"{network.class_name(int(index))} ({confidence:.0%})"
