"""Not bugs but features: what adversarial perturbations teach a new model (lecture 11).

Run `python 05_nonrobust_features.py`. Add `--demo 1` for one demo, and `--set block=0` to edit it.
"""

from functools import partial
from itertools import product
from typing import Annotated

import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import HIDDEN_BLOCK, TEXTURE, World
from advlab.cli.run import command_line
from advlab.core.judge import Rate
from advlab.core.seeds import Random, derive
from advlab.demos.captions import WHITE_BOX
from advlab.demos.page import Images, Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count, Eps, Epsilons

script = Script("05", "Non-robust features")
NETWORKS = {"cnn": models.cnn, "mlp": models.mlp}
ROBUST = "robust accuracy is that of the first 500 under PGD-20"
RELABEL = "targeted PGD on every training image; a new CNN learns only (x_adv, t)"
Block = Annotated[int, Between(0, adv_data.SIDE)]


def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> Rate:
    return advlab.evaluate(model, x, y, x).accuracy


def robust_accuracy(model: nn.Module, x: Tensor, y: Tensor, eps: float, seed: int) -> Rate:
    x, y = x[:500], y[:500]
    return accuracy(model, advlab.pgd(model, x, y, eps=eps, early_stop=True, seed=seed), y)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    return F.cosine_similarity(a.flatten(1), b.flatten(1)).mean()


def worlds(block: int, texture: float, seed: int) -> tuple[World, World]:
    world = partial(adv_data.occluded_world, seed=seed, block=block, texture=texture)
    return world("train"), world("test")


def trained_in(world: World, network: str, cue: str, seed: int) -> nn.Module:
    x = world.images(texture=None if cue == "plain" else world.y)
    return models.train(f"{network}, {cue}", NETWORKS[network], x, world.y, seed)


def pushed(source: nn.Module, x: Tensor, t: Tensor, eps: float, steps: int, seed: int) -> Tensor:
    """Move each image towards its new label t."""
    y = (t + 1) % 10  # a targeted attack never looks at the label, so any but t will do
    return advlab.pgd(source, x, y, target=t, eps=eps, steps=steps, seed=seed)


def random_labels(n: int, seed: int) -> Tensor:
    return Random(derive(seed, "random labels")).integers(10, n)


@script.demo("1", "11.3", "A planted feature")
def planted_texture(
    page: Page, texture: Eps = TEXTURE, block: Block = HIDDEN_BLOCK, eps: Epsilons = (0.02, 0.04)
) -> None:
    seed, (train, test) = page.seed, worlds(block, texture, page.seed)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        f"a {block} x {block} block of each digit is hidden, and a class's texture adds {texture} "
        f"to half of the pixels; {len(test.y)} test images; {ROBUST}",
    )
    y, next_class = test.y, (test.y + 1) % 10
    views = {
        "plain": test.images(texture=None),
        "texture": test.images(texture=y),
        "conflict": test.images(texture=next_class),
        "probe": test.images(texture=y, shape=False),
    }
    table = page.table("Accuracy (conflict: shape y, texture y + 1; probe: no digit at all)", [
        "model and training", "clean", "texture removed", "conflict: shape", "conflict: texture",
        "probe", *(f"PGD {e}" for e in eps),
    ])  # fmt: skip
    for network, cue in product(NETWORKS, ["plain", "texture"]):
        model = trained_in(train, network, cue, seed)
        tests = [(cue, y), ("plain", y), ("conflict", y), ("conflict", next_class), ("probe", y)]
        clean = [accuracy(model, views[view], labels) for view, labels in tests]
        robust = [robust_accuracy(model, views[cue], y, e, seed) for e in eps]
        table.add(f"{network} {cue}", *clean, *robust)
    whole_train, whole = worlds(0, texture, seed)
    model = trained_in(whole_train, "cnn", "whole", seed)
    shape = accuracy(model, whole.images(texture=next_class), y)
    page.facts("With no block hidden", {"a CNN trained with texture follows the shape": shape})
    grid = [[Panel(f"{name} {y[i]}", x[i]) for i in range(2, 8)] for name, x in views.items()]
    speckles = [Panel(f"texture {k}, magnified", test.textures[k].sign()) for k in y[2:8]]
    page.plot(Images("Textures and the occluded world", [speckles, *grid]))

    gain = table["cnn texture", "clean"] - table["cnn plain", "clean"]
    attacked = table["cnn texture", f"PGD {eps[0]}"] - table["cnn plain", f"PGD {eps[0]}"]
    lesson = "Training takes any feature that helps, however easily an attacker can rewrite it."
    page.notice(
        f"the texture changes the CNN's accuracy by {gain:+.2f},",
        f"and under PGD {eps[0]} by {attacked:+.2f}.",
        lesson if gain > 0.02 and attacked < -0.02 else "Here the two show no trade-off.",
    )


