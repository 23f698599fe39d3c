"""FGSM and PGD on Model A (lecture 1 to 5).

    python 01_fgsm_pgd.py                             runs every demo
    python 01_fgsm_pgd.py --demo 3 --set eps=0.02     runs one, with a setting changed

Each demo is a function. Its arguments are its settings, and their types only tell --set which
values to accept. It writes its results to `page`, which is printed when the demo ends. The
functions named explain_... and draw_... only make pictures and words, so you can skip them.

Images x have the shape (N, 1, 16, 16), with pixels from 0 (black) to 1 (white). y holds their
digits. `page.seed` is 0 and `page.mnist` is None, unless you give --seed or --mnist.
`models.load` gives a trained network, and an attack such as `advlab.pgd` gives the changed images.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First, Index
from advlab.demos import (
    Count,
    Curves,
    Digit,
    Eps,
    Epsilons,
    Heatmap,
    Numbers,
    Page,
    Panel,
    Rate,
    Script,
    Table,
    median,
    ratio,
    triptych,
)
from models import Name

script = Script("01", "FGSM and PGD", takes_mnist=True)

WHITE_BOX = "white box (the attacker has the model's gradients)"
PGD = "PGD climbs the cross-entropy (CE) in steps of 2.5 eps/steps from a random start"
ALL = "rates are over all images"


@torch.no_grad()
def predict(net: nn.Module, x: Tensor) -> Tensor:
    return net(x).argmax(dim=1)


@torch.no_grad()
def losses(net: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    """The cross-entropy of each image."""
    return F.cross_entropy(net(x), y, reduction="none")


def accuracy(net: nn.Module, x: Tensor, y: Tensor) -> Rate:
    # Rate.of is the share of True values: a float that also remembers how many images it is over.
    return Rate.of(predict(net, x) == y)


def norm(delta: Tensor, p: float) -> Tensor:
    """The Lp norm of each image in a batch."""
    return delta.flatten(1).norm(p, dim=1)


@script.demo("1", "1.1", "One adversarial example")
def one_example(
    page: Page,
    eps: Eps = 0.08,  # the most that a pixel may change
    image: Index = 0,  # which test image to attack
    steps: Count = 20,  # of PGD
    model: Name = "a",  # the network under attack
    target: Digit | None = None,  # the answer to aim for; with None, any wrong one will do
) -> None:
    """Three perturbations are equally large. Does it matter which way they point?

    Algorithms: advlab/algorithms/fgsm.py and advlab/algorithms/pgd.py
    """
    goal = "untargeted" if target is None else "targeted"
    page.setup(threat=f"{WHITE_BOX}, {goal}, Linf", method=PGD)
    net = models.load(model, page.seed, page.mnist)
    x_test, y_test = adv_data.test_set(page.seed, page.mnist)

    # Take one image, as a batch of one.
    x = x_test[image : image + 1]
    y = y_test[image : image + 1]
    if target == y.item():
        raise ValueError(f"image #{image} already is the digit {target}; choose another target")

    # Move each pixel by up to eps: at random, in one step along the gradient, or in many steps.
    images = {
        "clean": x,
        "random": advlab.random_signs(net, x, y, eps=eps, seed=page.seed),
        "fgsm": advlab.fgsm(net, x, y, eps=eps, target=target),
        "pgd": advlab.pgd(net, x, y, eps=eps, steps=steps, target=target, seed=page.seed),
    }

    facts = page.facts(f"The model ({models.title(model)}) and the {len(x_test)} test images")
    facts["parameters"] = sum(weights.numel() for weights in net.parameters())
    facts["accuracy"] = accuracy(net, x_test, y_test)
    facts["true digit of the attacked image"] = y
    if page.mnist:
        background = x_test == 0
    else:
        # Our digits are strokes plus noise. The background is wherever no stroke was drawn.
        background = adv_data.test_strokes(page.seed) == 0
        facts["background pixels that are exactly 0"] = (x_test[background] == 0).float().mean()

    table = page.table(f"Three equally large perturbations of image #{image}", "perturbation")
    for name, x_adv in images.items():
        delta = x_adv[0] - x[0]
        probabilities = net(x_adv)[0].softmax(dim=0)
        table[name, "Linf"] = delta.abs().max()
        table[name, "L2"] = delta.norm()
        table[name, "pixels changed"] = (delta != 0).float().mean()
        table[name, "background brighter"] = (delta[background[image]] > 0).sum()
        table[name, "background darker"] = (delta[background[image]] < 0).sum()
        table[name, "read as"] = probabilities.argmax()
        table[name, "confidence"] = probabilities.max()
        table[name, "P(true digit)"] = probabilities[y]

    page.art(
        f"Image #{image} under PGD",
        *triptych(net, x[0], images["pgd"][0]),  # the image, the perturbation and their sum
        caption="The first picture plus the second is the third. Below a digit stand the model's "
        "answer and its confidence.",
    )
    explain_one_example(page, table, int(y), eps, target)


def explain_one_example(
    page: Page, table: Table, digit: int, eps: float, target: int | None
) -> None:
    under_noise = table["random", "read as"]
    under_pgd = table["pgd", "read as"]
    pgd_won = under_pgd != digit if target is None else under_pgd == target
    page.notice(f"At eps {eps}, the {digit} is read as {under_noise} under noise")
    page.notice(f"and as {under_pgd} under PGD.")
    if table["clean", "read as"] != digit:
        page.notice("The model was wrong about this image before any attack.")
    elif not pgd_won:
        page.notice("PGD failed here, which does not prove that the model is robust (2.4).")
    elif under_noise != digit:
        page.notice("At this eps even noise fools the model.")
    else:
        page.notice("What fools the model is the direction of a perturbation, not its size.")


@script.demo("2", "3.1", "How linear is the model?")
def linearity(
    page: Page,
    eps: Epsilons = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1),  # the budgets to try
    images: First = 500,  # how many test images
    model: Name = "a",  # the network under attack
) -> None:
    """FGSM treats the loss as a linear function of the pixels. How far does that hold?

    Algorithm: advlab/algorithms/fgsm.py
    """
    page.setup(threat=f"{WHITE_BOX}, untargeted, Linf", method="one step on the cross-entropy (CE)")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # Training takes the loss's gradient with respect to the weights. We take it for the pixels.
    pixels = x.clone().requires_grad_()
    loss = F.cross_entropy(net(pixels), y, reduction="sum")
    (g,) = torch.autograd.grad(loss, pixels)
    g = g.double()  # where the model is very sure, g is too small to square in float32

    # A step of eps * sign(g) gains eps * |g|_1, which is large when g is spread over many pixels.
    clean_loss = losses(net, x, y).mean()
    d = x[0].numel()  # the number of pixels
    spread = norm(g, 1) / norm(g, 2)
    facts = page.facts("The clean images and their input gradients g")
    facts["mean CE"] = clean_loss
    facts["median of |g|_1 / |g|_2"] = median(spread[spread.isfinite()])
    facts["that ratio for Gaussian noise"] = math.sqrt(2 * d / math.pi)
    facts["the most that it can be"] = math.sqrt(d)

    table = page.table("Mean rise in CE", "eps")
    for budget in eps:
        x_fgsm = advlab.fgsm(net, x, y, eps=budget)  # x + eps * sign(g), clipped to [0, 1]
        x_noise = advlab.random_signs(net, x, y, eps=budget, seed=page.seed)

        # If the loss were linear, a perturbation delta would raise it by g . delta.
        delta = x_fgsm - x
        predicted = (g * delta).flatten(1).sum(dim=1).mean()
        actual = losses(net, x_fgsm, y).mean() - clean_loss

        table[budget, "predicted: g . delta"] = predicted
        table[budget, "actual: FGSM"] = actual
        table[budget, "actual / predicted"] = actual / predicted
        table[budget, "actual: noise"] = losses(net, x_noise, y).mean() - clean_loss

    explain_linearity(page, table, eps[-1])


def explain_linearity(page: Page, table: Table, eps: float) -> None:
    factor = table[eps, "actual / predicted"]
    beats_noise = table[eps, "actual: FGSM"] > table[eps, "actual: noise"]
    page.notice(f"At eps {eps}, the loss rises {factor:.1f} times as much as predicted.")
    if 0.8 < factor < 1.25:
        page.notice("Over that distance the loss is close to linear.")
    elif 1.5 < factor < math.inf and beats_noise:
        page.notice("The gradient finds a good direction, but underestimates the harm it does.")


@script.demo("3", "4.2", "Accuracy against eps, and each image's smallest eps", takes_attacks=True)
def accuracy_curves(
    page: Page,
    eps: Epsilons = (0.03, 0.05, 0.08, 0.1, 0.15, 0.3),  # the budgets to try
    images: First = 500,  # how many test images
    steps: Count = 20,  # of BIM and PGD
    restarts: Count = 5,  # how many random starts the last attack may try
    model: Name = "a",  # the network under attack
) -> None:
    """How much accuracy is left as eps grows, and how much does that depend on the attack?

    Algorithms: advlab/algorithms/fgsm.py and advlab/algorithms/pgd.py
    """
    page.setup(threat=f"{WHITE_BOX}, untargeted, Linf", method=f"{PGD}; BIM starts at x; {ALL}")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # Only success counts here, so early_stop saves time: an image is left once it is misread.
    # `partial` gives the same function with some of its arguments filled in.
    pgd = partial(advlab.pgd, steps=steps, early_stop=True, seed=page.seed)
    attacks: dict[str, Callable[..., Tensor]] = {
        "random": partial(advlab.random_signs, seed=page.seed),
        "fgsm": advlab.fgsm,
        "bim": partial(pgd, random_start=False),
        "pgd": pgd,
        "restarts": partial(pgd, restarts=restarts),
    }
    attacks = page.with_own_attacks(attacks)  # yours, from --attack FILE.py:FUNCTION

    table = page.table("Accuracy", "eps")
    excess = dict.fromkeys(attacks, 0.0)
    for name, attack in attacks.items():
        table[0, name] = accuracy(net, x, y)
        for budget in eps:
            if budget > 0:
                x_adv = attack(net, x, y, eps=budget)
                table[budget, name] = accuracy(net, x_adv, y)
                excess[name] = max(excess[name], (x_adv - x).abs().max().item() - budget)

    # Now ask each correct image how large an eps it takes. smallest_eps finds that by bisection:
    # it lowers an image's eps when the attack succeeds, and raises it when the attack fails.
    correct = predict(net, x) == y
    x = x[correct]
    y = y[correct]
    smallest = page.table(f"The eps that flips each of the {len(x)} correct images", "direction")
    for name in ("random", "fgsm"):
        x_adv = advlab.smallest_eps(net, x, y, method=attacks[name])
        needed = norm(x_adv - x, math.inf)
        needed[predict(net, x_adv) == y] = math.inf  # no eps flipped these
        needed = needed.sort().values  # a quartile is then the median of one half
        smallest[name, "lower quartile"] = median(needed[: len(x) // 2])
        smallest[name, "median"] = median(needed)
        smallest[name, "upper quartile"] = median(needed[len(x) // 2 :])
        smallest[name, "never flipped"] = needed.isinf().sum()

    # An attack that oversteps its budget only seems strong. Rounding alone gives up to 1e-7.
    check = page.table("A check that each attack keeps to its budget", "attack")
    for name in attacks:
        check[name, "largest change beyond eps"] = excess[name]

    explain_accuracy_curves(page, table, smallest, eps)


def explain_accuracy_curves(
    page: Page, table: Table, smallest: Table, eps: tuple[float, ...]
) -> None:
    caption = "Each line is one attack on the same images. The lower it runs, the stronger it is."
    page.plot(table.curves("accuracy", caption=caption))

    widest = max(eps, key=lambda budget: table[budget, "random"] - table[budget, "pgd"])
    under_noise = table[widest, "random"]
    under_pgd = table[widest, "pgd"]
    factor = ratio(smallest["random", "median"], smallest["fgsm", "median"])
    page.notice(f"At eps {widest}, noise leaves an accuracy of {under_noise:.3f}")
    page.notice(f"and PGD one of {under_pgd:.3f}.")
    if factor > 0:
        page.notice(f"Noise typically needs {factor:.1f} times FGSM's eps.")
    if under_noise > under_pgd + 0.1:
        page.notice("Testing with noise makes a model look more robust than it is.")


@script.demo("4a", "5.2", "Step size")
def step_sizes(
    page: Page,
    eps: Eps = 0.05,  # the most that a pixel may change
    step: Numbers = (0.01, 0.0625, 0.25, 1),  # the step sizes to try, in units of eps
    steps: Count = 40,  # how many steps PGD takes
    images: First = 500,  # how many test images
    model: Name = "a",  # the network under attack
) -> None:
    """How long should PGD's steps be?

    Algorithm: advlab/algorithms/pgd.py
    """
    page.setup(
        threat=f"{WHITE_BOX}, untargeted, Linf",
        method=f"PGD on the cross-entropy (CE), from x; the usual step is {2.5 / steps:.3g} eps",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # Pause PGD after these numbers of steps, note the loss, and go on from where it stood.
    pauses = [n for n in (0, 1, 2, 5, 10, 20) if n < steps] + [steps]
    table = page.table("Mean CE after each number of steps", "step / eps")
    for size in step:
        x_adv = x
        taken = 0
        for pause in pauses:
            more = pause - taken
            x_adv = advlab.pgd(net, x, y, eps=eps, steps=more, step_size=size * eps, start=x_adv)
            taken = pause
            table[size, pause] = losses(net, x_adv, y).mean()
        table[size, "final accuracy"] = accuracy(net, x_adv, y)

    # One step of size eps is FGSM, so this should equal the loss after that step.
    facts = page.facts("For comparison")
    facts["FGSM's mean CE"] = losses(net, advlab.fgsm(net, x, y, eps=eps), y).mean()

    explain_step_sizes(page, table, step, pauses)


def explain_step_sizes(
    page: Page, table: Table, sizes: tuple[float, ...], pauses: list[int]
) -> None:
    curves = {f"step {size} eps": [table[size, pause] for pause in pauses] for size in sizes}
    caption = "Each line is PGD with one step size. The higher it ends, the stronger the attack."
    title = "PGD's loss for each step size"
    page.plot(Curves(title, "steps taken", "mean CE", pauses, curves, caption=caption))

    steps = pauses[-1]
    final = {size: table[size, steps] for size in sizes}
    best = max(sizes, key=lambda size: final[size])
    shortest = min(sizes)
    longest = max(sizes)
    page.notice(f"The highest final loss is {final[best]:.2f}, with steps of {best} eps.")
    if final[shortest] < 0.9 * final[best] and shortest * steps < 1:
        page.notice(f"Steps of {shortest} eps never reach the edge of the ball.")
    if final[longest] < 0.98 * final[best]:
        page.notice(f"Steps of {longest} eps overshoot, and end at {final[longest]:.2f}.")


@script.demo("4b", "5.3", "Random restarts")
def random_restarts(
    page: Page,
    eps: Eps = 0.05,  # the most that a pixel may change
    restarts: Count = 10,  # how many random starts each image gets
    steps: Count = 20,  # of PGD
    images: First = 500,  # how many test images
    model: Name = "a",  # the network under attack
) -> None:
    """PGD climbs to a local maximum of the loss. Does it matter where it starts?

    Algorithm: advlab/algorithms/pgd.py
    """
    if restarts == 1:
        page.skip("comparing starts takes at least two of them.")
        return
    page.setup(threat=f"{WHITE_BOX}, untargeted, Linf", method=f"{PGD}; {ALL}")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # Attack every image several times. Each seed gives another random start.
    final_loss = torch.zeros(images, restarts)
    fooled = torch.zeros(images, restarts, dtype=torch.bool)
    for start in range(restarts):
        x_adv = advlab.pgd(net, x, y, eps=eps, steps=steps, seed=page.seed + start)
        final_loss[:, start] = losses(net, x_adv, y)
        fooled[:, start] = predict(net, x_adv) != y

    # How much do one image's losses differ? If they are all 0, then 0 / 0 counts as not at all.
    variation = (final_loss.std(dim=1) / final_loss.mean(dim=1)).nan_to_num()

    facts = page.facts(f"{restarts} starts for each image")
    facts["std / mean of an image's final CE, median"] = median(variation)
    facts["std / mean of an image's final CE, 90th percentile"] = variation.quantile(0.9)
    facts["fooled by one start, on average"] = Rate.of(fooled)
    facts["fooled by at least one start"] = Rate.of(fooled.any(dim=1))
    facts["fooled by some starts but not by all"] = Rate.of(fooled.any(dim=1) & ~fooled.all(dim=1))

    explain_restarts(page, fooled, median(variation))


def explain_restarts(page: Page, fooled: Tensor, variation: float) -> None:
    one = Rate.of(fooled)
    best = Rate.of(fooled.any(dim=1))
    page.notice(f"One start fools {one:.3f} of the images, and all starts together {best:.3f}.")
    if best > one + 0.1:
        page.notice("Here the start matters, so a single run overstates the model's robustness.")
    elif best < one + 0.06 and 0 < variation < 0.15:
        page.notice("An image's starts typically end about equally high, so restarts add little.")


@script.demo("5", "5.4", "Untargeted and targeted attacks")
def targeted(
    page: Page,
    eps: Epsilons = (0.05, 0.15),  # the budgets to try
    images: First = 300,  # how many test images
    steps: Count = 20,  # of PGD
    model: Name = "a",  # the network under attack
) -> None:
    """Which wrong digit does an attack pick by itself, and how much harder is it to choose one?

    Algorithm: advlab/algorithms/pgd.py
    """
    page.setup(
        threat=f"{WHITE_BOX}, untargeted or with the target t = (y + k) mod 10, Linf",
        method=f"{PGD}; {ALL}",
    )
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)
    pgd = partial(advlab.pgd, steps=steps, seed=page.seed)

    table = page.table("Success", "eps")
    answers = {}
    for budget in eps:
        # Untargeted: any wrong answer is a success.
        answers[budget] = predict(net, pgd(net, x, y, eps=budget))
        table[budget, "untargeted"] = Rate.of(answers[budget] != y)

        # Targeted: aim at each of the nine wrong digits in turn, and stop on reaching it.
        reached = torch.zeros(images, 9, dtype=torch.bool)
        for k in range(1, 10):
            t = (y + k) % 10
            x_adv = pgd(net, x, y, eps=budget, target=t, early_stop=True)
            reached[:, k - 1] = predict(net, x_adv) == t
        table[budget, "targeted, mean over the 9 targets"] = Rate.of(reached)

    # Count the untargeted errors at the smallest eps: errors[5, 6] is how many 5s are read as 6.
    errors = torch.zeros(10, 10, dtype=torch.long)
    for digit, answer in zip(y, answers[eps[0]], strict=True):
        if answer != digit:
            errors[digit, answer] += 1

    show_commonest_errors(page, errors, eps[0])
    explain_targets(page, table, eps[0])


def show_commonest_errors(page: Page, errors: Tensor, eps: float) -> None:
    pairs = errors.nonzero().tolist()
    pairs.sort(key=lambda pair: -int(errors[pair[0], pair[1]]))
    title = f"The commonest of the {errors.sum()} untargeted errors at eps {eps}"
    table = page.table(title, ["true digit -> read as", "errors"])
    for digit, answer in pairs[:8]:
        table[f"{digit} -> {answer}", "errors"] = errors[digit, answer]

    if not page.mnist:
        # Our digits are made of seven segments, a to g. GLYPHS[1] is "bc", and GLYPHS[7] "abc".
        one_apart = 0
        for rank, (digit, answer) in enumerate(pairs):
            differ = set(adv_data.GLYPHS[digit]) ^ set(adv_data.GLYPHS[answer])
            if len(differ) == 1:
                one_apart += int(errors[digit, answer])
            if rank < 8:
                table[f"{digit} -> {answer}", "segments that differ"] = "".join(sorted(differ))
        facts = page.facts("All of those errors")
        facts["share that is one segment from the truth"] = ratio(one_apart, int(errors.sum()))

    rows = {str(digit): errors[digit].tolist() for digit in range(10)}
    caption = "A cell counts the images of its row's digit that PGD turns into its column's digit."
    title = f"PGD's errors at eps {eps}"
    page.plot(Heatmap(title, "read as", "true digit", list(rows), rows, caption=caption))


def explain_targets(page: Page, table: Table, eps: float) -> None:
    anywhere = table[eps, "untargeted"]
    on_target = table[eps, "targeted, mean over the 9 targets"]
    page.notice(f"At eps {eps}, PGD reaches some wrong digit on {anywhere:.2f} of the images,")
    page.notice(f"and a chosen one on {on_target:.2f}.")
    if on_target < anywhere - 0.05:
        page.notice("An untargeted attack takes the nearest way out; most classes lie further off.")


@script.demo("6", "5.5", "Linf and L2")
def two_norms(
    page: Page,
    eps: Eps = 0.05,  # the Linf budget, from which the L2 budget follows
    images: First = 300,  # how many test images
    steps: Count = 20,  # of PGD
    model: Name = "a",  # the network under attack
) -> None:
    """Linf limits each pixel, and L2 only the total. How does PGD spend each kind of budget?

    Algorithm: advlab/algorithms/pgd.py
    """
    page.setup(threat=f"{WHITE_BOX}, untargeted, Linf or L2", method=f"{PGD}; {ALL}")
    net = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # For a fair contest, the L2 attack's budget is the mean L2 length of the Linf attack.
    x_linf = advlab.pgd(net, x, y, eps=eps, steps=steps, seed=page.seed)
    radius = norm(x_linf - x, 2).mean().item()
    x_l2 = advlab.pgd(net, x, y, eps=radius, norm="l2", steps=steps, seed=page.seed)

    table = page.table("The two attacks (the last five columns are means over the images)", "norm")
    table["Linf", "budget"] = eps
    table["L2", "budget"] = radius
    table["Linf", "largest norm of any perturbation"] = norm(x_linf - x, math.inf).max()
    table["L2", "largest norm of any perturbation"] = norm(x_l2 - x, 2).max()
    for name, x_adv in {"Linf": x_linf, "L2": x_l2}.items():
        delta = x_adv - x
        table[name, "success"] = Rate.of(predict(net, x_adv) != y)
        table[name, "L2 length"] = norm(delta, 2).mean()
        table[name, "largest change of a pixel"] = norm(delta, math.inf).mean()
        table[name, "pixels changed"] = (delta != 0).float().mean()
        table[name, "pixels changed by eps or more"] = (delta.abs() >= 0.99 * eps).float().mean()

    i = min(1, images - 1)
    page.art(
        f"The two perturbations of image #{i}",
        Panel("clean", x[i]),
        Panel("Linf PGD", x_linf[i] - x[i], signed=True),
        Panel("L2 PGD", x_l2[i] - x[i], signed=True),
        caption="Each perturbation is magnified to its own scale. Under Linf no pixel can move "
        "further than eps; under L2 the attack may spend its budget on a few pixels.",
    )
    explain_two_norms(page, table)


def explain_two_norms(page: Page, table: Table) -> None:
    by_l2 = table["L2", "success"]
    by_linf = table["Linf", "success"]
    page.notice(f"Linf PGD fools {by_linf:.2f} of the images.")
    page.notice(f"With the same L2 length to spend, L2 PGD fools {by_l2:.2f}.")
    if abs(by_l2 - by_linf) > 0.05:
        page.notice("A measure of robustness holds only for the norm in which it was taken.")


if __name__ == "__main__":
    advlab.command_line(script)
