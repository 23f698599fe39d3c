"""The Carlini-Wagner paper in full: three norms, every target, every objective (lecture 6).

Run `python -m extras.carlini_wagner`, with `--mnist DIR` for the paper's data.
"""

from collections.abc import Callable
from functools import partial

from torch import Tensor

import advlab
from adv_data import First
from advlab.demos import WHITE_BOX, Count, Images, Page, Panel, Script, answer, ratio
from extras._dataset import MNIST_OPTION, Dataset

script = Script("carlini_wagner", "The Carlini-Wagner attacks in full", MNIST_OPTION)

BY_NORM: dict[str, Callable[..., Tensor]] = {
    "l0": advlab.cw_l0,
    "l2": advlab.cw_l2,
    "linf": advlab.cw_linf,
}
OBJECTIVES = ["f1", "f2", "f3", "f4", "f5", "f6", "f7"]  # f6 is the lecture's
BOXES = ["tanh", "projected", "clipped"]  # ways to keep the pixels inside [0, 1]


def mean_size(outcome: advlab.Outcome, norm: str = "l2") -> float:
    """Over the successes."""
    return outcome.size(norm)[outcome.success].mean().item()


@script.demo("1", "6.8", "Three norms on one solver")
def three_norms(
    page: Page,
    images: First = 30,  # attacked
) -> None:
    """Does each of the three attacks find the smallest perturbation in its own norm?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    page.setup(f"{WHITE_BOX}, smallest perturbation", f"{data.name}, first {len(x)}; defaults")

    columns = ["target", "attack", "success", *BY_NORM]
    table = page.table("Each attack's mean size in each norm", columns)
    aims = {"any": None, "random": advlab.random_targets(y, 10, page.seed)}
    wins = []
    for aim, target in aims.items():
        outcomes = {}
        for norm, attack in BY_NORM.items():
            x_adv = attack(model, x, y, target=target)
            outcomes[norm] = advlab.evaluate(model, x, y, x_adv, target)

        for norm, outcome in outcomes.items():
            sizes = {measure: mean_size(outcome, measure) for measure in BY_NORM}
            table.add(aim, f"cw_{norm}", outcome.success_rate, *sizes.values())
            page.record({f"success.{aim}.{norm}": outcome.success_rate})
            page.record({f"mean.{aim}.{norm}": sizes[norm]})
            wins.append(all(sizes[norm] <= mean_size(rival, norm) for rival in outcomes.values()))

        if target is not None:
            panels = [answer(model, f"cw_{norm}", outcomes[norm].x_adv[0]) for norm in BY_NORM]
            page.art(f"One {y[0]}, one target, three norms", *panels)

    page.notice(f"in {sum(wins)} of {len(wins)} cases an attack is the smallest in its own norm.")


@script.demo("2", "6.3", "Best, average and worst target")
def all_targets(
    page: Page,
    images: First = 5,  # each is attacked nine times
) -> None:
    """How much more does the hardest target class cost than the easiest?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    page.setup(f"{WHITE_BOX}, targeted", f"{data.name}, first {len(x)}, each to 9 targets")

    table = page.table("Over the nine wrong classes", ["norm", "case", "success", "mean size"])
    multiples = []
    for norm, attack in BY_NORM.items():
        found = advlab.every_target(attack, model, x, y, norm=norm)
        means = {}
        for case, sizes in found.cases.items():
            success = sizes.isfinite()
            means[case] = sizes[success].mean().item()
            table.add(norm, case, success.float().mean(), means[case])
            page.record({f"mean.{norm}.{case}": means[case]})
        multiples.append(f"{ratio(means['worst'], means['best']):.1f} in {norm}")

        grid = []
        for i in range(min(4, len(x))):
            results = zip(found.targets[i], found.x_adv[i], strict=True)
            grid.append([Panel(f"{y[i]} to {target}", image) for target, image in results])
        page.plot(Images(f"cw_{norm} towards every target", grid))

    page.notice(f"the hardest target costs a multiple of the easiest: {', '.join(multiples)}.")


@script.demo("3", "6.5", "Seven objectives by three box methods")
def objectives(
    page: Page,
    images: First = 20,  # attacked
    rounds: Count = 4,  # of the search for c
) -> None:
    """Which matters more: the objective f, or the way that pixels are kept in range?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    target = advlab.random_targets(y, 10, page.seed)
    page.setup(
        f"{WHITE_BOX}, random targets, L2",
        f"{data.name}, first {len(x)}; c searched for each image; f1 and f5 as repaired",
    )

    table = page.table("Success / mean L2 of the successes", "objective")
    success = {}
    l2 = {}
    for f in OBJECTIVES:
        for box in BOXES:
            x_adv = advlab.cw_l2(model, x, y, target=target, objective=f, box=box, rounds=rounds)
            outcome = advlab.evaluate(model, x, y, x_adv, target)
            success[f, box] = outcome.success_rate
            l2[f, box] = mean_size(outcome)
            table[f, box] = f"{success[f, box]:.2f} / {l2[f, box]:.3f}"
            page.record({f"success.{f}.{box}": success[f, box], f"l2.{f}.{box}": l2[f, box]})

    ranked = sorted(OBJECTIVES, key=lambda f: (-success[f, "tanh"], l2[f, "tanh"]))
    page.notice(
        f"with tanh, the order by success and then by size is {', '.join(ranked)}. "
        "f2 to f4 use probabilities, which are flat far from the boundary."
    )


@script.demo("4", "6.4", "Warm starts and restarts")
def starts(
    page: Page,
    images: First = 30,  # attacked
    restarts: Count = 3,  # runs of the full search
) -> None:
    """Does it matter where the search starts?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    target = advlab.random_targets(y, 10, page.seed)
    page.setup(f"{WHITE_BOX}, random targets, L2", f"{data.name}, first {len(x)}")

    attack = partial(advlab.cw_l2, model, x, y, target=target, seed=page.seed)
    rough = advlab.minimal(model, x, y, norm="linf", target=target)
    results = {
        "10 steps from x": attack(start=x, steps=10, rounds=1),
        "10 steps from the Linf result": attack(start=rough, steps=10, rounds=1),
        "full search": attack(),
        "full search with restarts": attack(restarts=restarts),
    }

    table = page.table("Where to start", "run")
    for name, x_adv in results.items():
        outcome = advlab.evaluate(model, x, y, x_adv, target)
        table[name, "success"] = outcome.success_rate
        table[name, "mean L2"] = mean_size(outcome)

    cold = table["10 steps from x", "success"]
    warm = table["10 steps from the Linf result", "success"]
    once = table["full search", "mean L2"]
    restarted = table["full search with restarts", "mean L2"]
    page.record({"success.cold": cold, "success.warm": warm})
    page.record({"l2.once": once, "l2.restarted": restarted})
    page.notice(
        f"10 steps succeed on {cold:.0%} from x and on {warm:.0%} from a warm start; "
        f"restarts change the mean L2 by {ratio(restarted, once) - 1:+.1%}."
    )


if __name__ == "__main__":
    advlab.command_line(script)
