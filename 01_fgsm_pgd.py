"""FGSM and PGD on Model A (lecture 1 to 5).

Run `python 01_fgsm_pgd.py`. Add `--demo 3` for one demo, and `--set eps=0.02` to change it.
"""

import math
from functools import partial
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab.cli.run import command_line
from advlab.core.judge import Rate, median
from advlab.core.rows import size
from advlab.core.seeds import derive
from advlab.demos.captions import PGD, WHITE_BOX, ratio, triptych
from advlab.demos.page import Curves, Heatmap, Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count, Digit, Eps, Epsilons, Numbers
from models import Name

script = Script("01", "FGSM and PGD")
Index = Annotated[int, Between(0, adv_data.TEST_SIZE - 1)]
LINF = f"{WHITE_BOX}, untargeted, Linf"


def loss(net: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(net(x), y, reduction="none").detach()


@script.demo("1", "1.1", "One adversarial example")
def one_example(
    page: Page, eps: Eps = 0.08, image: Index = 0, steps: Count = 20, model: Name = "a",
    target: Digit | None = None,
) -> None:  # fmt: skip
    net, xs, ys = models.with_images(model, adv_data.TEST_SIZE, page.seed)
    x, y = xs[image, None], ys[image, None]
    if target == y:
        raise ValueError(f"image #{image} already is the digit {target}; choose another target")
    page.setup(f"{WHITE_BOX}, {'untargeted' if target is None else 'targeted'}, Linf", PGD)
    background = adv_data.glyphs(ys, adv_data.test_style(page.seed)) == 0
    page.facts(f"{models.FULL_NAMES[model]} and the {len(xs)} test images", {
        "parameters": sum(p.numel() for p in net.parameters()),
        "accuracy": advlab.evaluate(net, xs, ys, xs).accuracy,
        "background pixels that are exactly 0": (xs[background] == 0).float().mean(),
    })  # fmt: skip
    images = {
        "clean": x,
        "random": advlab.random_signs(net, x, y, eps=eps, seed=page.seed),
        "fgsm": advlab.fgsm(net, x, y, eps=eps, target=target),
        "pgd": advlab.pgd(net, x, y, eps=eps, steps=steps, target=target, seed=page.seed),
    }
    table = page.table(f"Three equally large perturbations of image #{image}, the digit {y[0]}", [
        "perturbation", "Linf", "L2", "pixels changed", "background brighter", "darker",
        "prediction", "confidence", "P(true digit)",
    ])  # fmt: skip
    for name, x_adv in images.items():
        delta, p = x_adv - x, net(x_adv)[0].softmax(0)
        behind = delta[0][background[image]]
        sizes = size(delta, "linf"), size(delta, "l2"), (delta != 0).float().mean()
        table.add(name, *sizes, (behind > 0).sum(), (behind < 0).sum(), p.argmax(), p.max(), p[y])
    page.art(f"Image #{image} under PGD", *triptych(net, x[0], images["pgd"][0]))

    clean, noisy, _, attacked = table.column("prediction")
    if clean != y:
        lesson = "The model was wrong about this image before any attack."
    elif not advlab.evaluate(net, x, y, images["pgd"], target).success:
        lesson = "The attack failed: try a larger eps. A failure does not prove robustness (2.4)."
    elif noisy != y:
        lesson = "At this eps even noise fools the model; a smaller one shows what PGD adds."
    else:
        lesson = "What fools the model is the direction of a perturbation, not its size."
    page.notice(
        f"at eps {eps}, the {y.item()} is read as {noisy} under noise and as {attacked} under PGD.",
        lesson,
    )


@script.demo("2", "3.1", "How linear is the model?")
def linearity(
    page: Page, eps: Epsilons = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1), images: First = 500,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(LINF, "CE loss; one step of eps")
    g, clean, d = advlab.loss_gradient(net, x, y).double(), loss(net, x, y).mean(), x[0].numel()
    page.facts("The clean images and their input gradients g", {
        "mean CE": clean,
        "median |g|_1 / |g|_2": median(size(g, "l1") / size(g, "l2")),
        "that ratio for a Gaussian vector": math.sqrt(2 * d / math.pi),
        "its upper limit": math.sqrt(d),
    })  # fmt: skip
    columns = ["eps", "predicted: g.delta", "actual: FGSM", "actual / predicted", "random signs"]
    table = page.table("Mean rise in CE", columns)
    for budget in eps:
        x_adv = advlab.fgsm(net, x, y, eps=budget)
        noisy = advlab.random_signs(net, x, y, eps=budget, seed=page.seed)
        predicted = (g * (x_adv - x)).flatten(1).sum(1).mean()
        actual = loss(net, x_adv, y).mean() - clean
        table.add(budget, predicted, actual, actual / predicted, loss(net, noisy, y).mean() - clean)

    last = table[eps[-1], "actual / predicted"]
    lesson = "So far the model is close to linear; try a larger eps."
    if last > 1.5:
        lesson = "The gradient finds a good direction, but underestimates the harm of following it."
    page.notice(f"at eps {eps[-1]}, the loss rises {last:.1f} times as much as predicted.", lesson)


@script.demo("3", "4.2", "Accuracy against eps, and each image's smallest eps")
def accuracy_curves(
    page: Page, eps: Epsilons = (0.03, 0.05, 0.08, 0.1, 0.15, 0.3), images: First = 500,
    steps: Count = 20, restarts: Count = 5, model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(LINF, f"{PGD}; BIM starts at x")
    pgd = partial(advlab.pgd, steps=steps, early_stop=True, seed=page.seed)
    attacks: dict[str, partial[Tensor]] = {
        "random": partial(advlab.random_signs, seed=page.seed),
        "fgsm": partial(advlab.fgsm),
        "bim": partial(pgd, random_start=False),
        "pgd": pgd,
        "restarts": partial(pgd, restarts=restarts),
    }
    table = page.table("Accuracy", ["eps", *attacks, "largest change"])
    for budget in sorted({0, *eps}):
        found = [run(net, x, y, eps=budget) if budget else x for run in attacks.values()]
        accuracies = [advlab.evaluate(net, x, y, x_adv).accuracy for x_adv in found]
        table.add(budget, *accuracies, max((x_adv - x).abs().max() for x_adv in found))
    page.plot(table.curves("accuracy", *attacks))

    right = advlab.evaluate(net, x, y, x).correct
    x, y = x[right], y[right]
    smallest = page.table(
        f"Smallest flipping eps, by bisection, of the {len(x)} correct images (never: inf)",
        ["direction", "lower quartile", "median", "upper quartile", "never flipped"],
    )
    for name in "random", "fgsm":
        x_adv = advlab.smallest_eps(net, x, y, method=attacks[name])
        needed = advlab.evaluate(net, x, y, x_adv).size("linf").sort().values
        lower, upper = needed[: len(x) // 2], needed[len(x) // 2 :]
        smallest.add(name, median(lower), median(needed), median(upper), needed.isinf().sum())

    gap, at = max((table[e, "random"] - table[e, "pgd"], e) for e in eps)
    factor = ratio(*smallest.column("median"))
    lesson = "Testing with noise makes a model look far more robust than it is."
    page.notice(
        f"at eps {at}, noise leaves an accuracy of {table[at, 'random']:.3f} and PGD one of",
        f"{table[at, 'pgd']:.3f}; noise needs {factor:.1f} times FGSM's eps.",
        lesson if gap > 0.1 else "At these eps the two hardly differ; try others.",
    )


@script.demo("4a", "5.2", "Step size")
def step_sizes(
    page: Page, eps: Eps = 0.05, step: Numbers = (0.01, 0.0625, 0.25, 1), steps: Count = 40,
    images: First = 500, model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(LINF, f"CE loss; from x; `step` is in units of eps, and {2.5 / steps:.3g} is usual")
    pgd = partial(advlab.pgd, net, x, y, eps=eps)
    shown = [n for n in (0, 1, 2, 5, 10, 20) if n < steps] + [steps]
    table = page.table("Mean CE after each number of steps", ["step", *map(str, shown), "accuracy"])
    for share in step:
        x_adv, losses = x, []
        for done, until in zip([0, *shown], shown, strict=False):
            x_adv = pgd(steps=until - done, step_size=share * eps, start=x_adv)
            losses.append(loss(net, x_adv, y).mean())
        table.add(share, *losses, advlab.evaluate(net, x, y, x_adv).accuracy)
    one_step = advlab.fgsm(net, x, y, eps=eps)
    page.facts("For comparison", {"FGSM's mean CE": loss(net, one_step, y).mean()})
    curves = {f"step {row[0]} eps": row[1:-1] for row in table.rows}
    page.plot(Curves("PGD's loss for each step size", "steps taken", "mean CE", shown, curves))

    highest, best = max(zip(table.column(str(steps)), step, strict=True))
    lesson = "Too small a step never reaches the edge of the ball, and too large a one hops about."
    if not step[0] < best < step[-1]:
        lesson = "Try steps on both sides of it, at an eps that lets the loss rise."
    page.notice(f"a step of {best} eps ends with the highest loss, {highest:.2f}.", lesson)


@script.demo("4b", "5.3", "Random restarts")
def random_restarts(
    page: Page, eps: Eps = 0.05, restarts: Count = 10, steps: Count = 20, images: First = 500,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(LINF, PGD)
    pgd = partial(advlab.pgd, net, x, y, eps=eps, steps=steps)
    ends = [pgd(seed=derive(page.seed, i)) for i in range(restarts)]
    losses = torch.stack([loss(net, x_adv, y) for x_adv in ends], 1)  # (images, restarts)
    fooled = torch.stack([advlab.evaluate(net, x, y, x_adv).success for x_adv in ends], 1)
    variation = (losses.std(1, correction=restarts > 1) / losses.mean(1)).nan_to_num()
    page.facts(f"{restarts} starts for each image", {
        "std / mean of an image's final CE, median": median(variation),
        "std / mean, 90th percentile": variation.quantile(0.9),
        "success of one start, on average": Rate.of(fooled),
        "success of any start": Rate.of(fooled.any(1)),
        "fooled by only some starts": Rate.of(fooled.any(1) & ~fooled.all(1)),
    })  # fmt: skip

    one, best = Rate.of(fooled), Rate.of(fooled.any(1))
    lesson = "Most starts end about equally high, so one run is close to what PGD can find."
    if restarts == 1 or one in (0, 1):
        lesson = "To compare starts, take several, at an eps that fools only some images."
    elif best > one + 0.1:
        lesson = "Here the start matters, so one run overstates robustness."
    page.notice(f"one start fools {one:.3f}, and the best of {restarts} fools {best:.3f}.", lesson)


@script.demo("5", "5.4", "Untargeted and targeted attacks")
def targeted(
    page: Page, eps: Epsilons = (0.05, 0.15), images: First = 300, steps: Count = 20,
    model: Name = "a",
) -> None:  # fmt: skip
    net, x, y = models.with_images(model, images, page.seed)
    page.setup(f"{WHITE_BOX}, untargeted or with the target t = (y + k) mod 10, Linf", PGD)
    pgd = partial(advlab.pgd, net, x, y, steps=steps, seed=page.seed)
    wrong = {e: advlab.evaluate(net, x, y, pgd(eps=e)) for e in eps}
    table = page.table("Success", ["eps", "untargeted", "lands on t, mean over k = 1..9"])
    for e in eps:
        targets, aim = [(y + k) % 10 for k in range(1, 10)], partial(pgd, eps=e, early_stop=True)
        hits = [advlab.evaluate(net, x, y, aim(target=t), t).success for t in targets]
        table.add(e, wrong[e].success_rate, Rate.of(torch.stack(hits, 1)))

    first = wrong[eps[0]]
    counts = torch.bincount((10 * y + first.prediction)[first.success], minlength=100)
    pairs = page.table(
        f"Commonest of the {counts.sum()} untargeted errors at eps {eps[0]}",
        ["true -> predicted", "count", "segments that differ"],
    )
    for i in counts.argsort(descending=True, stable=True)[: min(8, int(counts.count_nonzero()))]:
        differ = set(adv_data.GLYPHS[i // 10]) ^ set(adv_data.GLYPHS[i % 10])
        pairs.add(f"{i // 10} -> {i % 10}", counts[i], "".join(sorted(differ)))
    rows = dict(zip("0123456789", counts.view(10, 10).tolist(), strict=True))
    page.plot(Heatmap(f"PGD's errors at eps {eps[0]}", "read as", "true digit", list(rows), rows))

    near = sum(len(segments) == 1 for segments in pairs.column("segments that differ"))
    _, anywhere, on_target = table.rows[0]
    lesson = "An untargeted attack takes the nearest way out, and a chosen class is further."
    page.notice(
        f"at eps {eps[0]}, a target takes success from {anywhere:.2f} to {on_target:.2f}.",
        f"Of the {len(pairs.rows)} commonest errors, {near} are one segment away." * (near > 1),
        lesson if on_target < anywhere - 0.05 else "At this eps a target makes little difference.",
    )


@script.demo("6", "5.5", "Linf and L2")
def two_norms(
    page: Page, eps: Eps = 0.05, images: First = 300, steps: Count = 20, model: Name = "a"
) -> None:
    net, x, y = models.with_images(model, images, page.seed)
    dense = advlab.pgd(net, x, y, eps=eps, steps=steps, seed=page.seed)
    radius = round(size(dense - x, "l2").mean().item(), 2)
    focused = advlab.pgd(net, x, y, eps=radius, norm="l2", steps=steps, seed=page.seed)
    page.setup(f"{WHITE_BOX}, untargeted, Linf or L2 of the same mean length", PGD)
    table = page.table("Means over the images", [
        "norm", "budget", "most used", "success", "L2", "largest change", "pixels changed",
        f"by {eps} or more",
    ])  # fmt: skip
    for norm, budget, x_adv in ("linf", eps, dense), ("l2", radius, focused):
        change, success = (x_adv - x).abs(), advlab.evaluate(net, x, y, x_adv).success_rate
        measures = size(change, "l2"), size(change, "linf"), change > 0, change >= 0.99 * eps
        means = [measure.float().mean() for measure in measures]
        table.add(norm, budget, size(change, norm).max(), success, *means)
    i = min(1, images - 1)
    changes = Panel("Linf PGD", dense[i] - x[i], True), Panel("L2 PGD", focused[i] - x[i], True)
    page.art(f"The two perturbations of image #{i}", Panel("clean", x[i]), *changes)

    by_linf, by_l2 = table.column("success")
    lesson = "Robustness measured in one norm says little about another."
    page.notice(
        f"at a similar L2 length, L2 PGD fools {by_l2:.2f} and Linf PGD {by_linf:.2f}.",
        lesson if abs(by_l2 - by_linf) > 0.05 else "At this eps the two norms agree; try another.",
    )


if __name__ == "__main__":
    command_line(script)
