"""Smallest perturbations: Carlini-Wagner, DeepFool and greedy L0 (lecture 2.3, 6 and 7).

Run `python 02_cw_deepfool_jsma.py`. Add `--demo 1` for one demo, and `--set c=0.5` to change it.
"""

from functools import partial

import torch
from torch import nn

import adv_data
import advlab
import models
from adv_data import First
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import Rate, median
from advlab.core.rows import size
from advlab.demos.captions import WHITE_BOX, answer, ratio, triptych
from advlab.demos.page import Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Count, Eps, Numbers, Scale
from models import Name

script = Script("02", "Carlini-Wagner, DeepFool and greedy L0")
SMALLEST_L2 = f"{WHITE_BOX}, untargeted, L2 as small as possible"
FIXED = "C&W with a fixed c takes `steps` Adam steps at rate 0.05; every image counts"
SEARCH = "C&W bisects c in up to `rounds` runs of 200 Adam steps; every image counts"
BIM = partial(advlab.pgd, random_start=False, early_stop=True)  # here only success matters


@script.demo("1", "6.4", "The constant c of Carlini and Wagner")
def constant_c(
    page: Page, c: Numbers = (0.01, 0.03, 0.1, 1, 100), images: First = 100, steps: Count = 200,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(SMALLEST_L2, f"minimise |x' - x|^2 + c * max(margin, 0); {FIXED}")
    table = page.table("C&W L2 for each c", ["c", "success", "median L2 of successes"])
    for constant in *c, None:
        outcome = advlab.evaluate(net, x, y, advlab.cw_l2(net, x, y, c=constant, steps=steps))
        label = "bisected" if constant is None else constant
        table.add(label, outcome.success_rate, outcome.median_size("l2"))
    page.plot(table.curves("C&W's success rate", "success", log_x=True))
    page.plot(table.curves("C&W's median L2", "median L2 of successes", log_x=True))

    (_, least, _), (_, _, length), (_, success, bisected) = table.rows[0], *table.rows[-2:]
    fails, wastes = least < success - 0.05, length > 1.05 * bisected
    page.notice(
        f"c = {c[0]} fools {least:.2f};",
        f"a c bisected for each image fools {success:.2f}, with L2 {bisected:.2f}.",
        "Too small a c fails, since staying near x counts for more." * fails,
        f"Too large a c overshoots: c = {c[-1]} needs L2 {length:.2f}." * wastes,
        "Try a much smaller or larger c to see what goes wrong." * (not fails and not wastes),
    )


@script.demo("2", "7.3", "Four estimates of the smallest L2")
def four_estimates(
    page: Page, images: First = 200, rounds: Count = 3, overshoot: float = 0.02, model: Name = "a"
) -> None:
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(SMALLEST_L2, f"{SEARCH}; PGD (20 steps from x) and FGM bisect eps in [0, 2] 8 times")
    bisect = partial(advlab.smallest_eps, net, x, y, eps=2.0, rounds=8)
    found = {
        "cw": advlab.cw_l2(net, x, y, rounds=rounds),
        "deepfool": advlab.deepfool(net, x, y, overshoot=overshoot),
        "pgd": bisect(method=partial(BIM, norm="l2")),
        "fgm": bisect(method=partial(advlab.fgsm, norm="l2")),
    }
    table = page.table("Smallest L2 found", ["attack", "success", "median L2 of successes", "mean"])
    outcomes = {name: advlab.evaluate(net, x, y, x_adv) for name, x_adv in found.items()}
    for name, o in outcomes.items():
        table.add(name, o.success_rate, o.median_size("l2"), o.size("l2")[o.success].mean())
    cw, deepfool = outcomes["cw"].size("l2"), outcomes["deepfool"].size("l2")
    both = (cw + deepfool).isfinite() & (cw > 0)
    smaller, factor = Rate.of((cw < deepfool)[both]), median((deepfool / cw)[both])
    page.facts(
        f"The {smaller.n} images that both flip",
        {"C&W is smaller": smaller, "median of DeepFool / C&W": factor},
    )

    lesson = "On an undefended model, a few linearised steps get close to a long optimisation."
    if factor > 1.15:
        lesson = "Here the long optimisation pays off."
    page.notice(f"DeepFool's perturbation is typically {factor:.3f} times C&W's in L2.", lesson)


@script.demo("3", "6.5", "The objective f")
def objectives(
    page: Page, c: Numbers = (0.1, 1, 10, 100), images: First = 60, steps: Count = 200,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(SMALLEST_L2, FIXED)
    names = {"f6": "logit margin", "probability": "p_y", "log_probability": "log p_y"}
    success = page.table("Success with each f", ["c", *names.values()])
    lengths = page.table("Median L2 of the successes", ["c", *names.values()])
    for constant in c:
        found = [advlab.cw_l2(net, x, y, c=constant, steps=steps, objective=f) for f in names]
        outcomes = [advlab.evaluate(net, x, y, x_adv) for x_adv in found]
        success.add(constant, *(outcome.success_rate for outcome in outcomes))
        lengths.add(constant, *(outcome.median_size("l2") for outcome in outcomes))
    page.plot(success.curves("each objective's success rate", log_x=True))

    by_margin, *others = (max(success.column(name)) for name in names.values())
    lesson = "A sure model's softmax is flat, so it gives the optimiser nothing to follow."
    page.notice(
        f"at its best c the margin fools {by_margin:.2f}, and the others {max(others):.2f}.",
        lesson if by_margin > max(others) + 0.05 else "With these settings f matters little.",
    )


@script.demo("4", "6.6", "Scaled logits: simulated distillation")
def scaled_logits(
    page: Page, scale: Scale = 100, eps: Eps = 0.1, images: First = 200, rounds: Count = 2,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf (C&W: L2, unbounded)",
        "float32; PGD takes 20 steps from x, and C&W `rounds` runs of 40; every image counts",
    )
    table = page.table(f"Attack success, and the same with the logits times {scale}", [
        "model", "accuracy", "answers changed", "zero CE gradient", "pixels that CE moves there",
        "FGSM", "PGD (CE)", "PGD (margin)", "C&W",
    ])  # fmt: skip
    victims: dict[str, Model] = {"plain": net, "scaled": lambda batch: scale * net(batch)}
    for name, victim in victims.items():
        with flat_gradients_expected():  # the library would warn of just what this demo shows
            by_ce = advlab.fgsm(victim, x, y, eps=eps), BIM(victim, x, y, eps=eps)
            by_margin = BIM(victim, x, y, eps=eps, loss="margin")
            found = *by_ce, by_margin, advlab.cw_l2(victim, x, y, rounds=rounds, steps=40)
        clean = advlab.evaluate(victim, x, y, x)
        flat = size(advlab.loss_gradient(victim, x, y), "linf") == 0
        changed = (clean.prediction != net(x).argmax(1)).sum()
        moved = sum((x_adv != x)[flat].sum() for x_adv in by_ce)
        success = [advlab.evaluate(victim, x, y, x_adv).success_rate for x_adv in found]
        table.add(name, clean.accuracy, changed, Rate.of(flat), moved, *success)

    softmax, logits = table["scaled", "PGD (CE)"], table["scaled", "PGD (margin)"]
    lesson = "The scaling moves no boundary. It only hides the gradient: that is gradient masking."
    page.notice(
        f"scaled, PGD fools {softmax:.3f} through the softmax and {logits:.3f} through the logits.",
        lesson if logits > softmax + 0.1 else "With these settings the scaling hides little.",
    )


@script.demo("5", "6.7", "Confidence kappa and transfer")
def confidence(
    page: Page, kappa: Numbers = (0, 2, 5, 10, 20), images: First = 100, rounds: Count = 2,
    model: Name = "a", victim: Name = "a2",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    other = models.load(victim, page.seed)
    source, judge = models.FULL_NAMES[model], models.FULL_NAMES[victim]
    page.setup(f"{SMALLEST_L2} with margin <= -kappa; replayed on {judge}", SEARCH)
    table = page.table(f"C&W on {source}", ["kappa", "success", "median L2", f"error of {judge}"])
    for depth in kappa:
        x_adv = advlab.cw_l2(net, x, y, kappa=depth, rounds=rounds)
        own, replayed = advlab.evaluate(net, x, y, x_adv), advlab.evaluate(other, x, y, x_adv)
        table.add(depth, own.success_rate, own.median_size("l2"), replayed.success_rate)
    page.plot(table.curves("transfer rate", f"error of {judge}"))
    page.plot(table.curves("C&W's median L2", "median L2"))

    shallow, (_, reached, _, deep) = table.rows[0][3], table.rows[-1]
    lesson = "Compare a kappa near 0 with a large one to see transfer grow."
    if victim == model:
        lesson = "That is no transfer: choose another victim than the model."
    elif reached < 0.5:
        lesson = f"Most images never get as deep as kappa {kappa[-1]}, and come back unchanged."
    elif deep > shallow + 0.1:
        lesson = "Two models' boundaries differ a little, so only a deep example crosses both."
    first = f"{shallow:.2f} at kappa {kappa[0]} and on " * (len(kappa) > 1)
    page.notice(f"{judge} errs on {first}{deep:.2f} at kappa {kappa[-1]}.", lesson)


@script.demo("6", "7.1", "Greedy L0, and which norm means small")
def which_norm(page: Page, images: First = 200, max_pixels: Count = 100, model: Name = "a") -> None:
    net, x, y = models.with_images(model, images, page.seed)
    method = "L0: one pixel a step, to 0 or 1; Linf and L2: advlab.minimal; every image counts"
    page.setup(f"{WHITE_BOX}, untargeted, each norm as small as possible", method)
    greedy = advlab.evaluate(net, x, y, advlab.greedy_l0(net, x, y, max_pixels=max_pixels))
    style = adv_data.test_style(page.seed)[:images]
    one_segment = (adv_data.segments(y) != adv_data.segments(greedy.prediction)).sum(1) == 1
    elsewhere = adv_data.glyphs(y, style) == adv_data.glyphs(greedy.prediction, style)
    partial_edit = one_segment & (size((greedy.x_adv - x) * elsewhere, "l0") == 0)
    i = int((greedy.success * (1 + partial_edit + 0.5 * (y == 8))).argmax())  # an 8, if possible
    page.facts("Greedy L0", {
        "success": greedy.success_rate,
        "median pixels changed": greedy.median_size("l0"),
        "as a share of the image": greedy.median_size("l0") / x[0].numel(),
        "images changed only on the one segment between the two digits": partial_edit.sum(),
    })  # fmt: skip
    counts = torch.bincount(greedy.size("l0")[greedy.success].long())
    histogram = [(pixels, n) for pixels, n in enumerate(counts) if n]
    page.table("Its successes", ["pixels changed", "images"], histogram)
    page.art(f"Image #{i} under greedy L0", *triptych(net, x[i], greedy.x_adv[i], "attacked"))
    compare_with_real_edits(page, net, max(images, 10))


def compare_with_real_edits(page: Page, net: nn.Module, images: int) -> None:
    """Lecture 2.3: erase one segment, which really changes the digit, and measure that edit."""
    becomes = torch.tensor([0, 1, 2, 3, 4, 5, 5, 1, 0, 3])  # 6 -> 5, 7 -> 1, 8 -> 0, 9 -> 3
    y, style = adv_data.labels(images), adv_data.test_style(page.seed)[:images]
    y, style = y[y > 5], style[y > 5]
    x, edited = adv_data.render(y, style), adv_data.render(becomes[y], style)
    found = {norm: advlab.minimal(net, x, y, norm=norm) for norm in ("linf", "l2")}
    found["l0"] = advlab.greedy_l0(net, x, y)
    table = page.table(
        f"Medians over {len(x)} images of 6, 7, 8 and 9 (an edit's L0 counts changes over 0.1)",
        ["norm", "real edit", "smallest attack", "ratio"],
    )
    for norm, x_adv in found.items():
        edit = (edited - x) * ((edited - x).abs() > (0.1 if norm == "l0" else 0))
        real, attack = median(size(edit, norm)), advlab.evaluate(net, x, y, x_adv).median_size(norm)
        table.add(norm, real, attack, ratio(real, attack))
    pair = Panel(f"a {y[1]}", x[1]), Panel(f"edited to a {becomes[y[1]]}", edited[1])
    attacked = answer(net, "attacked", found["linf"][1])
    page.art("A real edit beside the smallest Linf attack", *pair, attacked)

    by_linf, by_l2, by_l0 = table.column("ratio")
    lesson = "Linf tells an attack from a real edit best; a few pixels can already change a digit."
    page.notice(
        f"a real edit is {by_linf:.0f} times the attack in Linf,",
        f"{by_l2:.1f} in L2 and {by_l0:.1f} in L0.",
        lesson if by_linf > max(by_l2, by_l0) else "Which norm means small depends on the case.",
    )


if __name__ == "__main__":
    command_line(script)
