"""The Carlini-Wagner paper in full: three norms, every target, every objective (lecture 6).

Run `python -m extras.carlini_wagner`, with `--mnist DIR` for the paper's data.
"""

from functools import partial

import advlab
from adv_data import First
from advlab.attacks.carlini_wagner import BY_NORM
from advlab.attacks.cw_variants import BOXES
from advlab.cli.run import command_line
from advlab.demos.captions import WHITE_BOX, answer, ratio
from advlab.demos.page import Images, Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Count
from advlab.targets import every_target, random_targets
from extras._dataset import MNIST_OPTION, Dataset

script = Script("carlini_wagner", "The Carlini-Wagner attacks in full", MNIST_OPTION)


def summary(outcome: advlab.Outcome, norm: str = "l2") -> tuple[float, float]:
    """The success rate, and the mean size of the successes."""
    return outcome.success_rate, outcome.size(norm)[outcome.success].mean().item()


@script.demo("1", "6.8", "Three norms on one solver")
def three_norms(page: Page, images: First = 30) -> None:
    data = Dataset.of(page)
    model, (x, y) = data.model(), data.first(images)
    page.setup(f"{WHITE_BOX}, smallest perturbation", f"{data.name}, first {len(x)}; defaults")

    outcomes = {}
    for aim, target in {"any": None, "random": random_targets(y, 10, page.seed)}.items():
        for norm, attack in BY_NORM.items():
            x_adv = attack(model, x, y, target=target)
            outcomes[aim, norm] = advlab.evaluate(model, x, y, x_adv, target)
    sizes = {key: {n: summary(o, n)[1] for n in BY_NORM} for key, o in outcomes.items()}
    page.table(
        "Each attack's mean size in each norm",
        ["target", "attack", "success", *BY_NORM],
        [[a, f"cw_{n}", o.success_rate, *sizes[a, n].values()] for (a, n), o in outcomes.items()],
    )
    shown = [answer(model, f"cw_{n}", outcomes["random", n].x_adv[0]) for n in BY_NORM]
    page.art(f"One {y[0]}, one target, three norms", *shown)

    page.record({f"success.{a}.{n}": o.success_rate for (a, n), o in outcomes.items()})
    page.record({f"mean.{a}.{n}": sizes[a, n][n] for a, n in outcomes})
    own = sum(all(sizes[a, n][n] <= sizes[a, m][n] for m in BY_NORM) for a, n in sizes)
    page.notice(f"in {own} of {len(sizes)} cases an attack is the smallest in its own norm.")


@script.demo("2", "6.3", "Best, average and worst target")
def all_targets(page: Page, images: First = 5) -> None:
    data = Dataset.of(page)
    model, (x, y) = data.model(), data.first(images)
    page.setup(f"{WHITE_BOX}, targeted", f"{data.name}, first {len(x)}, each to 9 targets")

    rows, means = [], {}
    for norm, attack in BY_NORM.items():
        found = every_target(attack, model, x, y, norm=norm)
        for case, sizes in found.cases.items():
            means[norm, case] = sizes[sizes.isfinite()].mean().item()
            rows.append([norm, case, sizes.isfinite().float().mean(), means[norm, case]])
        grid = [
            [Panel(f"{y[i]} to {t}", a) for t, a in zip(found.targets[i], images, strict=True)]
            for i, images in enumerate(found.x_adv[:4])
        ]
        page.plot(Images(f"cw_{norm} towards every target", grid))
    page.table("Over the nine wrong classes", ["norm", "case", "success", "mean size"], rows)

    page.record({f"mean.{norm}.{case}": mean for (norm, case), mean in means.items()})
    ratios = ", ".join(f"{ratio(means[n, 'worst'], means[n, 'best']):.1f} in {n}" for n in BY_NORM)
    page.notice(f"the hardest target costs a multiple of the easiest: {ratios}.")


@script.demo("3", "6.5", "Seven objectives by three box methods")
def objectives(page: Page, images: First = 20, rounds: Count = 4) -> None:
    data = Dataset.of(page)
    model, (x, y) = data.model(), data.first(images)
    target = random_targets(y, 10, page.seed)
    page.setup(
        f"{WHITE_BOX}, random targets, L2",
        f"{data.name}, first {len(x)}; c searched for each image; f1 and f5 as repaired",
    )

    names, cells = [f"f{i}" for i in range(1, 8)], {}
    for f in names:
        for box in BOXES:
            x_adv = advlab.cw_l2(model, x, y, target=target, objective=f, box=box, rounds=rounds)
            cells[f, box] = summary(advlab.evaluate(model, x, y, x_adv, target))
    page.table(
        "Success / mean L2 of the successes",
        ["objective", *BOXES],
        [[f, *("{:.2f} / {:.3f}".format(*cells[f, box]) for box in BOXES)] for f in names],
    )

    page.record({f"success.{f}.{box}": cell[0] for (f, box), cell in cells.items()})
    page.record({f"l2.{f}.{box}": cell[1] for (f, box), cell in cells.items()})
    ranked = sorted(names, key=lambda f: (-cells[f, "tanh"][0], cells[f, "tanh"][1]))
    page.notice(
        f"with tanh, the order by success and then by size is {', '.join(ranked)}. "
        "f2 to f4 use probabilities, which are flat far from the boundary."
    )


@script.demo("4", "6.4", "Warm starts and restarts")
def starts(page: Page, images: First = 30, restarts: Count = 3) -> None:
    data = Dataset.of(page)
    model, (x, y) = data.model(), data.first(images)
    target = random_targets(y, 10, page.seed)
    page.setup(f"{WHITE_BOX}, random targets, L2", f"{data.name}, first {len(x)}")

    attack = partial(advlab.cw_l2, model, x, y, target=target, seed=page.seed)
    rough = advlab.minimal(model, x, y, norm="linf", target=target)
    results = {
        "10 steps from x": attack(start=x, steps=10, rounds=1),
        "10 steps from the Linf result": attack(start=rough, steps=10, rounds=1),
        "full search": attack(),
        "full search with restarts": attack(restarts=restarts),
    }
    rows = {name: summary(advlab.evaluate(model, x, y, a, target)) for name, a in results.items()}
    page.table("Where to start", ["run", "success", "mean L2"], [[n, *r] for n, r in rows.items()])

    cold, warm, once, restarted = rows.values()
    page.record({"success.cold": cold[0], "success.warm": warm[0]})
    page.record({"l2.once": once[1], "l2.restarted": restarted[1]})
    page.notice(
        f"10 steps succeed on {cold[0]:.0%} from x and on {warm[0]:.0%} from a warm start; "
        f"restarts change the mean L2 by {ratio(restarted[1], once[1]) - 1:+.1%}."
    )


if __name__ == "__main__":
    command_line(script)
