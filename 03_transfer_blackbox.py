"""Attacking Model A without its weights: transfer and queries (lecture 9).

    python 03_transfer_blackbox.py                            runs every demo
    python 03_transfer_blackbox.py --demo 4 --set pairs=5     runs one, with a setting changed

Each demo is a function whose arguments are its settings, as in 01_fgsm_pgd.py. The victim is the
model to fool. A surrogate is a model that the attacker has trained, and attacks in its place.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab.demos import (
    Count,
    Counts,
    Eps,
    Epsilons,
    Heatmap,
    Model,
    Page,
    Rate,
    Scale,
    Script,
    Table,
    median,
)
from models import Name

script = Script("03", "Transfer and black-box attacks", takes_mnist=True)

# Model A's network from other initial weights, the same on other data, another CNN, and an MLP.
SURROGATES = ("a2", "independent", "other", "mlp")

TRANSFER = "transfer (the attacker has only its own models), untargeted, Linf"
PGD = "PGD climbs the cross-entropy in steps of 2.5 eps/steps from a random start"
ALL = "rates are over all images"


@torch.no_grad()
def error(net: Model, x: Tensor, y: Tensor) -> Rate:
    """The share of the images that `net` misreads."""
    return Rate.of(net(x).argmax(dim=1) != y)


def ensemble(members: list[nn.Module]) -> Model:
    """One model whose logits are the mean of its members' logits."""

    def mean_logits(x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in members]).mean(dim=0)

    return mean_logits


@script.demo("1", "9.1", "Transfer from one surrogate", takes_attacks=True)
def one_surrogate(
    page: Page,
    eps: Epsilons = (0.05, 0.1),  # the budgets to try
    images: First = 500,  # how many test images
    steps: Count = 20,  # of PGD
    model: Name = "a",  # the victim
    surrogates: tuple[Name, ...] = SURROGATES,  # the attacker's own models
) -> None:
    """Does an attack on a model of one's own fool a model that one has never seen?

    Algorithms: advlab/algorithms/fgsm.py and advlab/algorithms/pgd.py
    """
    page.setup(threat=TRANSFER, method=f"{PGD}; {ALL}")
    victim = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    sources = {}
    for name in surrogates:
        if name != model:
            sources[models.title(name)] = models.load(name, page.seed, page.mnist)
    sources["victim (white box)"] = victim  # for comparison

    attacks: dict[str, Callable[..., Tensor]] = {
        "fgsm": advlab.fgsm,
        "pgd": partial(advlab.pgd, steps=steps, seed=page.seed),
    }
    attacks = page.with_own_attacks(attacks)  # yours, from --attack FILE.py:FUNCTION

    # Make the examples on each source, and only then show them to the victim.
    table = page.table(f"Error of the victim, {models.title(model)}, by attack and eps", "made on")
    strongest = {}
    for name, source in sources.items():
        found = {}
        for budget in eps:
            for attack_name, attack in attacks.items():
                x_adv = attack(source, x, y, eps=budget)
                found[attack_name, budget] = x_adv
                table[name, f"{attack_name} {budget}"] = error(victim, x_adv, y)
        strongest[name] = found["pgd", eps[-1]]

        # Poor transfer means little if the source is a poor model, or the attack fails on it.
        table[name, "source's clean error"] = error(source, x, y)
        table[name, "source's error under its last pgd"] = error(source, strongest[name], y)

    noise = page.table("Error of the victim under noise", "eps")
    for budget in eps:
        x_noise = advlab.random_signs(victim, x, y, eps=budget, seed=page.seed)
        noise[budget, "random signs"] = error(victim, x_noise, y)

    draw_transfer_matrix(page, sources, strongest, y, eps[-1])
    explain_one_surrogate(page, table, noise, eps[-1], model)


def draw_transfer_matrix(
    page: Page, nets: dict[str, nn.Module], examples: dict[str, Tensor], y: Tensor, eps: float
) -> None:
    rows = {}
    for name, x_adv in examples.items():
        rows[name] = [error(net, x_adv, y) for net in nets.values()]
    caption = (
        "A cell is the error of its column's model on examples that were made on its row's model. "
        "The diagonal is the white-box attack."
    )
    title = f"PGD's success at eps {eps}"
    page.plot(Heatmap(title, "shown to", "made on", list(nets), rows, caption=caption))


