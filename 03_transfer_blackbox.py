"""Attacking Model A without its weights: transfer and queries (lecture 9).

Run `python 03_transfer_blackbox.py`. Add `--demo 4` for one demo, and `--set pairs=5` to change it.
"""

from typing import Literal

import torch
from torch import Tensor

import advlab
import models
from adv_data import First
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.judge import Rate, median
from advlab.demos.captions import PGD
from advlab.demos.page import Heatmap, Page
from advlab.demos.script import Script
from advlab.demos.settings import Count, Eps, Epsilons, Scale
from models import FULL_NAMES, Name

script = Script("03", "Transfer and black-box attacks")
TRANSFER = "transfer (the attacker has only its own models), untargeted, Linf"
SURROGATES: tuple[Name, ...] = ("a2", "independent", "other", "mlp")


def error(judge: Model, x: Tensor, y: Tensor, x_adv: Tensor) -> Rate:
    return advlab.evaluate(judge, x, y, x_adv).success_rate


def ensemble(names: tuple[str, ...], seed: int) -> Model:
    """One model whose logits are the mean of its members' logits."""
    members = [models.load(name, seed) for name in names]
    return lambda x: torch.stack([member(x) for member in members]).mean(0)


@script.demo("1", "9.1", "Transfer from one surrogate")
def one_surrogate(
    page: Page, eps: Epsilons = (0.05, 0.1), images: First = 500, steps: Count = 20
) -> None:
    model, x, y = models.with_images("a", images, page.seed)
    page.setup(TRANSFER, PGD)
    nets = {FULL_NAMES[name]: models.load(name, page.seed) for name in (*SURROGATES, "a")}
    columns = [f"{attack} {e}" for e in eps for attack in ("fgsm", "pgd")]
    table = page.table(
        "Error of Model A (from Model A itself: white box)",
        ["crafted on", *columns, "its clean accuracy", f"its own error, pgd {eps[-1]}"],
    )
    matrix = {}
    for name, net in nets.items():
        errors: list[Rate] = []
        for e in eps:
            x_adv = advlab.pgd(net, x, y, eps=e, steps=steps, seed=page.seed)
            errors += error(model, x, y, advlab.fgsm(net, x, y, eps=e)), error(model, x, y, x_adv)
        table.add(name, *errors, 1 - error(net, x, y, x), error(net, x, y, x_adv))
        matrix[name] = [error(judge, x, y, x_adv) for judge in nets.values()]
    noise = page.table("Error of Model A under noise", ["eps", "random signs"])
    for e in eps:
        noise.add(e, error(model, x, y, advlab.random_signs(model, x, y, eps=e, seed=page.seed)))
    page.plot(Heatmap(f"PGD's success at eps {e}", "judged by", "crafted on", list(nets), matrix))

    *from_cnns, from_mlp, _ = table.column(columns[-1])
    lesson = "A secret model is no defence: the more alike two models are, the more transfers."
    page.notice(
        f"at eps {eps[-1]}, PGD on a CNN fools A on {min(from_cnns):.2f} to {max(from_cnns):.2f}",
        f"of the images, and PGD on the MLP on {from_mlp:.2f}.",
        lesson if max(from_cnns) > from_mlp + 0.1 else "At this eps the source matters little.",
    )


@script.demo("2", "9.1", "Transfer from an ensemble")
def all_surrogates(
    page: Page, members: tuple[Name, ...] = SURROGATES,
    eps: Epsilons = (0.1,), images: First = 500, steps: Count = 20,
) -> None:  # fmt: skip
    model, x, y = models.with_images("a", images, page.seed)
    page.setup(TRANSFER, f"{PGD}; the ensemble's logits are the mean of its members'")

    def transfer(source: Model, e: float) -> Rate:
        return error(model, x, y, advlab.pgd(source, x, y, eps=e, steps=steps, seed=page.seed))

    table = page.table("Error of Model A", ["eps", "best member", "from it", "from the ensemble"])
    for e in eps:
        single, best = max((transfer(models.load(name, page.seed), e), name) for name in members)
        together = transfer(ensemble(members, page.seed), e)
        table.add(e, FULL_NAMES[best], single, together)

    lesson = "An example that fools several models relies on what they share."
    if len(members) == 1 or single in (0, 1):
        lesson = "To compare them, take several members and an eps that fools only some images."
    elif together <= single:
        lesson = "That is no gain, but an attacker could not have known which member is the best."
    result = f"at eps {e}, the ensemble fools {together:.3f} and its best member {single:.3f}."
    page.notice(result, lesson)


