"""Detecting adversarial examples by mutating the model (Wang et al. 2019), and escaping it.

Run `python -m extras.mutation_detection`; add `--mnist DIR` for the paper's LeNet.
"""

from typing import Annotated

import numpy as np
import torch
from torch import Tensor

import advlab
from advlab.demos import WHITE_BOX, Between, Count, Curves, Page, Rate, Script, derive, extremes
from advlab.mutation import OPERATORS, Detection, Detector, auroc, rate_ratio, roc
from extras._mutation_study import NORMAL, World, input_groups, load_world

script = Script(
    "mutation",
    "Detection by model mutation",
    paths={"mnist": "folder of MNIST's IDX files: use a LeNet in place of Model A"},
)
Share = Annotated[float, Between(0.0001, 0.99)]
Inputs = Annotated[int, Between(20, NORMAL)]  # fewer cannot calibrate a detector for 5% alarms
Groups = dict[str, Tensor]  # something for each group of inputs: "normal", "FGSM" and so on


def set_up(page: Page, normal: int, images: int) -> tuple[World, Groups]:
    world = load_world(page.mnist, page.seed)
    groups = input_groups(world, normal, images, page.seed)
    sizes = ", ".join(f"{len(x)} {name}" for name, x in groups.items())
    page.setup(
        f"{WHITE_BOX}, except for transfer; the attacker does not know of the detector",
        f"{world.name}; mutants chosen and calibrated on {normal} separate images; tested on "
        f"{sizes} (clean but misclassified); FGSM and transfer (FGSM on a twin) at eps {world.eps}",
    )
    return world, groups


def label_changes(detector: Detector, groups: Groups) -> Groups:
    """For each group, (inputs, mutants). One large batch is faster than several small ones."""
    changes = detector.label_changes(torch.cat(list(groups.values())))
    sizes = [len(x) for x in groups.values()]
    return dict(zip(groups, changes.split(sizes), strict=True))


def rates_of(changes: Groups) -> Groups:
    """Each input's label change rate."""
    return {name: changed.double().mean(1) for name, changed in changes.items()}


def all_but_normal(values: Groups) -> Tensor:
    return torch.cat([values[name] for name in values if name != "normal"])


@script.demo("1", "8.1", "Do adversarial inputs change their label more often?")
def label_change_rates(
    page: Page,
    rates: tuple[Share, ...] = (0.01, 0.05, 0.1),  # the share of neurons or weights that mutate
    mutants: Count = 50,  # for each operator and rate
    normal: Inputs = 300,  # images that calibrate the detector; as many others test it
    images: Count = 40,  # adversarial examples from each attack
) -> None:
    """How often does a slightly damaged copy of the model disagree, on each kind of input?"""
    world, groups = set_up(page, normal, images)
    x, y = world.first(normal)

    columns = ["operator", "rate", *groups, "others / normal"]
    table = page.table(f"Mean label change rate over {mutants} mutants", columns)
    ratios = []
    for operator in OPERATORS:
        for rate in rates:
            detector = Detector(
                world.model, x, y, operator=operator, rate=rate, mutants=mutants, seed=page.seed
            )
            scores = rates_of(label_changes(detector, groups))
            means = [score.mean() for score in scores.values()]
            ratio = rate_ratio(scores["normal"], all_but_normal(scores))
            ratios.append(ratio)
            table.add(operator, str(rate), *means, ratio)

    page.record(extremes("ratio", ratios))
    page.notice(
        f"attacked and wrong inputs change their label {min(ratios):.1f} to {max(ratios):.1f} "
        "times as often as normal ones."
    )