def explain_one_surrogate(page: Page, table: Table, noise: Table, eps: float, model: str) -> None:
    column = f"pgd {eps}"
    transfer = {name: table[name, column] for name in table.labels if name != "victim (white box)"}
    white_box = table["victim (white box)", column]
    page.notice(
        f"At eps {eps}, PGD on the victim itself fools it on {white_box:.2f} of the images."
    )
    if not transfer:
        return
    best = max(transfer, key=lambda name: transfer[name])
    worst = min(transfer, key=lambda name: transfer[name])
    page.notice(f"From the best surrogate ({best}) it fools {transfer[best]:.2f}.")
    if transfer[worst] < transfer[best]:
        page.notice(f"From the worst ({worst}) it fools {transfer[worst]:.2f}.")
    if transfer[best] > noise[eps, "random signs"] + 0.3:
        page.notice("Keeping a model secret is no defence.")
    if model == "a" and worst == "MLP" and transfer.get("A2", 0) > transfer[worst] + 0.1:
        page.notice("More transfers from a network of the victim's own kind.")


@script.demo("2", "9.1", "Transfer from an ensemble")
def all_surrogates(
    page: Page,
    members: tuple[Name, ...] = SURROGATES,  # the attacker's own models
    eps: Epsilons = (0.1,),  # the budgets to try
    images: First = 500,  # how many test images
    steps: Count = 20,  # of PGD
    model: Name = "a",  # the victim
) -> None:
    """Does an example that fools several surrogates at once transfer better?

    Algorithm: advlab/algorithms/pgd.py
    """
    page.setup(threat=TRANSFER, method=f"{PGD}; the ensemble averages its members' logits; {ALL}")
    victim = models.load(model, page.seed, page.mnist)
    nets = {name: models.load(name, page.seed, page.mnist) for name in members}
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    def transfer(source: Model, budget: float) -> Rate:
        x_adv = advlab.pgd(source, x, y, eps=budget, steps=steps, seed=page.seed)
        return error(victim, x_adv, y)

    table = page.table(f"Error of the victim, {models.title(model)}", "eps")
    for budget in eps:
        alone = {name: transfer(net, budget) for name, net in nets.items()}
        best = max(alone, key=lambda name: alone[name])
        table[budget, "best member"] = models.title(best)
        table[budget, "from that member"] = alone[best]
        table[budget, "from the ensemble"] = transfer(ensemble(list(nets.values())), budget)

    explain_ensemble(page, table, eps[-1], members, model)


def explain_ensemble(
    page: Page, table: Table, eps: float, members: tuple[str, ...], victim: str
) -> None:
    alone = table[eps, "from that member"]
    together = table[eps, "from the ensemble"]
    page.notice(f"At eps {eps}, the ensemble fools the victim on {together:.3f} of the images,")
    page.notice(f"and its best member on {alone:.3f}.")
    if victim in members:
        page.notice("That is no transfer, since the victim is one of the members.")
    elif len(members) == 1:
        page.notice("To see a difference, take several members.")
    elif together > alone + 0.01:
        page.notice("An example that fools several models relies on what they share.")
    elif 0.1 < alone < 1:
        page.notice("That is no clear gain, but an attacker does not know which member is best.")


