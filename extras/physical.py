"""Stickers that can be printed, and attacks that survive randomness (lecture 10).

Run `python -m extras.physical`.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import adv_data
import advlab
import models
from adv_data import First
from advlab.attacks.camera import mean_blur, random_shift
from advlab.attacks.patch import non_printability, total_variation
from advlab.demos import WHITE_BOX, Count, Eps, Page, Panel, Random, Rate, Script, answer, derive

script = Script("physical", "Physical-world attacks")

TARGET = 8  # the digit that a targeted patch imitates
INKS = torch.tensor([[0.1], [0.5], [0.9]])  # the greys that the printer has


def masks() -> dict[str, Tensor]:
    """Three shapes of about the same area."""
    pixels = torch.arange(adv_data.SIDE)
    row, column = torch.meshgrid(pixels, pixels, indexing="ij")
    radius = torch.hypot(row - 4.5, column - 4.5)
    return {
        "corner": (row < 5) & (column < 5),
        "ring": (radius > 3.4) & (radius < 4.5),
        "bars": ((column == 1) | (column == 14)) & (row >= 2) & (row < 14),
    }


@script.demo("1", "10.5", "One patch for all images")
def universal(
    page: Page,
    images: First = 500,  # on which each patch is judged
    steps: Count = 120,  # of fitting a patch
) -> None:
    """Can one fixed patch fool the model on images that it was not made for?"""
    model, x, y = models.with_images("a", images, page.seed)
    x_train, y_train = adv_data.train_set(page.seed)
    page.setup(
        f"{WHITE_BOX}, any values inside a mask",
        f"each patch is fitted to training images and judged on the first {len(x)} test images",
    )

    fit = partial(advlab.universal_patch, model, x_train, y_train, steps=steps, seed=page.seed)
    noise = Random(page.seed).uniform(*x.shape[1:])
    table = page.table("Success on unseen images", "mask")
    shown = min(2, len(x) - 1)  # the image in the picture
    panels = []
    for name, mask in masks().items():
        x_random = advlab.apply_patch(x, noise, mask)
        x_dodging = advlab.apply_patch(x, fit(mask=mask), mask)
        x_targeted = advlab.apply_patch(x, fit(mask=mask, target=TARGET), mask)

        pixels = int(mask.sum())
        random = advlab.evaluate(model, x, y, x_random).success_rate
        dodging = advlab.evaluate(model, x, y, x_dodging).success_rate
        seen_as = advlab.evaluate(model, x, y, x_targeted).prediction
        targeted = Rate.of(seen_as[y != TARGET] == TARGET)  # a real 8 does not count

        table[name, "pixels"] = pixels
        table[name, "random: wrong"] = random
        table[name, "dodging: wrong"] = dodging
        table[name, f"targeted: seen as {TARGET}"] = targeted
        page.record({f"pixels.{name}": pixels, f"success.random.{name}": random})
        page.record({f"success.dodge.{name}": dodging, f"success.target.{name}": targeted})
        panels.append(answer(model, name, x_targeted[shown]))

    page.art(f"A {y[shown]} with each targeted patch", *panels)
    best = max(table.labels, key=lambda name: table[name, "dodging: wrong"])
    page.notice(
        f"One {best} patch of {table[best, 'pixels']} pixels fools "
        f"{table[best, 'dodging: wrong']:.1%} of images that it never saw. "
        f"Random values in the same place fool {table[best, 'random: wrong']:.1%}."
    )


@script.demo("2", "10.2", "Smooth and printable patches")
def printable(
    page: Page,
    images: First = 500,  # on which each patch is judged
    steps: Count = 120,  # of fitting a patch
) -> None:
    """How much of a patch's effect survives a printer and a blurry camera?"""
    model, x, y = models.with_images("a", images, page.seed)
    x_train, y_train = adv_data.train_set(page.seed)
    mask = masks()["corner"]
    page.setup(
        f"{WHITE_BOX}, untargeted, any values inside the corner mask",
        f"first {len(x)} test images; printing rounds each pixel to the nearest of {len(INKS)} "
        "greys, and blurring then averages the patch over 3 x 3 pixels",
    )

    fit = partial(advlab.universal_patch, model, x_train, y_train, steps=steps, seed=page.seed)
    patches = {
        "none": fit(mask=mask, palette=INKS, smoothness=0, printability=0),
        "smooth": fit(mask=mask, palette=INKS, smoothness=1, printability=0),
        "printable": fit(mask=mask, palette=INKS, smoothness=0, printability=3),
        "both": fit(mask=mask, palette=INKS, smoothness=1, printability=3),
    }

    table = page.table("The patch, and its success", "penalty")
    for name, patch in patches.items():
        table[name, "total variation"] = total_variation(patch, mask)
        table[name, "non-printability"] = non_printability(patch, mask, INKS)
        page.record({f"tv.{name}": table[name, "total variation"]})
        page.record({f"nps.{name}": table[name, "non-printability"]})

        printed = nearest_ink(patch) * mask
        blurred = blur_inside(printed, mask)
        for stage, version in {"digital": patch, "printed": printed, "blurred": blurred}.items():
            x_adv = advlab.apply_patch(x, version.clamp(0, 1), mask)
            table[name, stage] = advlab.evaluate(model, x, y, x_adv).success_rate
            page.record({f"success.{stage}.{name}": table[name, stage]})

    page.art("The patches", *(Panel(name, patch) for name, patch in patches.items()))
    page.notice(
        f"Printing and blurring take the free patch from {table['none', 'digital']:.1%} to "
        f"{table['none', 'blurred']:.1%}, and the one with both penalties from "
        f"{table['both', 'digital']:.1%} to {table['both', 'blurred']:.1%}."
    )


