"""Not bugs but features: what adversarial perturbations teach a new model (lecture 11).

    python 05_nonrobust_features.py                            runs every demo
    python 05_nonrobust_features.py --demo 1 --set block=0     runs one, with a setting changed

Each demo is a function. Its arguments are its settings, and their types only tell --set which
values to accept. It writes its results to `page`, which is printed when the demo ends. The
functions named explain_... and draw_... only make pictures and words, so you can skip them.

Images x have the shape (N, 1, 16, 16), with pixels from 0 (black) to 1 (white). y holds their
digits. `models.train(name, network, x, y, seed)` trains a new network on them in the ordinary way.
`page.seed` is 0 and `page.mnist` is None, unless you give --seed or --mnist.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import Block
from advlab.demos import (
    Count,
    Eps,
    Epsilons,
    Images,
    Page,
    Panel,
    Rate,
    Script,
    Table,
    flat_gradients_expected,
)

script = Script("05", "Non-robust features", takes_mnist=True)

NETWORKS = {"cnn": models.cnn, "mlp": models.mlp}

WHITE_BOX = "white box (the attacker has the model's gradients)"
RELABEL = "targeted PGD on every training image; a new CNN learns only (x_adv, t)"
ROBUST = "accuracy under PGD is that of the first 500, with 20 steps"
NEEDS_GENERATOR = "this demo needs our generator, to lay a texture between a digit and its noise."


@torch.no_grad()
def accuracy(net: nn.Module, x: Tensor, y: Tensor) -> Rate:
    # Rate.of is the share of True values: a float that also remembers how many images it is over.
    return Rate.of(net(x).argmax(dim=1) == y)


def robust_accuracy(net: nn.Module, x: Tensor, y: Tensor, eps: float, seed: int) -> Rate:
    """The accuracy under PGD. To save time: on 500 images, each only until it is misread."""
    x = x[:500]
    y = y[:500]
    with flat_gradients_expected():  # no warning if a network learnt nothing, and has no gradient
        x_adv = advlab.pgd(net, x, y, eps=eps, early_stop=True, seed=seed)
    return accuracy(net, x_adv, y)


def push_towards(net: nn.Module, x: Tensor, t: Tensor, eps: float, steps: int, seed: int) -> Tensor:
    """Targeted PGD: change each pixel by at most eps, so that `net` reads each image as its t."""
    not_t = (t + 1) % 10  # pgd asks for a label, but with a target it ignores it
    return advlab.pgd(net, x, not_t, target=t, eps=eps, steps=steps, seed=seed)


def random_labels(n: int, seed: int) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(10, (n,), generator=generator)


def cosine(a: Tensor, b: Tensor) -> Tensor:
    """How alike two batches point, on average: 1 for the same direction, and 0 if unrelated."""
    return F.cosine_similarity(a.flatten(1), b.flatten(1)).mean()


def picture(*layers: Tensor) -> Tensor:
    """Add up the layers of an image, such as a shape, a texture and noise."""
    return torch.stack(layers).sum(dim=0).clamp(0, 1)


@script.demo("1", "11.3", "A planted feature")
def planted_texture(
    page: Page,
    texture: Eps = 0.08,  # how much a class's texture brightens its half of the pixels
    block: Block = 6,  # the side of the square that hides a part of each digit
    eps: Epsilons = (0.02, 0.04),  # the budgets of PGD
) -> None:
    """We give each class a faint texture of its own. Do models use it, and what does that cost?

    Algorithm: advlab/algorithms/pgd.py
    """
    if page.mnist:
        page.skip(NEEDS_GENERATOR)
        return
    seed = page.seed

    # Each digit comes as a shape and its noise. A random square of the shape is blacked out, so
    # the shape alone often leaves the class in doubt.
    train_shape, train_noise, y_train = adv_data.occluded_digits("train", block, seed)
    shape, noise, y = adv_data.occluded_digits("test", block, seed)
    page.setup(
        threat=f"{WHITE_BOX}, untargeted, Linf",
        method=f"a {block} x {block} block of each digit is hidden, and a class's texture adds "
        f"{texture} to half of the pixels; {len(y)} test images; {ROBUST}",
    )

    # textures[k] is the fixed speckle of class k. It is faint, but it always gives the class away.
    textures = adv_data.textures(seed, strength=texture)
    x_train = {
        "plain": picture(train_shape, train_noise),
        "texture": picture(train_shape, textures[y_train], train_noise),
    }

    # Two more kinds of test image tell which cue a model goes by.
    y_next = (y + 1) % 10
    x = {
        "plain": picture(shape, noise),
        "texture": picture(shape, textures[y], noise),
        "conflict": picture(shape, textures[y_next], noise),  # the shape says y, the texture y + 1
        "probe": picture(textures[y], noise),  # no digit at all
    }

    title = (
        "Accuracy (a conflict has shape y and texture y + 1; a probe has a texture and no digit)"
    )
    table = page.table(title, "network, trained on")
    for kind, network in NETWORKS.items():
        for world in ("plain", "texture"):
            name = f"{kind}, {world}"
            net = models.train(name, network, x_train[world], y_train, seed)
            table[name, "clean"] = accuracy(net, x[world], y)
            table[name, "without texture"] = accuracy(net, x["plain"], y)
            table[name, "conflict: follows shape"] = accuracy(net, x["conflict"], y)
            table[name, "conflict: follows texture"] = accuracy(net, x["conflict"], y_next)
            table[name, "probe"] = accuracy(net, x["probe"], y)
            for budget in eps:
                table[name, f"PGD {budget}"] = robust_accuracy(net, x[world], y, budget, seed)

    # A control: with nothing hidden the shape is enough. Does a CNN still use the texture?
    whole_train_shape, _, _ = adv_data.occluded_digits("train", 0, seed)
    whole_shape, _, _ = adv_data.occluded_digits("test", 0, seed)
    x_whole = picture(whole_train_shape, textures[y_train], train_noise)
    net = models.train("cnn, whole", models.cnn, x_whole, y_train, seed)
    conflict = picture(whole_shape, textures[y_next], noise)
    facts = page.facts("A CNN that is trained with the texture, but on whole digits")
    facts["conflicts in which it follows the shape"] = accuracy(net, conflict, y)

    draw_textured_world(page, x, y, textures)
    explain_planted_texture(page, table, eps[0])


def draw_textured_world(page: Page, x: dict[str, Tensor], y: Tensor, textures: Tensor) -> None:
    shown = range(2, 8)
    rows = [[Panel(f"texture {y[i]}, magnified", textures[y[i]].sign()) for i in shown]]
    for kind, images in x.items():
        rows.append([Panel(f"{kind} {y[i]}", images[i]) for i in shown])
    caption = (
        "The top row shows six classes' textures, magnified. Below it are six digits without their "
        "texture, with it, and with the next class's. The last row has only texture and noise."
    )
    page.plot(Images("Textures and the occluded world", rows, caption))


def explain_planted_texture(page: Page, table: Table, eps: float) -> None:
    clean = table["cnn, texture", "clean"] - table["cnn, plain", "clean"]
    attacked = table["cnn, texture", f"PGD {eps}"] - table["cnn, plain", f"PGD {eps}"]
    page.notice(f"The texture changes the CNN's accuracy by {clean:+.2f} on clean images,")
    page.notice(f"and by {attacked:+.2f} under PGD at eps {eps}.")
    if clean > 0.02 and attacked < -0.02:
        page.notice("Training takes any feature that helps, however easily an attack rewrites it.")


@script.demo("2", "11.4", "D_rand and D_det")
def relabelled_data(
    page: Page,
    eps: Eps = 0.15,  # the most that a pixel may change
    small_eps: Eps = 0.05,  # a smaller budget, for a second try at D_det
    steps: Count = 10,  # of PGD
) -> None:
    """Can a network learn the true classes from images whose labels all look wrong?

    Algorithm: advlab/algorithms/pgd.py
    """
    seed = page.seed
    model_a = models.load("a", seed, page.mnist)
    x, y = adv_data.train_set(seed, page.mnist)
    x_test, y_test = adv_data.test_set(seed, page.mnist)
    page.setup(
        threat=f"{WHITE_BOX}, Linf, targeted at a random t (D_rand) or at t = y + 1 (D_det)",
        method=f"{RELABEL}; {len(y_test)} ordinary test images; {ROBUST}",
    )

    # D_rand: push each image towards a random class t, and label it t. To us it still shows y.
    t_rand = random_labels(len(y), seed)
    d_rand = push_towards(model_a, x, t_rand, eps, steps, seed)

    # D_det: push it towards y + 1. Now every shape that we can see teaches the wrong class.
    t_det = (y + 1) % 10
    d_det = push_towards(model_a, x, t_det, eps, steps, seed)
    d_det_small = push_towards(model_a, x, t_det, small_eps, steps, seed)

    training_sets = {
        "D_rand": (d_rand, t_rand),
        "D_det": (d_det, t_det),
        "D_det at small_eps": (d_det_small, t_det),
        "random t, no attack": (x, t_rand),  # a control, with nothing to learn from
        "true labels": (x, y),  # ordinary training
    }

    # A new network sees only one of these sets, and is tested on ordinary images.
    cnn = partial(models.cnn, side=x.shape[-1])  # Model A's network, for images of this size
    table = page.table("What a new CNN learns (chance is 0.1)", "training set")
    for name, (images, labels) in training_sets.items():
        net = model_a  # which is what training on the true labels gives
        if name != "true labels":
            net = models.train(name, cnn, images, labels, seed)
        table[name, "Model A agrees with the labels"] = accuracy(model_a, images, labels)
        table[name, "test accuracy"] = accuracy(net, x_test, y_test)
        table[name, "test images read as y + 1"] = accuracy(net, x_test, (y_test + 1) % 10)
        table[name, "accuracy under PGD 0.05"] = robust_accuracy(net, x_test, y_test, 0.05, seed)

    # The lecture's first try had so small a budget that PGD seldom reached its target.
    d_tiny = push_towards(model_a, x[:1000], t_det[:1000], 0.03, steps, seed)
    facts = page.facts("D_det at eps 0.03, on the first 1000 images")
    facts["images that Model A reads as y + 1"] = accuracy(model_a, d_tiny, t_det[:1000])

    if page.mnist:
        page.say("Skipped: the comparison with real edits, which needs our generator of digits.")
    else:
        compare_with_real_edit(page, d_det - x, y, t_det)
    draw_training_sets(page, training_sets)
    explain_relabelled_data(page, table, eps)


def compare_with_real_edit(page: Page, delta: Tensor, y: Tensor, t: Tensor) -> None:
    """Is the perturbation just a faint copy of the strokes that would really turn y into t?"""
    # An image's style is its size, place, slant and brightness, and `glyphs` draws any digit in it,
    # without noise. So the real edit is the drawing of t minus the drawing of y.
    style = adv_data.train_style(page.seed)
    edit = adv_data.glyphs(t, style) - adv_data.glyphs(y, style)

    # A control: the same edit in the style of some other image.
    other_style = adv_data.train_style(page.seed, independent=True)
    other_edit = adv_data.glyphs(t, other_style) - adv_data.glyphs(y, other_style)

    on_edit = edit.abs() > 0.25
    energy = delta.square()
    facts = page.facts("D_det's perturbation against the real edit from y to y + 1")
    facts["cosine with the edit in the image's own style"] = cosine(delta, edit)
    facts["cosine with the edit in an unrelated style"] = cosine(delta, other_edit)
    facts["share of its energy on the edit's pixels"] = energy[on_edit].sum() / energy.sum()
    facts["share of the image that those pixels cover"] = on_edit.float().mean()


def draw_training_sets(page: Page, training_sets: dict[str, tuple[Tensor, Tensor]]) -> None:
    rows = []
    for name in ("true labels", "D_rand", "D_det"):
        images, labels = training_sets[name]
        rows.append([Panel(f"{name}: {labels[i]}", images[i]) for i in range(6)])
    caption = (
        "Each column is one training image, with the label that it has in each set. A new CNN "
        "sees only the second row or only the third, and is tested on images like the first."
    )
    page.plot(Images("The training sets and their labels", rows, caption))


def explain_relabelled_data(page: Page, table: Table, eps: float) -> None:
    from_rand = table["D_rand", "test accuracy"]
    from_det = table["D_det", "test accuracy"]
    control = table["random t, no attack", "test accuracy"]
    page.notice(f"On ordinary images, a new CNN reaches an accuracy of {from_rand:.2f} from D_rand")
    page.notice(f"and of {from_det:.2f} from D_det.")
    if eps > 0.3:
        page.notice(
            "This eps can redraw a stroke, so check with --plot that the labels look wrong."
        )
    elif from_rand > control + 0.1:
        page.notice("So the perturbations carry features that really predict the class.")


@script.demo("3", "11.4", "D_rand in the textured world")
def textured_relabelling(
    page: Page,
    eps: Eps = 0.05,  # the most that a pixel may change
    texture: Eps = 0.08,  # how much a class's texture brightens its half of the pixels
    block: Block = 6,  # the side of the square that hides a part of each digit
    steps: Count = 10,  # of PGD
) -> None:
    """When we have planted the non-robust feature ourselves, is that what an attack paints on?

    Algorithm: advlab/algorithms/pgd.py
    """
    if page.mnist:
        page.skip(NEEDS_GENERATOR)
        return
    seed = page.seed

    # As in demo 1, an image is a partly hidden shape, plus its class's texture, plus noise.
    textures = adv_data.textures(seed, strength=texture)
    shape, noise, y = adv_data.occluded_digits("train", block, seed)
    test_shape, test_noise, y_test = adv_data.occluded_digits("test", block, seed)
    x = picture(shape, textures[y], noise)
    x_test = picture(test_shape, textures[y_test], test_noise)
    probes = picture(textures[y_test], test_noise)  # no digit at all
    page.setup(
        threat=f"{WHITE_BOX}, Linf, targeted at a random t",
        method=f"{RELABEL}; {len(y_test)} test images",
    )

    # If a model goes by the texture, the way to class t is to swap y's texture for t's.
    t = random_labels(len(y), seed)
    swap = textures[t] - textures[y]
    moved = t != y  # for the others there is nothing to swap

    title = "What a new CNN learns (chance is 0.1; a probe has a texture and no digit)"
    table = page.table(title, "source")
    deltas = {}
    for kind, network in NETWORKS.items():
        # Make D_rand by attacking one of demo 1's textured models, and train a new CNN on it.
        source = models.train(f"{kind}, texture", network, x, y, seed)
        d_rand = push_towards(source, x, t, eps, steps, seed)
        net = models.train(f"D_rand from {kind}", models.cnn, d_rand, t, seed)

        deltas[kind] = d_rand - x
        table[kind, "source agrees with the labels"] = accuracy(source, d_rand, t)
        table[kind, "cosine with the texture swap"] = cosine(deltas[kind][moved], swap[moved])
        table[kind, "test accuracy"] = accuracy(net, x_test, y_test)
        table[kind, "accuracy on probes"] = accuracy(net, probes, y_test)

    i = int(moved.nonzero()[0])
    panels = [Panel(f"texture({t[i]}) - texture({y[i]})", swap[i], signed=True)]
    for kind, delta in deltas.items():
        panels.append(Panel(f"attack on the {kind}", delta[i], signed=True))
    explain_textured_relabelling(page, table, panels)


def explain_textured_relabelling(page: Page, table: Table, panels: list[Panel]) -> None:
    caption = (
        "The first picture is the change that would swap one training image's texture for its "
        "target's. The more an attack's pattern resembles it, the more its model uses the texture."
    )
    page.plot(Images("The texture swap beside each source's perturbation", [panels], caption))

    alike = table["mlp", "cosine with the texture swap"]
    on_probes = table["mlp", "accuracy on probes"]
    page.notice(f"The attack on the MLP has a cosine of {alike:.2f} with the texture swap.")
    page.notice(f"The CNN that learns from it reads {on_probes:.2f} of the probes correctly.")
    if alike > 0.2 and on_probes > 0.2:
        page.notice(
            "A perturbation shows the features of its source, and can teach them to others."
        )


if __name__ == "__main__":
    advlab.command_line(script)