@script.demo("2", "11.4", "D_rand and D_det")
def relabelled_data(page: Page, eps: Eps = 0.15, small_eps: Eps = 0.05, steps: Count = 10) -> None:
    seed, source = page.seed, models.load_model_a(page.seed)
    (x, y), (x_test, y_test) = adv_data.train_set(seed), adv_data.test_set(seed)
    t_rand, t_det = random_labels(len(y), seed), (y + 1) % 10
    threat = f"{WHITE_BOX}, Linf, targeted at a random t (D_rand) or at t = y + 1 (D_det)"
    page.setup(threat, f"{RELABEL}; {len(y_test)} ordinary test images; {ROBUST}")
    d_rand, d_det = (pushed(source, x, t, eps, steps, seed) for t in (t_rand, t_det))
    sets = {
        f"D_rand, eps {eps}": (d_rand, t_rand),
        f"D_det, eps {eps}": (d_det, t_det),
        f"D_det, eps {small_eps}": (pushed(source, x, t_det, small_eps, steps, seed), t_det),
        "random t, no attack": (x, t_rand),
        "true labels (Model A)": (x, y),
    }
    columns = ["training set", "A says t", "test accuracy", "predicts y + 1", "under PGD 0.05"]
    table = page.table("What a new CNN learns (chance is 0.1)", columns)
    for name, (x_set, t) in sets.items():
        model = source if t is y else models.train(name, models.cnn, x_set, t, seed)
        tested = accuracy(model, x_test, y_test), accuracy(model, x_test, (y_test + 1) % 10)
        robust = robust_accuracy(model, x_test, y_test, 0.05, seed)
        table.add(name, accuracy(source, x_set, t), *tested, robust)
    tiny = accuracy(source, pushed(source, x[:1000], t_det[:1000], 0.03, steps, seed), t_det[:1000])
    page.facts("With a still smaller budget", {"A says y + 1 at eps 0.03 (first 1000)": tiny})

    styles = adv_data.train_style(seed), adv_data.train_style(seed, independent=True)
    own, other = (adv_data.glyphs(t_det, style) - adv_data.glyphs(y, style) for style in styles)
    delta, differ = d_det - x, own.abs() > 0.25
    page.facts("D_det's perturbation against the real edit, glyph(t) - glyph(y)", {
        "cosine with the edit in the image's own style": cosine(delta, own),
        "cosine with the edit in an unrelated style": cosine(delta, other),
        "energy where the glyphs differ by over 0.25": (delta**2 * differ).sum() / (delta**2).sum(),
        "area of those pixels": differ.float().mean(),
    })  # fmt: skip
    shown = ("true", x, y), ("D_rand", d_rand, t_rand), ("D_det", d_det, t_det)
    grid = [[Panel(f"{name} label {t[i]}", v[i]) for i in range(6)] for name, v, t in shown]
    page.plot(Images("Training sets that look mislabelled", grid))

    from_rand, from_det, *_ = table.column("test accuracy")
    lesson = "So the perturbations carry features that really predict the class."
    if eps > 0.3:
        lesson = "But this eps can redraw a stroke, so check with --plot that they do look wrong."
    page.notice(
        f"from labels that look wrong, a new CNN reaches {from_rand:.2f} (D_rand)",
        f"and {from_det:.2f} (D_det) on true ones.",
        lesson if from_rand > 0.2 else "These perturbations are too weak to teach anything.",
    )


@script.demo("3", "11.4", "D_rand in the textured world")
def textured_relabelling(
    page: Page, eps: Eps = 0.05, texture: Eps = TEXTURE, block: Block = HIDDEN_BLOCK,
    steps: Count = 10,
) -> None:  # fmt: skip
    seed, (train, test) = page.seed, worlds(block, texture, page.seed)
    x, y, t = train.images(texture=train.y), train.y, random_labels(len(train.y), seed)
    threat = f"{WHITE_BOX}, Linf, targeted at a random t"
    page.setup(threat, f"{RELABEL}; {len(test.y)} test images")
    swap, i = train.textures[t] - train.textures[y], int((t != y).float().argmax())
    table = page.table(
        "What a new CNN learns from each source (chance is 0.1; probe: no digit at all)",
        ["source", "it says t", "cosine with texture(t) - texture(y)", "test accuracy", "probe"],
    )
    views = test.images(texture=test.y), test.images(texture=test.y, shape=False)
    panels = [Panel(f"texture({t[i]}) - texture({y[i]})", swap[i], signed=True)]
    for network in NETWORKS:
        source = trained_in(train, network, "texture", seed)
        x_adv = pushed(source, x, t, eps, steps, seed)
        model = models.train(f"D_rand from {network}", models.cnn, x_adv, t, seed)
        alike = cosine((x_adv - x)[t != y], swap[t != y])
        tested = [accuracy(model, view, test.y) for view in views]
        table.add(network, accuracy(source, x_adv, t), alike, *tested)
        panels.append(Panel(f"attack on the {network}", x_adv[i] - x[i], signed=True))
    page.plot(Images("The texture swap beside each source's perturbation", [panels]))

    probe = table["mlp", "probe"]
    lesson = "A perturbation shows which features its source uses, and a new model can learn them."
    page.notice(
        f"the MLP's perturbations have cosine {alike:.2f} with the texture swap;",
        f"the new CNN gets {probe:.2f} on probes.",
        lesson if probe > 0.2 else "With these settings it does not pick the textures up.",
    )


if __name__ == "__main__":
    command_line(script)
