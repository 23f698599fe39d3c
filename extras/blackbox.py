"""Attacks on a model that only answers queries (lecture 9).

Run `python -m extras.blackbox`, with `--mnist DIR` for handwritten digits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from torch import Tensor, nn

import advlab
import models
from adv_data import First
from advlab.demos import Between, Count, Curves, Eps, Page, Rate, Script, answer, median, ratio
from extras._dataset import MNIST_OPTION, Dataset

script = Script("blackbox", "Black-box attacks", MNIST_OPTION)

BUDGETS = [1, 10, 30, 100, 300, 1000]  # queries for one image
SCORES = "black box (probabilities only)"
LABELS = "black box (the label only)"


@dataclass(frozen=True)
class Cost:
    """What an attack achieved for its queries."""

    success: dict[int, Rate]  # the share of images fooled within each of BUDGETS
    median_queries: float  # of the successes


def cost_of(
    attack: Callable[..., Tensor], data: Dataset, n: int, eps: float, start: Tensor | None = None
) -> Cost:
    """Run an attack that reads scores on the first n test images."""
    model = data.model()
    x, y = data.first(n)
    oracle = advlab.Oracle(model, budget=max(BUDGETS))
    x_adv = attack(oracle, x, y, eps=eps, start=start, seed=data.seed)
    fooled = advlab.evaluate(model, x, y, x_adv).success
    success = {budget: Rate.of(fooled & (oracle.queries <= budget)) for budget in BUDGETS}
    return Cost(success, median(oracle.queries[fooled]))


def show_costs(page: Page, costs: dict[str, Cost]) -> None:
    table = page.table("Success within a number of queries", "attack")
    curves = {}
    for name, cost in costs.items():
        for budget in BUDGETS:
            table[name, budget] = cost.success[budget]
        table[name, "median queries"] = f"{cost.median_queries:g}"
        curves[name] = list(cost.success.values())
        key = name.lower().replace(", ", ".")
        page.record({f"success.{key}": cost.success[max(BUDGETS)]})
        page.record({f"queries.{key}": cost.median_queries})
    page.plot(Curves(table.title, "queries", "success", BUDGETS, curves, log_x=True))


@script.demo("1", "9.3", "Four attacks that read scores")
def from_scores(
    page: Page,
    images: First = 200,  # attacked
    eps: Eps | None = None,  # the most that a pixel may change: by default 0.1, or 0.2 on MNIST
) -> None:
    """How many queries does it take to do without the gradient?"""
    data = Dataset.of(page)
    eps = data.budget(eps)
    page.setup(f"{SCORES}, untargeted, Linf eps {eps}", f"{data.name}, first {images}; defaults")

    costs = {
        "NES": cost_of(advlab.nes, data, images, eps),
        "SPSA": cost_of(advlab.spsa, data, images, eps),
        "ZOO": cost_of(advlab.zoo, data, images, eps),
        "Square": cost_of(advlab.square, data, images, eps),
    }

    # For comparison, an attacker who has the gradient.
    model = data.model()
    x, y = data.first(images)
    x_adv = advlab.pgd(model, x, y, eps=eps, early_stop=True, seed=page.seed)
    white_box = advlab.evaluate(model, x, y, x_adv).success_rate

    show_costs(page, costs)
    page.record({"success.white_box": white_box})
    best = max(costs, key=lambda name: sum(costs[name].success.values()))
    page.notice(
        f"{best} does best over these budgets: it fools {costs[best].success[max(BUDGETS)]:.1%} "
        f"with a median of {costs[best].median_queries:g} queries. "
        f"PGD-20 with the true gradients fools {white_box:.1%}."
    )


@script.demo("2", "9.3", "A surrogate's guess, refined by queries")
def surrogate_start(
    page: Page,
    images: First = 100,  # attacked
    known: First = 300,  # labelled images that the attacker owns
    eps: Eps | None = None,  # the most that a pixel may change: by default 0.1, or 0.2 on MNIST
) -> None:
    """How many queries does a start from a transferred example save?"""
    data = Dataset.of(page)
    x, y = data.first(images)
    eps = data.budget(eps)
    page.setup(
        f"{SCORES} and {known} labelled images, untargeted, Linf eps {eps}",
        f"{data.name}, first {images}; a warm start is PGD-20 on a CNN trained on those images",
    )

    # The attacker trains a network of their own, and attacks that first.
    own_x, own_y = data.last(known)
    surrogate = models.train("surrogate", data.network, own_x, own_y, page.seed, epochs=30)
    guess = advlab.pgd(surrogate, x, y, eps=eps, seed=page.seed)

    costs = {
        "NES, cold": cost_of(advlab.nes, data, images, eps),
        "NES, warm": cost_of(advlab.nes, data, images, eps, start=guess),
        "Square, cold": cost_of(advlab.square, data, images, eps),
        "Square, warm": cost_of(advlab.square, data, images, eps, start=guess),
    }

    show_costs(page, costs)
    cold = costs["Square, cold"].success
    warm = costs["Square, warm"].success
    page.notice(
        f"The guess alone fools {warm[1]:.1%}. After 100 queries Square "
        f"has fooled {warm[100]:.1%} from that start, and {cold[100]:.1%} without it."
    )


@script.demo("3", "9.4", "Two attacks that read only the label")
def from_labels(
    page: Page,
    queries: tuple[Count, ...] = (100, 300, 1000, 3000),  # for one image
    images: First = 20,  # attacked
) -> None:
    """How close to the clean image can an attacker get who sees only the model's answer?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    page.setup(
        f"{LABELS}, untargeted, smallest L2", f"{data.name}, first {len(x)}; starts from noise"
    )

    attacks = {"Boundary": advlab.boundary, "HopSkipJump": advlab.hop_skip_jump}
    table = page.table("Median L2 distance after a number of queries", "attack")
    panels = [answer(model, "clean", x[0])]
    for name, attack in attacks.items():
        for budget in queries:
            oracle = advlab.Oracle(model, budget, reveals="label")
            x_adv = attack(oracle, x, y, seed=page.seed)
            distance = median(advlab.evaluate(model, x, y, x_adv).size("l2"))
            table[name, budget] = distance
            page.record({f"l2.{name.lower()}.{budget}": distance})
            if name == "HopSkipJump":
                panels.append(answer(model, f"{budget} queries", x_adv[0]))

    # For comparison, an attacker who has the gradient.
    nearest = advlab.minimal(model, x, y)
    white_box = median(advlab.evaluate(model, x, y, nearest).size("l2"))
    page.record({"l2.white_box": white_box})

    curves = {name: [table[name, budget] for budget in queries] for name in attacks}
    page.plot(Curves(table.title, "queries", "L2", queries, curves, log_x=True))
    page.art("HopSkipJump", *panels)
    most = max(queries)
    best = min(attacks, key=lambda name: table[name, most])
    page.notice(
        f"After {most} labels, {best} is at {ratio(table[best, most], white_box):.2f} times "
        f"the distance that `minimal` finds with gradients ({white_box:.3f})."
    )


