"""Attacks on a model that only answers queries (lecture 9).

Run `python -m extras.blackbox`, with `--mnist DIR` for handwritten digits.
"""

from collections.abc import Callable
from typing import Annotated

from torch import Tensor, nn

import advlab
import models
from adv_data import First
from advlab.attacks.substitute import train_substitute
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.judge import Rate, median
from advlab.demos.captions import answer, ratio
from advlab.demos.page import Curves, Page
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count, Eps
from extras._dataset import MNIST_OPTION, Dataset

script = Script("blackbox", "Black-box attacks", MNIST_OPTION)
BUDGETS = [1, 10, 30, 100, 300, 1000]
SCORE_ATTACKS: dict[str, Callable[..., Tensor]] = {
    "NES": advlab.nes,
    "SPSA": advlab.spsa,
    "ZOO": advlab.zoo,
    "Square": advlab.square,
}
SCORES = "black box (probabilities only)"
LABELS = "black box (the label only)"


def success_by_budget(
    attack: Callable[..., Tensor], data: Dataset, n: int, eps: float, start: Tensor | None = None
) -> list[float]:
    """The share fooled within each of BUDGETS, then the median queries of the successes."""
    model, (x, y) = data.model(), data.first(n)
    oracle = advlab.Oracle(model, budget=BUDGETS[-1])
    x_adv = attack(oracle, x, y, eps=eps, start=start, seed=data.seed)
    success = advlab.evaluate(model, x, y, x_adv).success
    rates = [Rate.of(success & (oracle.queries <= budget)) for budget in BUDGETS]
    return [*rates, median(oracle.queries[success])]


def show_success(page: Page, rows: dict[str, list[float]]) -> None:
    title = "Success within a number of queries"
    columns = ["attack", *map(str, BUDGETS), "median queries"]
    page.table(title, columns, [[name, *row[:-1], f"{row[-1]:g}"] for name, row in rows.items()])
    curves = {name: row[:-1] for name, row in rows.items()}
    page.plot(Curves(title, "queries", "success", BUDGETS, curves, log_x=True))
    for name, row in rows.items():
        key = name.lower().replace(", ", ".")
        page.record({f"success.{key}": row[-2], f"queries.{key}": row[-1]})


def fooled(model: Model, x: Tensor, y: Tensor, x_adv: Tensor) -> Rate:
    """The success rate on the images that the model gets right."""
    right = advlab.evaluate(model, x, y, x).correct
    return Rate.of(advlab.evaluate(model, x, y, x_adv).success[right])


@script.demo("1", "9.3", "Four attacks that read scores")
def from_scores(page: Page, images: First = 200, eps: Eps | None = None) -> None:
    data = Dataset.of(page)
    eps = data.budget(eps)
    page.setup(f"{SCORES}, untargeted, Linf eps {eps}", f"{data.name}, first {images}; defaults")
    rows = {
        name: success_by_budget(attack, data, images, eps) for name, attack in SCORE_ATTACKS.items()
    }
    show_success(page, rows)
    model, (x, y) = data.model(), data.first(images)
    x_adv = advlab.pgd(model, x, y, eps=eps, early_stop=True, seed=page.seed)
    white_box = advlab.evaluate(model, x, y, x_adv).success_rate
    page.record({"success.white_box": white_box})
    best = max(rows, key=lambda name: sum(rows[name][:-1]))
    page.notice(
        f"{best} does best over these budgets: it fools {rows[best][-2]:.1%} with a median of "
        f"{rows[best][-1]:g} queries. PGD-20 with the true gradients fools {white_box:.1%}."
    )


@script.demo("2", "9.3", "A surrogate's guess, refined by queries")
def surrogate_start(
    page: Page, images: First = 100, known: First = 300, eps: Eps | None = None
) -> None:
    data = Dataset.of(page)
    (x, y), eps = data.first(images), data.budget(eps)
    page.setup(
        f"{SCORES} and {known} labelled images, untargeted, Linf eps {eps}",
        f"{data.name}, first {images}; a warm start is PGD-20 on a CNN trained on those images",
    )
    own_x, own_y = (part[-known:] for part in data.test)
    surrogate = models.train("surrogate", data.network, own_x, own_y, page.seed, epochs=30)
    starts = {"cold": None, "warm": advlab.pgd(surrogate, x, y, eps=eps, seed=page.seed)}
    rows = {
        f"{name}, {kind}": success_by_budget(SCORE_ATTACKS[name], data, images, eps, start)
        for name in ("NES", "Square")
        for kind, start in starts.items()
    }
    show_success(page, rows)
    cold, warm, column = rows["Square, cold"], rows["Square, warm"], BUDGETS.index(100)
    page.notice(
        f"The guess alone fools {warm[0]:.1%}. After {BUDGETS[column]} queries Square "
        f"has fooled {warm[column]:.1%} from that start, and {cold[column]:.1%} without it."
    )


