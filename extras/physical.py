"""Stickers that can be printed, and attacks that survive randomness (lecture 10).

Run `python -m extras.physical`.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import adv_data
import advlab
import models
from adv_data import First
from advlab.attacks.camera import mean_blur, random_shift, straight_through_clip
from advlab.attacks.patch import apply_patch, non_printability, total_variation, universal_patch
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.judge import Rate
from advlab.core.seeds import Random, derive
from advlab.demos.captions import WHITE_BOX, answer
from advlab.demos.page import Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Count, Eps

script = Script("physical", "Physical-world attacks")
TARGET = 8
INKS = torch.tensor([[0.1], [0.5], [0.9]])  # the greys that the printer has


def masks() -> dict[str, Tensor]:
    """Three shapes of about the same area."""
    row, column = torch.meshgrid(*[torch.arange(adv_data.SIDE)] * 2, indexing="ij")
    radius = torch.hypot(row - 4.5, column - 4.5)
    return {
        "corner": (row < 5) & (column < 5),
        "ring": (radius > 3.4) & (radius < 4.5),
        "bars": (column.eq(1) | column.eq(14)) & (row >= 2) & (row < 14),
    }


def impersonation(model: Model, x: Tensor, y: Tensor, x_adv: Tensor) -> Rate:
    """How many images of the other digits are taken for TARGET."""
    return Rate.of(advlab.evaluate(model, x, y, x_adv).prediction[y != TARGET] == TARGET)


@script.demo("1", "10.5", "One patch for all images")
def universal(page: Page, images: First = 500, steps: Count = 120) -> None:
    model, (x, y) = models.load_model_a(page.seed), adv_data.test_set(page.seed, first=images)
    page.setup(
        f"{WHITE_BOX}, any values inside a mask",
        f"each patch is fitted to training images and judged on the first {len(x)} test images",
    )
    train, noise = adv_data.train_set(page.seed), Random(page.seed).uniform(*x.shape[1:])
    rows, panels = {}, []
    for name, mask in masks().items():
        fit = partial(universal_patch, model, *train, mask=mask, steps=steps, seed=page.seed)
        random, dodge, pose = (apply_patch(x, p, mask) for p in (noise, fit(), fit(target=TARGET)))
        wrong = [advlab.evaluate(model, x, y, x_adv).success_rate for x_adv in (random, dodge)]
        rows[name] = (int(mask.sum()), *wrong, impersonation(model, x, y, pose))
        keys = "pixels", "success.random", "success.dodge", "success.target"
        page.record({f"{key}.{name}": value for key, value in zip(keys, rows[name], strict=True)})
        panels.append(answer(model, name, pose[:3][-1]))
    columns = ["mask", "pixels", "random: wrong", "dodging: wrong", f"targeted: seen as {TARGET}"]
    page.table("Success on unseen images", columns, [[name, *row] for name, row in rows.items()])
    page.art(f"A {y[:3][-1]} with each targeted patch", *panels)
    best = max(rows, key=lambda name: rows[name][2])
    page.notice(
        f"One {best} patch of {rows[best][0]} pixels fools {rows[best][2]:.1%} of images that it "
        f"never saw. Random values in the same place fool {rows[best][1]:.1%}."
    )


@script.demo("2", "10.2", "Smooth and printable patches")
def printable(page: Page, images: First = 500, steps: Count = 120) -> None:
    model, (x, y) = models.load_model_a(page.seed), adv_data.test_set(page.seed, first=images)
    mask, train = masks()["corner"], adv_data.train_set(page.seed)
    page.setup(
        f"{WHITE_BOX}, untargeted, any values inside the corner mask",
        f"first {len(x)} test images; printing rounds each pixel to the nearest of {len(INKS)} "
        "greys, and blurring then averages the patch over 3 x 3 pixels",
    )
    penalties = {"none": (0, 0), "smooth": (1, 0), "printable": (0, 3), "both": (1, 3)}
    rows: dict[str, list[Any]] = {}
    panels = []
    for name, (smoothness, printability) in penalties.items():
        patch = universal_patch(
            model, *train, mask=mask, smoothness=smoothness, palette=INKS,
            printability=printability, steps=steps, seed=page.seed,
        )  # fmt: skip
        printed = INKS[(patch[..., None] - INKS[:, 0]).abs().argmin(-1), 0] * mask
        blurred = mean_blur(printed) / mean_blur(mask[None].float()).clamp_min(1e-6)
        versions = [apply_patch(x, p.clamp(0, 1), mask) for p in (patch, printed, blurred)]
        rows[name] = [total_variation(patch, mask), non_printability(patch, mask, INKS)]
        rows[name] += [advlab.evaluate(model, x, y, v).success_rate for v in versions]
        keys = "tv", "nps", "success.digital", "success.printed", "success.blurred"
        page.record({f"{key}.{name}": value for key, value in zip(keys, rows[name], strict=True)})
        panels.append(Panel(name, patch))
    columns = ["penalty", "total variation", "non-printability", "digital", "printed", "blurred"]
    page.table("The patch, and its success", columns, [[name, *row] for name, row in rows.items()])
    page.art("The patches", *panels)
    page.notice(
        f"Printing and blurring take the free patch from {rows['none'][2]:.1%} to "
        f"{rows['none'][4]:.1%}, and the one with both penalties from {rows['both'][2]:.1%} to "
        f"{rows['both'][4]:.1%}."
    )


@script.demo("3", "10.3", "EOT against a randomised model")
def randomised(
    page: Page, eps: Eps = 0.08, noise: Eps = 0.1, images: First = 100, repeats: Count = 20
) -> None:
    model, (x, y) = models.load_model_a(page.seed), adv_data.test_set(page.seed, first=images)
    page.setup(
        f"{WHITE_BOX} but not its random draws, untargeted, Linf eps {eps}",
        f"first {len(x)}; the defence shifts by up to 1 pixel and adds N(0, {noise}^2); 20 steps; "
        f"each result is judged on {repeats} new draws",
    )

    def defended(x: Tensor, seed: int | None = None) -> Tensor:
        random = Random(seed)
        return model(random_shift(x, random) + noise * random.normal(*x.shape))

    def frozen(x: Tensor) -> Tensor:
        """One draw of the shift and the noise, the same for every image and every step."""
        shifted = random_shift(x.transpose(0, 1), Random(page.seed)).transpose(0, 1)
        return model(shifted + noise * Random(page.seed).normal(*x.shape[1:]))

    options: dict[str, Any] = {"eps": eps, "seed": page.seed}
    attacks = {"no attack": (0, x)}
    attacks["PGD on one frozen draw"] = 20, advlab.pgd(frozen, x, y, **options)
    for views in 1, 4, 16:
        x_adv = advlab.eot_pgd(defended, x, y, transform=None, views=views, **options)
        attacks[f"EOT, draws a step: {views}"] = 20 * views, x_adv
    rows, seeds = [], [derive(page.seed, "judge", i) for i in range(repeats)]
    for name, (gradients, x_adv) in attacks.items():
        with torch.no_grad():
            wrong = torch.stack([defended(x_adv, seed).argmax(1) != y for seed in seeds], 1)
        rows.append((name, gradients, Rate.of(wrong)))
    page.table("Error of the randomised model", ["attack", "gradients", "error"], rows)
    keys = "clean", "frozen", "eot1", "eot4", "eot16"
    page.record({f"error.{key}": row[2] for key, row in zip(keys, rows, strict=True)})
    page.notice(
        f"An attack on one draw gives an error of {rows[1][2]:.1%}. Averaging the gradient over "
        f"the defence's randomness gives {rows[-1][2]:.1%}."
    )


@script.demo("4", "exercise 5b", "The clip that freezes black pixels")
def frozen_pixels(page: Page, eps: Eps = 0.06, images: First = 200) -> None:
    model, (x, y) = models.load_model_a(page.seed), adv_data.test_set(page.seed, first=images)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf eps {eps}",
        f"first {len(x)}; 20 steps from the clean image; the camera only clips to [0, 1]",
    )
    # Whether `clamp` has a gradient at exactly 0 depends on torch's version; hardtanh has none.
    clips = {"plain": lambda x: F.hardtanh(x, 0, 1), "straight-through": straight_through_clip}
    rows, panels = {}, []
    for name, clip in clips.items():
        x_adv = advlab.eot_pgd(model, x, y, eps=eps, transform=clip, views=1, random_start=False)
        moved = Rate.of(x_adv[x == 0] > 0)
        success = advlab.evaluate(model, x, y, x_adv).success_rate
        rows[name] = moved, success
        page.record({f"moved.{name}": moved, f"success.{name}": success})
        panels.append(Panel(name, (x_adv - x)[0], signed=True))
    columns = ["clip", "black pixels moved", "success"]
    page.table("The same attack through two clips", columns, [[n, *row] for n, row in rows.items()])
    page.art("Perturbations", *panels)
    page.notice(
        f"The two clips agree going forward. Through the plain one {rows['plain'][0]:.1%} of the "
        f"black pixels move and success is {rows['plain'][1]:.1%}; through the straight-through "
        f"one it is {rows['straight-through'][1]:.1%}."
    )


if __name__ == "__main__":
    command_line(script)