@script.demo("4", "9.2", "Training a substitute from labels")
def substitute(
    page: Page,
    known: First = 100,  # unlabelled images that the attacker owns
    rounds: Annotated[int, Between(0, 8)] = 4,  # each one doubles the attacker's training set
    images: First = 200,  # attacked
    eps: Eps | None = None,  # the most that a pixel may change: by default 0.1, or 0.2 on MNIST
) -> None:
    """Can the victim's own answers train a copy whose adversarial examples transfer back?"""
    data = Dataset.of(page)
    model = data.model()
    x, y = data.first(images)
    eps = data.budget(eps)
    page.setup(
        f"{LABELS} and {known} unlabelled images, untargeted, Linf eps {eps}",
        f"{data.name}, first {len(x)}; {rounds} rounds of Jacobian augmentation; PGD-20 on the "
        "substitute; success counts only images that the victim gets right",
    )

    oracle = advlab.Oracle(model, 2**rounds, reveals="label")
    answers = advlab.evaluate(model, x, y, x).prediction
    queries = []
    agreement = []
    success = []

    def fit(points: Tensor, labels: Tensor) -> nn.Module:
        """Train this round's substitute, and note how good it is."""
        epochs = max(1, 6400 // len(points))  # the same number of steps in every round
        local = models.train("substitute", data.network, points, labels, page.seed, epochs=epochs)
        x_adv = advlab.pgd(local, x, y, eps=eps, seed=page.seed)
        queries.append(int(oracle.queries.sum()))
        agreement.append(advlab.evaluate(local, x, answers, x).accuracy)
        success.append(advlab.evaluate(model, x, y, x_adv).flip_rate)
        return local

    own_x, _ = data.last(known)
    advlab.train_substitute(oracle, own_x, fit, rounds=rounds, step_size=eps)

    # For comparison, a perturbation of the same size that knows nothing.
    x_noisy = advlab.random_signs(model, x, y, eps=eps, seed=page.seed)
    noise = advlab.evaluate(model, x, y, x_noisy).flip_rate

    columns = ["queries in all", "agreement with the victim", "success"]
    page.table("Each round", columns, zip(queries, agreement, success, strict=True))
    curves = {"agreement": agreement, "success": success}
    page.plot(Curves("The substitute", "queries in all", "share", queries, curves, log_x=True))
    page.record({"queries": queries[-1], "success.noise": noise})
    page.record({"success.first": success[0], "success.last": success[-1]})
    page.notice(
        f"From {queries[0]} to {queries[-1]} labels, transfer goes from {success[0]:.1%} to "
        f"{success[-1]:.1%}, with no query about these images. Random signs fool {noise:.1%}."
    )


@script.demo("5", "9.1", "Transfer between a CNN and logistic regression")
def logistic_regression(
    page: Page,
    images: First = 300,  # attacked
    eps: Eps | None = None,  # the most that a pixel may change: by default 0.1, or 0.2 on MNIST
) -> None:
    """Do adversarial examples transfer between models of quite different kinds?"""
    data = Dataset.of(page)
    x, y = data.first(images)
    eps = data.budget(eps)
    page.setup(
        f"transfer (no queries), untargeted, Linf eps {eps}",
        f"{data.name}, first {len(x)}; PGD-20; success counts only images the victim gets right",
    )

    def network() -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), 10))

    cnn = data.model()
    x_train, y_train = data.train
    logistic = models.train("logistic", network, x_train, y_train, page.seed)

    from_cnn = advlab.pgd(cnn, x, y, eps=eps, seed=page.seed)
    from_logistic = advlab.pgd(logistic, x, y, eps=eps, seed=page.seed)
    noisy = advlab.random_signs(cnn, x, y, eps=eps, seed=page.seed)

    table = page.table("Success", "victim")
    for name, victim in {"CNN": cnn, "logistic": logistic}.items():
        table[name, "clean accuracy"] = advlab.evaluate(victim, x, y, x).accuracy
        table[name, "crafted on the CNN"] = advlab.evaluate(victim, x, y, from_cnn).flip_rate
        table[name, "crafted on logistic"] = advlab.evaluate(victim, x, y, from_logistic).flip_rate
        table[name, "random signs"] = advlab.evaluate(victim, x, y, noisy).flip_rate
        page.record(
            {
                f"success.cnn.{name.lower()}": table[name, "crafted on the CNN"],
                f"success.logistic.{name.lower()}": table[name, "crafted on logistic"],
                f"success.noise.{name.lower()}": table[name, "random signs"],
            }
        )

    page.notice(
        f"The CNN's examples fool logistic regression {table['logistic', 'crafted on the CNN']:.1%}"
        f" of the time (random signs: {table['logistic', 'random signs']:.1%}). "
        f"The other way round it is {table['CNN', 'crafted on logistic']:.1%} "
        f"(random signs: {table['CNN', 'random signs']:.1%})."
    )


if __name__ == "__main__":
    advlab.command_line(script)