def nearest_ink(patch: Tensor) -> Tensor:
    greys = INKS.flatten()
    distances = (patch[..., None] - greys).abs()
    return greys[distances.argmin(-1)]


def blur_inside(patch: Tensor, mask: Tensor) -> Tensor:
    """Average each pixel with those of its neighbours that belong to the patch."""
    share_inside = mean_blur(mask[None].float())
    return mean_blur(patch) / share_inside.clamp_min(1e-6)


@script.demo("3", "10.3", "EOT against a randomised model")
def randomised(
    page: Page,
    eps: Eps = 0.08,  # the most that a pixel may change
    noise: Eps = 0.1,  # the standard deviation of the defence's noise
    images: First = 100,  # attacked
    repeats: Count = 20,  # draws of the defence on which each result is judged
) -> None:
    """Does a model become safe if it shifts its input and adds noise at random?"""
    model, x, y = models.with_images("a", images, page.seed)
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
        as_one_image = x.transpose(0, 1)  # whose channels all get the same shift
        shifted = random_shift(as_one_image, Random(page.seed)).transpose(0, 1)
        return model(shifted + noise * Random(page.seed).normal(*x.shape[1:]))

    def error(x_adv: Tensor) -> Rate:
        wrong = []
        for i in range(repeats):
            with torch.no_grad():
                logits = defended(x_adv, derive(page.seed, "judge", i))
            wrong.append(logits.argmax(1) != y)
        return Rate.of(torch.stack(wrong, 1))

    table = page.table("Error of the randomised model", ["attack", "gradients", "error"])
    errors = {"clean": error(x)}
    table.add("no attack", 0, errors["clean"])

    errors["frozen"] = error(advlab.pgd(frozen, x, y, eps=eps, seed=page.seed))
    table.add("PGD on one frozen draw", 20, errors["frozen"])

    for views in 1, 4, 16:
        x_adv = advlab.eot_pgd(defended, x, y, eps=eps, transform=None, views=views, seed=page.seed)
        errors[f"eot{views}"] = error(x_adv)
        table.add(f"EOT, draws a step: {views}", 20 * views, errors[f"eot{views}"])

    page.record({f"error.{name}": rate for name, rate in errors.items()})
    page.notice(
        f"An attack on one draw gives an error of {errors['frozen']:.1%}. Averaging the gradient "
        f"over the defence's randomness gives {errors['eot16']:.1%}."
    )


@script.demo("4", "exercise 5b", "The clip that freezes black pixels")
def frozen_pixels(
    page: Page,
    eps: Eps = 0.06,  # the most that a pixel may change
    images: First = 200,  # attacked
) -> None:
    """What happens to an attack if the camera's clip has no gradient at exactly 0?"""
    model, x, y = models.with_images("a", images, page.seed)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf eps {eps}",
        f"first {len(x)}; 20 steps from the clean image; the camera only clips to [0, 1]",
    )

    def plain_clip(x: Tensor) -> Tensor:
        # Whether `clamp` has a gradient at exactly 0 depends on torch's version; this has none.
        return F.hardtanh(x, 0, 1)

    clips = {"plain": plain_clip, "straight-through": advlab.straight_through_clip}
    table = page.table("The same attack through two clips", "clip")
    panels = []
    for name, clip in clips.items():
        x_adv = advlab.eot_pgd(model, x, y, eps=eps, transform=clip, views=1, random_start=False)
        moved = Rate.of(x_adv[x == 0] > 0)
        success = advlab.evaluate(model, x, y, x_adv).success_rate
        table[name, "black pixels moved"] = moved
        table[name, "success"] = success
        page.record({f"moved.{name}": moved, f"success.{name}": success})
        panels.append(Panel(name, x_adv[0] - x[0], signed=True))

    page.art("Perturbations", *panels)
    page.notice(
        "The two clips agree going forward. Through the plain one "
        f"{table['plain', 'black pixels moved']:.1%} of the black pixels move and success is "
        f"{table['plain', 'success']:.1%}; through the straight-through one it is "
        f"{table['straight-through', 'success']:.1%}."
    )


if __name__ == "__main__":
    advlab.command_line(script)