@script.demo("3", "9.4", "Two attacks that read only the label")
def from_labels(
    page: Page, queries: tuple[Count, ...] = (100, 300, 1000, 3000), images: First = 20
) -> None:
    data, budgets = Dataset.of(page), queries
    model, (x, y) = data.model(), data.first(images)
    page.setup(
        f"{LABELS}, untargeted, smallest L2", f"{data.name}, first {len(x)}; starts from noise"
    )
    rows, pictures = {}, [answer(model, "clean", x[0])]
    for name, attack in {"Boundary": advlab.boundary, "HopSkipJump": advlab.hop_skip_jump}.items():
        results = [attack(advlab.Oracle(model, b, "label"), x, y, seed=page.seed) for b in budgets]
        rows[name] = [median(advlab.evaluate(model, x, y, x_adv).size("l2")) for x_adv in results]
        page.record({f"l2.{name.lower()}.{b}": d for b, d in zip(budgets, rows[name], strict=True)})
    pictures += [answer(model, f"{b} queries", r[0]) for b, r in zip(budgets, results, strict=True)]
    title = "Median L2 distance after a number of queries"
    page.table(title, ["attack", *map(str, budgets)], [[name, *row] for name, row in rows.items()])
    page.plot(Curves(title, "queries", "L2", budgets, rows, log_x=True))
    page.art("HopSkipJump", *pictures)
    white_box = median(advlab.evaluate(model, x, y, advlab.minimal(model, x, y)).size("l2"))
    page.record({"l2.white_box": white_box})
    best = min(rows, key=lambda name: rows[name][-1])
    page.notice(
        f"After {budgets[-1]} labels, {best} is at {ratio(rows[best][-1], white_box):.2f} times "
        f"the distance that `minimal` finds with gradients ({white_box:.3f})."
    )


@script.demo("4", "9.2", "Training a substitute from labels")
def substitute(
    page: Page,
    known: First = 100,
    rounds: Annotated[int, Between(0, 8)] = 4,
    images: First = 200,
    eps: Eps | None = None,
) -> None:
    data = Dataset.of(page)
    model, (x, y), eps = data.model(), data.first(images), data.budget(eps)
    page.setup(
        f"{LABELS} and {known} unlabelled images, untargeted, Linf eps {eps}",
        f"{data.name}, first {len(x)}; {rounds} rounds of Jacobian augmentation; PGD-20 on the "
        "substitute; success counts only images that the victim gets right",
    )
    oracle, rows = advlab.Oracle(model, 2**rounds, "label"), []
    answers = advlab.evaluate(model, x, y, x).prediction

    def fit(points: Tensor, labels: Tensor) -> nn.Module:
        epochs = max(1, 6400 // len(points))  # the same number of steps in every round
        local = models.train("substitute", data.network, points, labels, page.seed, epochs=epochs)
        agreement = advlab.evaluate(local, x, answers, x).accuracy
        success = fooled(model, x, y, advlab.pgd(local, x, y, eps=eps, seed=page.seed))
        rows.append((int(oracle.queries.sum()), agreement, success))
        return local

    train_substitute(oracle, data.test[0][-known:], fit, rounds=rounds, step_size=eps)
    page.table("Each round", ["queries in all", "agreement with the victim", "success"], rows)
    queries, agreement, success = zip(*rows, strict=True)
    curves = {"agreement": agreement, "success": success}
    page.plot(Curves("The substitute", "queries in all", "share", queries, curves, log_x=True))
    noise = fooled(model, x, y, advlab.random_signs(model, x, y, eps=eps, seed=page.seed))
    page.record({"queries": queries[-1], "success.noise": noise})
    page.record({"success.first": success[0], "success.last": success[-1]})
    page.notice(
        f"From {queries[0]} to {queries[-1]} labels, transfer goes from {success[0]:.1%} to "
        f"{success[-1]:.1%}, with no query about these images. Random signs fool {noise:.1%}."
    )


@script.demo("5", "9.1", "Transfer between a CNN and logistic regression")
def logistic_regression(page: Page, images: First = 300, eps: Eps | None = None) -> None:
    data = Dataset.of(page)
    (x, y), eps = data.first(images), data.budget(eps)
    page.setup(
        f"transfer (no queries), untargeted, Linf eps {eps}",
        f"{data.name}, first {len(x)}; PGD-20; success counts only images the victim gets right",
    )

    def network() -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), 10))

    victims = {
        "CNN": data.model(),
        "logistic": models.train("logistic", network, *data.train, page.seed),
    }
    crafted = {name: advlab.pgd(m, x, y, eps=eps, seed=page.seed) for name, m in victims.items()}
    crafted["noise"] = advlab.random_signs(victims["CNN"], x, y, eps=eps, seed=page.seed)
    success = {(s, v): fooled(victims[v], x, y, crafted[s]) for s in crafted for v in victims}
    page.table(
        "Success",
        ["victim", "clean accuracy", "crafted on the CNN", "crafted on logistic", "random signs"],
        [
            [name, advlab.evaluate(model, x, y, x).accuracy, *(success[s, name] for s in crafted)]
            for name, model in victims.items()
        ],
    )
    page.record({f"success.{s}.{v}".lower(): rate for (s, v), rate in success.items()})
    page.notice(
        f"The CNN's examples fool logistic regression {success['CNN', 'logistic']:.1%} of the time "
        f"(random signs: {success['noise', 'logistic']:.1%}). The other way round it is "
        f"{success['logistic', 'CNN']:.1%} (random signs: {success['noise', 'CNN']:.1%})."
    )


if __name__ == "__main__":
    command_line(script)
