"""`advlab.show`: look at images and what an attack did to them."""

from importlib.util import find_spec
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import Model
from advlab.core.console import in_notebook
from advlab.core.judge import logits_of
from advlab.demos.page import Images, Panel
from advlab.demos.terminal import format_art

WIDEST_ART = 28  # three frames of this many pixels fit on a terminal's line


def show(
    x: Tensor, x_adv: Tensor | None = None, model: Model | None = None, *, most: int = 3
) -> None:
    """Draw the first `most` images, each with its perturbation and the model's answers.

    `x` is (N, C, H, W), or one image (C, H, W). A notebook with matplotlib gets pictures.
    """
    checks.count(most, "most", least=1)
    x = _batch(x, "x")
    title = f"{min(most, len(x))} of {len(x)} images" if len(x) > 1 else "One image"
    if x_adv is None:
        rows = [_answered("image", x[:most], model)]
    else:
        x_adv = _batch(x_adv, "x_adv")
        checks.shaped_like(x_adv, x, "x_adv")
        x = x[:most]
        x_adv = x_adv[:most].to(x.device)
        changes = [
            Panel(f"perturbation: Linf={d.abs().max():.3g} L2={d.norm():.3g}", d, signed=True)
            for d in x_adv - x
        ]
        before = _answered("clean", x, model)
        after = _answered("adversarial", x_adv, model)
        rows = [list(row) for row in zip(before, changes, after, strict=True)]
    picture = Images(title, rows)
    if in_notebook() and find_spec("matplotlib"):
        from IPython.display import display_png

        from advlab.demos.plots import render

        display_png(render(picture), raw=True, metadata={"width": 600})
    else:
        art = (format_art([_shrunk(panel) for panel in row]) for row in rows)
        print(picture.titled("+ brighter, - darker"), *art, sep="\n")


def _batch(images: Any, name: str) -> Tensor:
    given = checks.images(images, name)
    batch = given[None] if given.ndim == 3 else given
    if batch.ndim != 4 or batch.shape[1] not in (1, 3) or len(batch) == 0:
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}; pass one or more images with 1 or 3 channels, "
            "as (N, C, H, W) or (C, H, W)"
        )
    return batch


def _answered(kind: str, x: Tensor, model: Model | None) -> list[Panel]:
    if model is None:
        return [Panel(kind, image) for image in x]
    answers = zip(x, logits_of(model, x).softmax(1), strict=True)
    return [Panel(f"{kind}: {p.argmax()} ({p.max():.0%})", image) for image, p in answers]


def _shrunk(panel: Panel) -> Panel:
    height, width = panel.image.shape[1:]
    scale = WIDEST_ART / max(height, width)
    if scale >= 1:
        return panel
    shape = max(1, round(scale * height / 2)), max(1, round(scale * width))  # characters are tall
    mode = "nearest" if panel.signed else "area"  # a mean would cancel a perturbation's signs
    return Panel(panel.caption, F.interpolate(panel.image[None], shape, mode=mode)[0], panel.signed)