@script.demo("3", "9.1", "Which images transfer")
def by_margin(
    page: Page,
    eps: Eps = 0.1,  # the most that a pixel may change
    images: First = 1000,  # how many test images
    steps: Count = 20,  # of PGD
    source: Name = "a2",  # the surrogate
    model: Name = "a",  # the victim
) -> None:
    """Transfer works on some images and not on others. Which ones?

    Algorithm: advlab/algorithms/pgd.py
    """
    page.setup(threat=f"{TRANSFER}, from {models.title(source)}", method=f"{PGD}; {ALL}")
    victim = models.load(model, page.seed, page.mnist)
    surrogate = models.load(source, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # The margin is the true digit's logit minus the best other one. Sort the images by it.
    margins = advlab.margin(victim(x), y)
    quarters = margins.argsort(stable=True).tensor_split(min(4, images))

    table = page.table("The images in order of the victim's margin before the attack", "quarter")
    for quarter, rows in enumerate(quarters, start=1):
        x_adv = advlab.pgd(surrogate, x[rows], y[rows], eps=eps, steps=steps, seed=page.seed)
        table[quarter, "lowest margin"] = margins[rows].min()
        table[quarter, "highest margin"] = margins[rows].max()
        table[quarter, "error of the victim"] = error(victim, x_adv, y[rows])

    unsure = table[1, "error of the victim"]
    sure = table[len(quarters), "error of the victim"]
    page.notice(f"The victim errs on {unsure:.2f} of the images with the lowest margins,")
    page.notice(f"and on {sure:.2f} of those with the highest.")
    if source == model:
        page.notice("That is no transfer: choose another source than the victim.")
    elif unsure > sure + error(victim, x[quarters[0]], y[quarters[0]]) + 0.05:
        page.notice("An image near the boundary falls to a push in roughly the right direction.")


@script.demo("4", "9.3", "NES: gradients from queries")
def from_queries(
    page: Page,
    eps: Eps = 0.1,  # the most that a pixel may change
    queries: Counts = (100, 250, 500, 1000, 2000, 5000),  # the limits for one image
    pairs: Count = 25,  # of probes x + sigma * u and x - sigma * u, for one gradient
    sigma: Scale = 0.01,  # how far a probe lies from the image
    images: First = 200,  # how many test images
    attack: Literal["nes", "spsa", "zoo"] = "nes",  # how the gradient is estimated
    model: Name = "a",  # the victim
) -> None:
    """The attacker may ask the victim for its probabilities. How many questions does it take?

    Algorithm: advlab/algorithms/nes.py
    """
    page.setup(
        threat="score-based black box (probabilities only), untargeted, Linf",
        method=f"a round is {2 * pairs} probes, a sign step on the margin and one check; {ALL}",
    )
    victim = models.load(model, page.seed, page.mnist)
    x, y = adv_data.test_set(page.seed, page.mnist, first=images)

    # The oracle hides the victim. It gives out scores only, and counts each image's queries.
    oracle = advlab.Oracle(victim, budget=queries[-1])
    estimators = {"nes": advlab.nes, "spsa": advlab.spsa, "zoo": advlab.zoo}
    x_adv = estimators[attack](oracle, x, y, eps=eps, pairs=pairs, sigma=sigma, seed=page.seed)
    fooled = victim(x_adv).argmax(dim=1) != y

    # The attack stops asking about an image once it is fooled, so one run answers for every limit.
    table = page.table(f"{attack.upper()} within a number of queries", "queries")
    for limit in queries:
        table[limit, "success within that many"] = Rate.of(fooled & (oracle.queries <= limit))

    spent = oracle.queries[fooled].double()
    facts = page.facts("The cost of a success")
    facts["median queries"] = median(spent)
    facts["mean queries"] = spent.mean()

    # For comparison: an attacker with the victim's gradients, and one who only has surrogates.
    members = [models.load(name, page.seed, page.mnist) for name in SURROGATES if name != model]
    x_white_box = advlab.pgd(victim, x, y, eps=eps, seed=page.seed)
    x_transfer = advlab.pgd(ensemble(members), x, y, eps=eps, seed=page.seed)
    others = page.table("The same images under 20 steps of PGD", "route")
    others["white box", "use of the victim"] = "20 gradients"
    others["white box", "success"] = error(victim, x_white_box, y)
    others["ensemble", "use of the victim"] = "1 query"
    others["ensemble", "success"] = error(victim, x_transfer, y)

    caption = "The share of the images that are fooled by the time each has had this many queries."
    page.plot(table.curves("success rate", log_x=True, caption=caption))
    page.notice(f"Scores alone fool {Rate.of(fooled):.2f} of the images,")
    page.notice(f"and transfer with one query {others['ensemble', 'success']:.2f}.")
    if Rate.of(fooled) > error(victim, x, y) + 0.3:
        page.notice("Hiding the gradient only raises the price of an attack.")


if __name__ == "__main__":
    advlab.command_line(script)