@script.demo("2", "8.2", "How many does it catch, at what cost, and does it beat confidence?")
def detection(
    page: Page,
    rate: Share = 0.05,  # the share of neurons or weights that mutate
    mutants: Count = 500,  # for each operator
    normal: Inputs = 300,  # images that calibrate the detector; as many others test it
    images: Count = 40,  # adversarial examples from each attack
) -> None:
    """Are hundreds of mutants worth more than one look at the softmax?"""
    world, groups = set_up(page, normal, images)
    x, y = world.first(normal)

    # Score every input, by the model's doubt and by each operator's label change rate.
    scores = {"confidence": {name: world.doubt(inputs) for name, inputs in groups.items()}}
    verdicts = {}
    for operator in OPERATORS:
        detector = Detector(
            world.model, x, y, operator=operator, rate=rate, mutants=mutants, seed=page.seed
        )
        changes = label_changes(detector, groups)
        scores[operator] = rates_of(changes)

        # Run the sequential test on those changes, with our threshold and with the paper's.
        for threshold, test in {"default": detector, "paper": detector.calibrated(rho=1.0)}.items():
            found = {name: test.bounds.replay(changes[name]) for name in groups}
            verdicts[operator, threshold] = found

    means = page.table(f"Mean label change rate over {mutants} mutants at rate {rate}", "operator")
    for operator in OPERATORS:
        for name in groups:
            means[operator, name] = scores[operator][name].mean()

    others = [name for name in groups if name != "normal"]
    areas = page.table("AUROC", "score")
    for kind, score in scores.items():
        for name in others:
            areas[kind, name] = auroc(score["normal"], score[name])
            page.record({f"auroc.{kind}.{name}": areas[kind, name]})

    show_verdicts(page, verdicts, list(groups))
    page.plot(roc_curves(f"ROC of nai at rate {rate}", scores["nai"], others))
    our_cost = rounded_mean(verdicts["nai", "default"]["normal"].mutants_used)
    papers_cost = rounded_mean(verdicts["nai", "paper"]["normal"].mutants_used)
    wins = sum(areas["confidence", name] >= areas["nai", name] for name in others)
    page.notice(
        f"with nai, a normal input costs {our_cost} forward passes, or {papers_cost} with the "
        "paper's threshold. Softmax confidence costs none, and its AUROC is at least as high on "
        f"{wins} of the {len(others)} groups."
    )


def show_verdicts(
    page: Page, verdicts: dict[tuple[str, str], dict[str, Detection]], groups: list[str]
) -> None:
    flagged = page.table("Share flagged by the sequential test", ["operator", "threshold", *groups])
    columns = ["about a normal input", "about another", "normal inputs undecided"]
    costs = page.table("Mutants asked", ["operator", "threshold", *columns])
    for (operator, threshold), found in verdicts.items():
        shares = [Rate.of(found[name].adversarial) for name in groups]
        flagged.add(operator, threshold, *shares)

        used = {name: found[name].mutants_used for name in groups}
        about_normal = rounded_mean(used["normal"])
        about_another = rounded_mean(all_but_normal(used))
        undecided = Rate.of(~found["normal"].decided)
        costs.add(operator, threshold, about_normal, about_another, undecided)


def rounded_mean(counts: Tensor) -> int:
    return round(counts.double().mean().item())


def roc_curves(title: str, scores: Groups, names: list[str]) -> Curves:
    alarms = np.linspace(0, 1, 101)
    curves = {}
    for name in names:
        false_alarms, caught = roc(scores["normal"], scores[name])
        curves[name] = np.interp(alarms, false_alarms.numpy(), caught.numpy()).tolist()
    return Curves(title, "false alarms", "caught", list(alarms), curves)


