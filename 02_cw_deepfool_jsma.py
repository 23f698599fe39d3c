"""Smallest perturbations: Carlini and Wagner, DeepFool and greedy L0 (lecture 2.3, 6 and 7).

    python 02_cw_deepfool_jsma.py                          runs every demo
    python 02_cw_deepfool_jsma.py --demo 1 --set c=0.5     runs one, with a setting changed

Each demo is a function whose arguments are its settings, as in 01_fgsm_pgd.py. These attacks have
no budget: they look for the smallest change that works, and return an image as it was if they fail.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab.demos import (
    Count,
    Eps,
    Model,
    Numbers,
    Page,
    Panel,
    Rate,
    Scale,
    Script,
    Table,
    answer,
    flat_gradients_expected,
    median,
    ratio,
    triptych,
)
from models import Name

script = Script("02", "Carlini-Wagner, DeepFool and greedy L0", takes_mnist=True)

WHITE_BOX = "white box (the attacker has the model's gradients)"
SMALLEST_L2 = f"{WHITE_BOX}, untargeted, L2 as small as possible"
ALL = "rates are over all images"


@torch.no_grad()
def predict(net: Model, x: Tensor) -> Tensor:
    return net(x).argmax(dim=1)


def norm(delta: Tensor, p: float) -> Tensor:
    """The Lp norm of each image in a batch. L0 counts the pixels that are not 0."""
    return delta.flatten(1).norm(p, dim=1)


@script.demo("1", "6.4", "The constant c of Carlini and Wagner")
def constant_c(
    page: Page,
    c: Numbers = (0.01, 0.03, 0.1, 1, 100),  # the weights of f to try
    images: First = 100,  # how many test images
    steps: Count = 200,  # of Adam, for each of these
    model: Name = "a",  # the network under attack
) -> None:
    """C&W minimises |x' - x|^2 + c * f(x'), where f is the margin. How large should c be?

    Algorithm: advlab/algorithms/carlini_wagner.py
    """
    page.setup(threat=SMALLEST_L2, method=f"{steps} steps of Adam for each fixed c; {ALL}")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # First give all images the same c. Without one, C&W bisects a c for each, in several runs.
    found: dict[float | str, Tensor] = {}
    for constant in c:
        found[constant] = advlab.cw_l2(net, x, y, c=constant, steps=steps)
    found["bisected"] = advlab.cw_l2(net, x, y)

    table = page.table("C&W L2 for each c", "c")
    for name, x_adv in found.items():
        fooled = predict(net, x_adv) != y
        table[name, "success"] = Rate.of(fooled)  # the share of True values
        table[name, "median L2 of successes"] = median(norm(x_adv - x, 2)[fooled])

    explain_constant_c(page, table, c)


def explain_constant_c(page: Page, table: Table, c: tuple[float, ...]) -> None:
    caption = "The share of the images that C&W fools when all of them get the same c."
    page.plot(table.curves("C&W's success rate", "success", log_x=True, caption=caption))
    caption = "The typical size of a perturbation that succeeds. Smaller is better."
    page.plot(
        table.curves("C&W's median L2", "median L2 of successes", log_x=True, caption=caption)
    )

    success = {constant: table[constant, "success"] for constant in c}
    length = {constant: table[constant, "median L2 of successes"] for constant in c}
    enough = [constant for constant in c if success[constant] >= max(success.values()) - 0.05]
    smallest = min(c)
    largest = max(c)
    page.notice(f"With c = {smallest}, C&W fools {success[smallest]:.2f} of the images,")
    page.notice(f"and with a c bisected for each image {table['bisected', 'success']:.2f}.")
    if smallest not in enough:
        page.notice("Too small a c fails, since staying near x counts for more than the margin.")
    if largest in enough and length[largest] > 1.05 * length[min(enough)]:
        page.notice(
            f"Too large a c overshoots: c = {largest} takes an L2 of {length[largest]:.2f}, where",
            f"c = {min(enough)} succeeds about as often with {length[min(enough)]:.2f}.",
        )


@script.demo("2", "7.3", "Four estimates of the smallest L2")
def four_estimates(
    page: Page,
    images: First = 200,  # how many test images
    rounds: Count = 3,  # of C&W's search for c
    overshoot: float = 0.02,  # how far DeepFool goes past the boundary, as a share of its step
    model: Name = "a",  # the network under attack
) -> None:
    """How far is the nearest wrong answer? Each attack gives an upper bound. Do they agree?

    Algorithms: advlab/algorithms/deepfool.py and advlab/algorithms/carlini_wagner.py
    """
    page.setup(
        threat=SMALLEST_L2,
        method=f"C&W bisects c for each image, in up to {rounds} runs of Adam; PGD (20 steps "
        f"from x) and FGM bisect their eps 8 times; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # PGD and FGM, which is FGSM under L2, need a budget. smallest_eps bisects one for each image.
    pgd = partial(advlab.pgd, norm="l2", random_start=False, early_stop=True)
    fgm = partial(advlab.fgsm, norm="l2")
    most = x.shape[-1] / 8  # an L2 of 2 for 16 x 16 pixels
    found = {
        "cw": advlab.cw_l2(net, x, y, rounds=rounds),
        "deepfool": advlab.deepfool(net, x, y, overshoot=overshoot),
        "pgd": advlab.smallest_eps(net, x, y, method=pgd, eps=most, rounds=8),
        "fgm": advlab.smallest_eps(net, x, y, method=fgm, eps=most, rounds=8),
    }

    table = page.table("Smallest L2 found", "attack")
    fooled = {}
    l2 = {}
    for name, x_adv in found.items():
        fooled[name] = predict(net, x_adv) != y
        l2[name] = norm(x_adv - x, 2)
        table[name, "success"] = Rate.of(fooled[name])
        table[name, "median L2 of successes"] = median(l2[name][fooled[name]])
        table[name, "mean L2 of successes"] = l2[name][fooled[name]].mean()

    # Compare C&W with DeepFool image by image. One that was wrong already needed no change.
    both = fooled["cw"] & fooled["deepfool"] & (l2["cw"] > 0)
    factor = median(l2["deepfool"][both] / l2["cw"][both])
    facts = page.facts(f"The {both.sum()} images that both C&W and DeepFool flip")
    facts["C&W's L2 is the smaller"] = Rate.of(l2["cw"][both] < l2["deepfool"][both])
    facts["median of DeepFool's L2 / C&W's"] = factor

    page.notice(f"Where both succeed, DeepFool's L2 is typically {factor:.3f} times C&W's.")
    if 0.9 < factor < 1.15:
        page.notice("A few linearised steps get close to a long optimisation.")
    elif factor >= 1.15:
        page.notice("Here the long optimisation pays off.")


@script.demo("3", "6.5", "The objective f")
def objectives(
    page: Page,
    c: Numbers = (0.1, 1, 10, 100),  # the weights of f to try
    images: First = 60,  # how many test images
    steps: Count = 200,  # of Adam, in one run
    model: Name = "a",  # the network under attack
) -> None:
    """C&W pushes down a margin of logits. Would the true class's probability p_y do as well?

    Algorithm: advlab/algorithms/carlini_wagner.py
    """
    page.setup(threat=SMALLEST_L2, method=f"{steps} steps of Adam for each c; {ALL}")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # The three choices of f, each with its name in cw_l2. The margin is the paper's f6.
    choices = {"logit margin": "f6", "p_y": "probability", "log p_y": "log_probability"}

    success = page.table("Success with each f", "c")
    lengths = page.table("Median L2 of the successes", "c")
    for constant in c:
        for name, f in choices.items():
            x_adv = advlab.cw_l2(net, x, y, c=constant, steps=steps, objective=f)
            fooled = predict(net, x_adv) != y
            success[constant, name] = Rate.of(fooled)
            lengths[constant, f"L2 with {name}"] = median(norm(x_adv - x, 2)[fooled])

    confidence = median(net(x).softmax(dim=1).amax(dim=1))
    explain_objectives(page, success, confidence)


def explain_objectives(page: Page, success: Table, confidence: float) -> None:
    caption = "Each line is C&W with one choice of f. A good f reaches 1 once c is large enough."
    page.plot(success.curves("each objective's success rate", log_x=True, caption=caption))

    by_margin = max(success.column("logit margin"))
    by_others = max(success.column("p_y") + success.column("log p_y"))
    page.notice(f"At its best c the margin fools {by_margin:.2f} of the images,")
    page.notice(f"and the better of the other two {by_others:.2f}.")
    if by_margin > by_others + 0.05 and confidence > 0.99:
        page.notice("A sure model's softmax is flat, so it gives the optimiser little to follow.")


@script.demo("4", "6.6", "Scaled logits: simulated distillation")
def scaled_logits(
    page: Page,
    scale: Scale = 100,  # what the "defence" multiplies the logits by
    eps: Eps = 0.1,  # the budget of FGSM and PGD
    images: First = 200,  # how many test images
    rounds: Count = 2,  # of C&W's search for c
    model: Name = "a",  # the network under attack
) -> None:
    """Multiplying the logits changes no answer. Why does it seem to make the model robust?

    Algorithms: advlab/algorithms/pgd.py and advlab/algorithms/carlini_wagner.py
    """
    page.setup(
        threat=f"{WHITE_BOX}, untargeted, Linf (C&W: L2, with no budget)",
        method="float32; CE is the cross-entropy; PGD takes 20 steps from x, and C&W "
        f"{rounds} runs of 40; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    def scaled(batch: Tensor) -> Tensor:
        return scale * net(batch)

    victims: dict[str, Model] = {"plain": net, "scaled": scaled}
    pgd = partial(advlab.pgd, eps=eps, random_start=False, early_stop=True)

    table = page.table(f"Attacks on the model, and on its logits times {scale}", "model")
    for name, victim in victims.items():
        # Once the softmax is exactly one-hot, the gradient of CE is exactly zero.
        pixels = x.clone().requires_grad_()
        loss = F.cross_entropy(victim(pixels), y, reduction="sum")
        (g,) = torch.autograd.grad(loss, pixels)
        flat = (g == 0).flatten(1).all(dim=1)

        # Two attacks follow that gradient. The other two use the logits, and skip the softmax.
        with flat_gradients_expected():  # or advlab would warn of just what we want to see
            x_fgsm = advlab.fgsm(victim, x, y, eps=eps)
            x_pgd = pgd(victim, x, y)
            x_margin = pgd(victim, x, y, loss="margin")
            x_cw = advlab.cw_l2(victim, x, y, rounds=rounds, steps=40)

        answers = predict(victim, x)
        moved = (x_fgsm != x)[flat].sum() + (x_pgd != x)[flat].sum()
        table[name, "clean accuracy"] = Rate.of(answers == y)
        table[name, "answers changed"] = (answers != predict(net, x)).sum()
        table[name, "images with zero CE gradient"] = Rate.of(flat)
        table[name, "their pixels moved by CE attacks"] = moved
        table[name, "FGSM fools"] = Rate.of(predict(victim, x_fgsm) != y)
        table[name, "PGD on CE fools"] = Rate.of(predict(victim, x_pgd) != y)
        table[name, "PGD on margin fools"] = Rate.of(predict(victim, x_margin) != y)
        table[name, "C&W fools"] = Rate.of(predict(victim, x_cw) != y)

    explain_scaled_logits(page, table)


def explain_scaled_logits(page: Page, table: Table) -> None:
    flat = table["scaled", "images with zero CE gradient"]
    on_ce = table["scaled", "PGD on CE fools"]
    on_margin = table["scaled", "PGD on margin fools"]
    page.notice(f"After scaling, the gradient of CE is exactly zero on {flat:.3f} of the images.")
    page.notice(f"PGD then fools {on_ce:.3f} through CE, and {on_margin:.3f} through the margin.")
    if flat > table["plain", "images with zero CE gradient"] + 0.1:
        page.notice("The scaling moves no boundary and only hides the gradient: gradient masking.")


@script.demo("5", "6.7", "Confidence kappa and transfer")
def confidence(
    page: Page,
    kappa: Numbers = (0, 2, 5, 10, 20),  # how far past the boundary to go, in logits
    images: First = 100,  # how many test images
    rounds: Count = 2,  # of C&W's search for c
    model: Name = "a",  # the network that C&W attacks
    victim: Name = "a2",  # the network that is then shown the results
) -> None:
    """Does an example that fools one model fool another? Does it help to go deeper?

    Algorithm: advlab/algorithms/carlini_wagner.py
    """
    page.setup(
        threat=f"{SMALLEST_L2} with a margin below -kappa; then shown to {models.title(victim)}",
        method=f"C&W bisects c for each image, in up to {rounds} runs of Adam; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    other = models.load(victim, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    table = page.table(f"C&W on {models.title(model)}", "kappa")
    for depth in kappa:
        x_adv = advlab.cw_l2(net, x, y, kappa=depth, rounds=rounds)
        fooled = predict(net, x_adv) != y
        table[depth, "success"] = Rate.of(fooled)
        table[depth, "median L2 of successes"] = median(norm(x_adv - x, 2)[fooled])
        table[depth, "error of the victim"] = Rate.of(predict(other, x_adv) != y)

    explain_confidence(page, table, kappa, same_model=victim == model)


def explain_confidence(
    page: Page, table: Table, kappa: tuple[float, ...], same_model: bool
) -> None:
    caption = "How often the victim misreads examples that were made for the other model."
    page.plot(table.curves("transfer rate", "error of the victim", caption=caption))
    caption = "The price of going deeper: the typical size of a perturbation that succeeds."
    page.plot(table.curves("C&W's median L2", "median L2 of successes", caption=caption))

    shallow = table[min(kappa), "error of the victim"]
    deep = table[max(kappa), "error of the victim"]
    page.notice(f"At kappa {max(kappa)} the victim errs on {deep:.2f} of the images.")
    if len(kappa) > 1:
        page.notice(f"At kappa {min(kappa)} it errs on {shallow:.2f}.")
    if same_model:
        page.notice("That is no transfer: choose another victim than the model.")
    elif table[max(kappa), "success"] < 0.5:
        page.notice(f"Most images never get as deep as kappa {max(kappa)}, and stay as they were.")
    elif deep > shallow + 0.1:
        page.notice("Two models' boundaries differ, so a deep example more often crosses both.")


@script.demo("6", "7.1", "Greedy L0, and which norm means small")
def which_norm(
    page: Page,
    images: First = 200,  # how many test images
    max_pixels: Count = 100,  # the attack gives up after changing this many
    model: Name = "a",  # the network under attack
) -> None:
    """How few pixels fool the model? And which norm tells an attack from a real change of digit?

    Algorithm: advlab/algorithms/greedy_l0.py
    """
    page.setup(
        threat=f"{WHITE_BOX}, untargeted, each norm as small as possible",
        method=f"L0: one pixel a step, to 0 or 1; Linf and L2: advlab.minimal; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    x_adv = advlab.greedy_l0(net, x, y, max_pixels=max_pixels)
    answers = predict(net, x_adv)
    fooled = answers != y
    changed = norm(x_adv - x, 0)[fooled].long()

    facts = page.facts("Greedy L0")
    facts["success"] = Rate.of(fooled)
    facts["median pixels changed by a success"] = median(changed)
    facts["that as a share of the image"] = median(changed) / x[0].numel()

    # Some attacks are the beginning of a real edit, such as a gap in the middle bar of an 8.
    partial_edit = torch.zeros_like(fooled)
    if not page.mnist:
        partial_edit = within_one_segment(x_adv - x, y, answers, page.seed)
        facts["attacks that stay on the one segment between the two digits"] = partial_edit.sum()

    histogram = page.table("The successes", ["pixels changed", "images"])
    for count in changed.unique():
        histogram[count, "images"] = (changed == count).sum()

    # Draw a success. The lecture shows a partial edit of an 8, so prefer one of those.
    i = int((4 * fooled + 2 * partial_edit + (y == 8)).argmax())
    facts["drawn image: true digit"] = y[i]
    facts["drawn image: read as"] = answers[i]
    facts["drawn image: pixels changed"] = (x_adv[i] != x[i]).sum()
    page.art(
        f"Image #{i} under greedy L0",
        *triptych(net, x[i], x_adv[i], "attacked"),  # the image, the perturbation and their sum
        caption="The middle picture shows the pixels that the attack set to black or white.",
    )

    if page.mnist:
        page.say("Skipped: the comparison with real edits, which needs our generator of digits.")
        page.notice(f"Greedy L0 fools {Rate.of(fooled):.2f} of the images.")
        page.notice(f"It typically changes {median(changed):g} of their {x[0].numel()} pixels.")
    else:
        compare_with_real_edits(page, net, max(images, 10))


def within_one_segment(delta: Tensor, y: Tensor, answers: Tensor, seed: int) -> Tensor:
    """Whether the true and the wrong digit differ by one segment, and delta lies only on it."""
    one_segment = (adv_data.segments(y) != adv_data.segments(answers)).sum(dim=1) == 1

    # Draw both digits in the image's own style, without noise, to see where they differ.
    style = adv_data.test_style(seed)[: len(y)]
    elsewhere = adv_data.glyphs(y, style) == adv_data.glyphs(answers, style)
    return one_segment & (norm(delta * elsewhere, 0) == 0)


def compare_with_real_edits(page: Page, net: nn.Module, images: int) -> None:
    """Lecture 2.3: erase one segment, which really changes the digit, and measure that edit."""
    y = adv_data.labels(images)
    style = adv_data.test_style(page.seed)[:images]
    style = style[y >= 6]
    y = y[y >= 6]

    # Draw each image again as another digit, with the same style and the same noise.
    becomes = {6: 5, 7: 1, 8: 0, 9: 3}
    y_edited = torch.tensor([becomes[digit] for digit in y.tolist()])
    x = adv_data.render(y, style)
    x_edited = adv_data.render(y_edited, style)
    edit = x_edited - x
    edit_size = {
        "Linf": norm(edit, torch.inf),
        "L2": norm(edit, 2),
        "L0": norm(edit.where(edit.abs() > 0.1, 0), 0),  # a stroke's faint edge does not count
    }

    # Find the smallest attack on the same images, separately in each norm.
    found = {
        "Linf": advlab.minimal(net, x, y, norm="linf"),
        "L2": advlab.minimal(net, x, y, norm="l2"),
        "L0": advlab.greedy_l0(net, x, y),
    }

    title = f"Medians over {len(x)} images of 6, 7, 8 and 9 (an edit's L0 counts changes over 0.1)"
    table = page.table(title, "norm")
    for name, p in {"Linf": torch.inf, "L2": 2, "L0": 0}.items():
        fooled = predict(net, found[name]) != y
        real = median(edit_size[name])
        attack = median(norm(found[name] - x, p)[fooled])
        table[name, "real edit"] = real
        table[name, "smallest attack"] = attack
        table[name, "edit / attack"] = ratio(real, attack)

    page.art(
        "A real edit beside the smallest Linf attack",
        Panel(f"a {y[1]}", x[1]),
        Panel(f"edited to a {y_edited[1]}", x_edited[1]),
        answer(net, "attacked", found["Linf"][1]),  # captioned with the model's answer
        caption="The edit erases one segment, and so changes the digit for a person too. The "
        "attack only aims to change the model's answer.",
    )
    explain_real_edits(page, table)


def explain_real_edits(page: Page, table: Table) -> None:
    by_linf = table["Linf", "edit / attack"]
    by_l2 = table["L2", "edit / attack"]
    by_l0 = table["L0", "edit / attack"]
    page.notice(
        f"A real edit is {by_linf:.1f} times as large as the attack in Linf,",
        f"{by_l2:.1f} times in L2 and {by_l0:.1f} times in L0.",
    )
    if by_linf > by_l2 and by_linf > by_l0 and by_linf > 1:
        page.notice("Of the three norms, Linf best tells an attack from a real edit.")


if __name__ == "__main__":
    advlab.command_line(script)
