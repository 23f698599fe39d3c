"""Detecting adversarial examples by mutating the model (Wang et al. 2019), and escaping it.

Run `python -m extras.mutation_detection`; add `--mnist DIR` for the paper's LeNet.
"""

from itertools import product
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

import advlab
from advlab.cli.run import command_line
from advlab.core.judge import Rate
from advlab.core.seeds import derive
from advlab.demos.captions import WHITE_BOX, extremes
from advlab.demos.page import Curves, Page
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count
from advlab.mutation import OPERATORS, Detector, auroc, rate_ratio, roc
from extras._mutation_study import NORMAL, World, input_groups, load_world

script = Script(
    "mutation",
    "Detection by model mutation",
    paths={"mnist": "folder of MNIST's IDX files: use a LeNet in place of Model A"},
)
Share = Annotated[float, Between(0.0001, 0.99)]  # of the weights or neurons that mutate
Inputs = Annotated[int, Between(20, NORMAL)]  # fewer cannot calibrate a detector for 5% alarms


def set_up(page: Page, normal: int, images: int) -> tuple[World, dict[str, Tensor]]:
    world = load_world(page.options["mnist"], page.seed)
    groups = input_groups(world, normal, images, page.seed)
    sizes = ", ".join(f"{len(x)} {name}" for name, x in groups.items())
    page.setup(
        f"{WHITE_BOX}, except for transfer; the attacker does not know of the detector",
        f"{world.name}; mutants chosen and calibrated on {normal} separate images; tested on "
        f"{sizes} (clean but misclassified); FGSM and transfer (FGSM on a twin) at eps {world.eps}",
    )
    return world, groups


def label_changes(detector: Detector, groups: dict[str, Tensor]) -> tuple[Tensor, ...]:
    """For each group, (inputs, mutants). One large batch is faster than several small ones."""
    return detector.label_changes(torch.cat([*groups.values()])).split([*map(len, groups.values())])


@script.demo("1", "8.1", "Do adversarial inputs change their label more often?")
def label_change_rates(
    page: Page, rates: tuple[Share, ...] = (0.01, 0.05, 0.1), mutants: Count = 50,
    normal: Inputs = 300, images: Count = 40,
) -> None:  # fmt: skip
    world, groups = set_up(page, normal, images)
    rows, ratios = [], []
    for operator, rate in product(OPERATORS, rates):
        detector = Detector(world.model, *world.first(normal), operator, rate, mutants, page.seed)
        scores = [changes.double().mean(1) for changes in label_changes(detector, groups)]
        ratios.append(rate_ratio(scores[0], torch.cat(scores[1:])))
        rows.append([operator, str(rate), *(score.mean() for score in scores), ratios[-1]])
    columns = ["operator", "rate", *groups, "others / normal"]
    page.table(f"Mean label change rate over {mutants} mutants", columns, rows)
    page.record(extremes("ratio", ratios))
    page.notice(
        f"attacked and wrong inputs change their label {min(ratios):.1f} to {max(ratios):.1f} "
        "times as often as normal ones."
    )


@script.demo("2", "8.2", "How many does it catch, at what cost, and does it beat confidence?")
def detection(
    page: Page, rate: Share = 0.05, mutants: Count = 500, normal: Inputs = 300, images: Count = 40
) -> None:
    world, groups = set_up(page, normal, images)
    names = list(groups)[1:]
    scores = {"confidence": [world.doubt(x) for x in groups.values()]}
    flagged, costs = [], []
    for operator in OPERATORS:
        detector = Detector(world.model, *world.first(normal), operator, rate, mutants, page.seed)
        changes = label_changes(detector, groups)
        scores[operator] = [table.double().mean(1) for table in changes]
        for threshold, rho in ("default", None), ("paper", 1.0):
            found = [detector.calibrated(rho=rho).bounds.replay(table) for table in changes]
            flagged.append([operator, threshold, *(Rate.of(group.adversarial) for group in found)])
            used = [group.mutants_used.double() for group in found]
            asked = [round(part.mean().item()) for part in (used[0], torch.cat(used[1:]))]
            costs.append([operator, threshold, *asked, Rate.of(~found[0].decided)])

    areas = {key: [auroc(s[0], other) for other in s[1:]] for key, s in scores.items()}
    page.table(
        f"Mean label change rate over {mutants} mutants at rate {rate}",
        ["operator", *groups],
        [[operator, *(score.mean() for score in scores[operator])] for operator in OPERATORS],
    )
    page.table("AUROC", ["score", *names], [[key, *row] for key, row in areas.items()])
    page.table("Share flagged by the sequential test", ["operator", "threshold", *groups], flagged)
    columns = ["about a normal input", "about another", "normal inputs undecided"]
    page.table("Mutants asked", ["operator", "threshold", *columns], costs)
    for key, row in areas.items():
        page.record({f"auroc.{key}.{name}": area for name, area in zip(names, row, strict=True)})

    alarms, curves = np.linspace(0, 1, 101), {}
    for name, score in zip(names, scores["nai"][1:], strict=True):
        false_alarms, caught = roc(scores["nai"][0], score)
        curves[name] = np.interp(alarms, false_alarms.numpy(), caught.numpy()).tolist()
    page.plot(Curves(f"ROC of nai at rate {rate}", "false alarms", "caught", list(alarms), curves))
    wins = sum(a >= b for a, b in zip(areas["confidence"], areas["nai"], strict=True))
    page.notice(
        f"with nai, a normal input costs {costs[0][2]} forward passes, or {costs[1][2]} with the "
        "paper's threshold. Softmax confidence costs none, and its AUROC is at least as high on "
        f"{wins} of the {len(names)} groups."
    )


