"""`advlab attack`: one photo, one pretrained model, and the classic three-panel picture."""

import argparse
import difflib
import io
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from advlab.attacks.camera import straight_through
from advlab.attacks.gradient import pgd
from advlab.cli import images
from advlab.cli.loading.networks import Network
from advlab.cli.loading.photos import fit, open_photo, png_bytes
from advlab.core import checks, files
from advlab.core.adapter import Model, adapted
from advlab.core.console import progress, require
from advlab.core.judge import evaluate
from advlab.demos.page import Images, Panel
from advlab.demos.terminal import wrap
from advlab.search.strongest import strongest

DEFAULT_MODEL = "timm/resnet18.a1_in1k"
ENDINGS = "-adversarial.png", "-panels.png", "-uncropped.png"


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    checks.budget(args.eps, "linf")
    if (levels := math.floor(255 * args.eps + 1e-6)) == 0:
        raise ValueError(f"eps is {args.eps:g}, but a PNG cannot hold a change below 1/255")
    require("matplotlib", "audit")
    photo = open_photo(args.photo)
    files.check(files.unused(args.out, args.photo.stem, *ENDINGS))
    network = images.open_network(args.model, args)
    x = network.pixels(photo)[None].to(args.device)
    network.count_classes(x[0])
    with adapted(network.model, x) as adapter:
        if cause := adapter.traits.no_gradient:
            raise ValueError(
                f"{network.name} gives no gradient ({cause}); make it differentiable, or attack "
                "the photo with advlab audit MODEL --data PHOTO --eps EPS --save FILE.npz"
            )
    logits = network.logits(x)
    y, target = logits.argmax(1), _target(args.target, network, logits)
    before = _answer(network, logits)
    print(wrap(f"{network.name} sees: {before}"), flush=True)

    png = png_bytes(_attack(network.model, x, y, levels / 255, target, args.seed)[0])
    saved = network.pixels(open_photo(io.BytesIO(png)))[None].to(x)  # judge the file itself
    outcome = evaluate(network.model, x, y, saved, target)
    after, change = _answer(network, outcome.logits), round(255 * float((saved - x).abs().max()))
    if not outcome.success.item():
        print(wrap(f"The attack failed at eps {levels}/255 ({after}); try a larger --eps."))
        return 1
    print(wrap(f"With no pixel changed by more than {change}/255, the saved PNG is: {after}"))

    from advlab.demos.plots import render

    noise = Panel("+ perturbation, magnified", (saved - x)[0], signed=True)
    panels = [Panel(before, x[0]), noise, Panel(f"= {after}", saved[0])]
    contents = [png, render(Images(network.name, [panels]))]
    paths = files.unused(args.out, args.photo.stem, *ENDINGS)
    if network.crop:
        again = network.crop(small := open_photo(io.BytesIO(png)).convert("RGB"))[None].to(x) / 255
        if not (outcome := evaluate(network.model, x, y, again, target)).success.item():
            contents += filter(None, [_with_border(small, photo, saved[0].cpu(), network.crop)])
            remedy = f"Give it {paths[2]}, which it crops to the very same pixels."
            print(wrap(
                "The model's usual preprocessing resizes that PNG, which undoes the attack: it "
                f"then sees {_answer(network, outcome.logits)}. "
                + (remedy if len(contents) == 3 else "Give the model the pixels as they are.")
            ))  # fmt: skip
    files.write(written := dict(zip(paths, contents, strict=False)))
    for path in written:
        progress(f"[wrote {path}]")
    return 0


def _with_border(small: Any, photo: Any, x: Tensor, crop: Callable[[Any], Tensor]) -> bytes | None:
    """A PNG of `small` inside more of the photo, of the size that `crop` has no need to resize."""
    for border in range(1, small.width):
        size = small.width + border, small.height + border
        for corner in border // 2, (border + 1) // 2:
            if (
                crop(small.crop((-corner, -corner, size[0] - corner, size[1] - corner))) / 255 == x
            ).all():
                large = require("PIL.ImageOps", "audit").fit(photo.convert("RGB"), size)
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
    add("--target", metavar="CLASS", help="the name or index of the class to reach (any other)")
    images.add_shared_options(parser)
    return parser


def _target(name: str | None, network: Network, logits: Tensor) -> int | None:
    if name is None:
        return None
    target, classes = network.class_index(name), logits.shape[1]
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


def _attack(
    model: Model, x: Tensor, y: Tensor, eps: float, target: int | None, seed: int
) -> Tensor:
    """Attack the model as it will see the file, in 8 bits, so that saving undoes nothing."""

    def as_saved(point: Tensor) -> Tensor:
        return logits(straight_through((255 * point).round() / 255, point))

    with adapted(model, x, seed=seed) as logits:
        x_adv = pgd(as_saved, x, y, eps=eps, target=target, steps=40, seed=seed)
        if evaluate(as_saved, x, y, x_adv, target).success.item():
            return x_adv
        if target is None:
            return strongest(as_saved, x, y, eps=eps, seed=seed)
        return pgd(
            as_saved, x, y, eps=eps, target=target, loss="margin", steps=100, early_stop=True,
            seed=seed,
        )  # fmt: skip