@script.demo("3", "9.1", "Which images transfer")
def by_margin(
    page: Page, eps: Eps = 0.1, images: First = 1000, steps: Count = 20, source: Name = "a2"
) -> None:
    (model, x, y), net = models.with_images("a", images, page.seed), models.load(source, page.seed)
    page.setup(f"{TRANSFER}, from {FULL_NAMES[source]}", PGD)
    margins = advlab.margin(model(x), y)
    columns = ["quartile", "margin from", "to", "error of A"]
    table = page.table("Images by A's margin before the attack", columns)
    for quartile, rows in enumerate(margins.argsort(stable=True).tensor_split(min(4, images)), 1):
        x_adv = advlab.pgd(net, x[rows], y[rows], eps=eps, steps=steps, seed=page.seed)
        table.add(quartile, *margins[rows].aminmax(), error(model, x[rows], y[rows], x_adv))

    unsure, sure = table.rows[0][-1], table.rows[-1][-1]
    lesson = "An image near A's boundary falls to a push in roughly the right direction."
    page.notice(
        f"transfer works on {unsure:.2f} where A is least sure, and {sure:.2f} where most.",
        lesson if unsure > sure + 0.05 else "At this eps the margin makes little difference.",
    )


@script.demo("4", "9.3", "NES: gradients from queries")
def from_queries(
    page: Page, eps: Eps = 0.1, queries: tuple[Count, ...] = (100, 250, 500, 1000, 2000, 5000),
    pairs: Count = 25, sigma: Scale = 0.01, images: First = 200,
    attack: Literal["nes", "spsa", "zoo"] = "nes",
) -> None:  # fmt: skip
    model, x, y = models.with_images("a", images, page.seed)
    page.setup(
        "score-based black box (probabilities only), untargeted, Linf",
        f"a round is {2 * pairs} probes, a sign step on the margin and 1 check; every image counts",
    )
    oracle = advlab.Oracle(model, budget=queries[-1])
    x_adv = getattr(advlab, attack)(oracle, x, y, eps=eps, pairs=pairs, sigma=sigma, seed=page.seed)
    fooled = advlab.evaluate(model, x, y, x_adv).success
    table = page.table(f"{attack.upper()} within a number of queries", ["queries", "success"])
    for budget in queries:
        table.add(budget, Rate.of(fooled & (oracle.queries <= budget)))
    page.plot(table.curves("success rate", log_x=True))
    spent = oracle.queries[fooled].double()
    page.facts("Queries of the successes", {"median": median(spent), "mean": spent.mean()})
    others = page.table("The same images under PGD-20", ["route", "use of A", "success"])
    local = ensemble(SURROGATES, page.seed)
    for route, use, source in ("white box", "20 gradients", model), ("ensemble", "1 query", local):
        x_adv = advlab.pgd(source, x, y, eps=eps, seed=page.seed)
        others.add(route, use, error(model, x, y, x_adv))

    lesson = "Hiding the gradient only raises the price of an attack."
    page.notice(
        f"scores alone fool {Rate.of(fooled):.2f},",
        f"and transfer with one query {others['ensemble', 'success']:.2f}.",
        lesson if Rate.of(fooled) > 0.3 else "With these settings the queries mostly fail.",
    )


if __name__ == "__main__":
    command_line(script)