@script.demo("3", "8.2", "Escaping the detector")
def escaping(
    page: Page,
    kappa: float = 10.0,  # how far past the boundary the second attack aims, in logits
    own_mutants: Count = 16,  # that the adaptive attacker makes
    mutants: Count = 500,  # of the detector
    normal: Inputs = NORMAL,  # images that calibrate the detector; as many others test it
    images: Inputs = 100,  # attacked
) -> None:
    """Does the detector still work against an attacker who aims past the boundary?"""
    world = load_world(page.mnist, page.seed)
    model = world.model
    page.setup(
        f"{WHITE_BOX}; the adaptive attacker knows the method, but not the detector's mutants",
        f"{world.name}; the default detector and confidence, both set for 5% false alarms on "
        f"correctly classified images; {images} images attacked; PGD takes 20 steps (deep: 50), "
        f"and the adaptive attack 20 more over {own_mutants} mutants",
    )

    # Calibrate both detectors on the same images.
    x_normal, y_normal = world.first(normal)
    detector = Detector(model, x_normal, y_normal, mutants=mutants, seed=page.seed)
    correct = advlab.evaluate(model, x_normal, y_normal, x_normal).correct
    most_doubt = world.doubt(x_normal[correct]).quantile(0.95)

    x_test, y_test = world.test
    clean = x_test[:normal]
    alarms = Rate.of(detector.detect(clean).adversarial)
    page.say(
        f"Of {normal} unseen clean images, misread ones included, the detector flags {alarms:.1%} "
        f"and confidence {Rate.of(world.doubt(clean) > most_doubt):.1%}."
    )
    page.record({"false_alarms": alarms})

    x = x_test[-images:]
    y = y_test[-images:]
    nearest = advlab.minimal(model, x, y)
    confident = advlab.minimal(model, x, y, kappa=kappa)
    shallow = advlab.pgd(model, x, y, eps=world.eps, seed=page.seed)
    informed = adaptive(world, x, y, start=shallow, mutants=own_mutants, seed=page.seed)
    deep = advlab.pgd(model, x, y, eps=world.deep_eps, steps=50, seed=page.seed)
    attacks = [
        ("nearest", "minimal, kappa 0", nearest),
        ("margin", f"minimal, kappa {kappa:g}", confident),
        ("pgd", f"PGD, eps {world.eps}", shallow),
        ("adaptive", f"adaptive, eps {world.eps}", informed),
        ("deep", f"deep PGD, eps {world.deep_eps}", deep),
    ]

    table = page.table("Attacks on the detector", "attack")
    for key, name, x_adv in attacks:
        outcome = advlab.evaluate(model, x, y, x_adv)
        fooled = outcome.success
        flagged = detector.detect(x_adv).adversarial
        doubted = world.doubt(x_adv) > most_doubt
        table[name, "fools the model"] = outcome.success_rate
        table[name, "median L2"] = outcome.median_size("l2")
        table[name, "of those, caught by mutation"] = Rate.of(flagged[fooled])
        table[name, "caught by confidence"] = Rate.of(doubted[fooled])
        table[name, "fools and is not flagged"] = Rate.of(fooled & ~flagged)
        page.record({f"escapes.{key}": table[name, "fools and is not flagged"]})

    escapes = table.column("fools and is not flagged")
    page.notice(
        f"from {min(escapes):.0%} to {max(escapes):.0%} of the attempts get past "
        "both model and detector, depending on the attack. Judge a detector by its worst row."
    )


def adaptive(world: World, x: Tensor, y: Tensor, start: Tensor, mutants: int, seed: int) -> Tensor:
    """Go on from `start`, until mutants of the attacker's own making agree on one wrong class."""
    # Only its mutants are used, so any threshold will do, and this one needs the fewest images.
    own = Detector(
        world.model, x, y, mutants=mutants, seed=derive(seed, "attacker"), false_alarms=0.5
    )
    voters = [world.model] + [own.mutant(i) for i in range(mutants)]

    def average(x: Tensor) -> Tensor:
        return torch.stack([voter(x).softmax(1) for voter in voters]).mean(0)

    logits = world.model(start).detach()
    best_wrong_class = logits.scatter(1, y[:, None], -torch.inf).argmax(1)
    return advlab.pgd(average, x, y, eps=world.eps, target=best_wrong_class, start=start)


if __name__ == "__main__":
    advlab.command_line(script)