def adaptive(world: World, x: Tensor, y: Tensor, start: Tensor, mutants: int, seed: int) -> Tensor:
    """Go on from `start`, until mutants of the attacker's own making agree on one wrong class."""
    own = Detector(world.model, x, y, mutants=mutants, seed=derive(seed, "attacker"))
    voters = [world.model, *map(own.mutant, range(mutants))]

    def average(x: Tensor) -> Tensor:
        return torch.stack([voter(x).softmax(1) for voter in voters]).mean(0)

    target = world.model(start).detach().scatter(1, y[:, None], -torch.inf).argmax(1)
    return advlab.pgd(average, x, y, eps=world.eps, target=target, start=start)


@script.demo("3", "8.2", "Escaping the detector")
def escaping(
    page: Page, kappa: float = 10.0, own_mutants: Count = 16, mutants: Count = 500,
    normal: Inputs = NORMAL, images: Inputs = 100,
) -> None:  # fmt: skip
    world = load_world(page.options["mnist"], page.seed)
    page.setup(
        f"{WHITE_BOX}; the adaptive attacker knows the method, but not the detector's mutants",
        f"{world.name}; the default detector and confidence, both set for 5% false alarms; "
        f"{images} images attacked; PGD takes 20 steps (deep: 50), and the adaptive attack 20 more "
        f"over {own_mutants} mutants",
    )
    model, calibration = world.model, world.first(normal)
    detector = Detector(model, *calibration, mutants=mutants, seed=page.seed)
    most_doubt = world.doubt(calibration[0]).quantile(0.95)
    clean, (x, y) = world.test[0][:normal], (part[-images:] for part in world.test)
    alarms = Rate.of(detector.detect(clean).adversarial)
    page.say(
        f"On {normal} unseen normal images the detector raises {alarms:.1%} false alarms, and "
        f"confidence {Rate.of(world.doubt(clean) > most_doubt):.1%}."
    )
    page.record({"false_alarms": alarms})

    shallow = advlab.pgd(model, x, y, eps=world.eps, seed=page.seed)
    deep = advlab.pgd(model, x, y, eps=world.deep_eps, steps=50, seed=page.seed)
    informed = adaptive(world, x, y, shallow, own_mutants, page.seed)
    attacks = [
        ("nearest", "minimal, kappa 0", advlab.minimal(model, x, y)),
        ("margin", f"minimal, kappa {kappa:g}", advlab.minimal(model, x, y, kappa=kappa)),
        ("pgd", f"PGD, eps {world.eps}", shallow),
        ("adaptive", f"adaptive, eps {world.eps}", informed),
        ("deep", f"deep PGD, eps {world.deep_eps}", deep),
    ]
    rows, escapes = [], {}
    for name, title, x_adv in attacks:
        outcome = advlab.evaluate(model, x, y, x_adv)
        fooled, flagged = outcome.success, detector.detect(x_adv).adversarial
        caught = Rate.of(flagged[fooled]), Rate.of(world.doubt(x_adv)[fooled] > most_doubt)
        escapes[name] = Rate.of(fooled & ~flagged)
        size = outcome.median_size("l2")
        rows.append([title, outcome.success_rate, size, *caught, escapes[name]])
    page.record({f"escapes.{name}": share for name, share in escapes.items()})
    columns = ["attack", "fools the model", "median L2", "of those, caught by mutation"]
    columns += ["caught by confidence", "fools and is not flagged"]
    page.table("Attacks on the detector", columns, rows)
    page.notice(
        f"from {min(escapes.values()):.0%} to {max(escapes.values()):.0%} of the attempts get past "
        "both model and detector, depending on the attack. Judge a detector by its worst row."
    )


if __name__ == "__main__":
    command_line(script)
