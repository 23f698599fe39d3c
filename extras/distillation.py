"""Defensive distillation, and why it only hides the gradient (lecture 6.6 and 6.7).

Run `python -m extras.distillation`, with `--mnist DIR` for the paper's data.
"""

from typing import Annotated

from torch import Tensor, nn

import advlab
from adv_data import First
from advlab.course.distillation import distil
from advlab.demos import (
    WHITE_BOX,
    Between,
    Model,
    Numbers,
    Page,
    Rate,
    Script,
    Table,
    answer,
    flat_gradients_expected,
    median,
    ratio,
)
from extras._dataset import MNIST_OPTION, Dataset
from extras.carlini_wagner import BY_NORM

script = Script("distillation", "Defensive distillation", MNIST_OPTION)
Temperature = Annotated[float, Between(0.1, 1000)]


def distilled(data: Dataset, temperature: float) -> nn.Module:
    """The student network, trained at this temperature and deployed at 1."""
    x, y = data.train
    lr = 0.005 * temperature ** (1 / 3)  # three layers must together grow T times larger
    _, student = distil(
        data.network, x, y, temperature=temperature, seed=data.seed, epochs=8, lr=lr
    )
    return student


def old_attacks(model: Model, data: Dataset, images: int) -> dict[str, float]:
    """What FGSM and JSMA achieve on the first test images."""
    x, y = data.first(images)
    target = advlab.random_targets(y, 10, data.seed)
    with flat_gradients_expected():
        g = advlab.loss_gradient(model, x, y)
        fgsm = advlab.fgsm(model, x, y, eps=data.budget())
        jsma_f = advlab.jsma(model, x, y, target=target, outputs="probabilities")
        jsma_z = advlab.jsma(model, x, y, target=target, outputs="logits")
    logits = advlab.evaluate(model, x, y, x).logits
    return {
        "margin": median(advlab.margin(logits, y)),
        "zero gradient": Rate.of((g == 0).flatten(1).all(1)),
        "FGSM": advlab.evaluate(model, x, y, fgsm).success_rate,
        "JSMA-F": advlab.evaluate(model, x, y, jsma_f, target).success_rate,
        "JSMA-Z": advlab.evaluate(model, x, y, jsma_z, target).success_rate,
    }


def setup_old_attacks(page: Page, data: Dataset) -> None:
    page.setup(
        f"{WHITE_BOX}; FGSM untargeted at Linf eps {data.budget()}; JSMA to random targets",
        f"{data.name}; JSMA-F reads probabilities and JSMA-Z logits, and each may "
        "brighten a seventh of the pixels",
    )


def add_row(page: Page, table: Table, label: object, cells: dict[str, float], key: str) -> None:
    """Write a row of the table, and keep its cells for the JSON file under `key`."""
    for column, value in cells.items():
        table[label, column] = value
        figure = column.lower().replace(" ", "_")
        page.record({f"{figure}.{key}": value})


@script.demo("1", "6.6", "The defence seems to work")
def temperatures(
    page: Page,
    temperature: tuple[Temperature, ...] = (1, 10, 100),  # a student is trained at each
    images: First = 100,  # attacked
) -> None:
    """What does distillation at a high temperature do to the attacks of its day?"""
    data = Dataset.of(page)
    x, y = data.test
    setup_old_attacks(page, data)

    table = page.table(
        "Students trained at T and deployed at 1: median margin, and success of each attack", "T"
    )
    for t in temperature:
        student = distilled(data, t)
        accuracy = advlab.evaluate(student, x, y, x).accuracy
        cells = {"accuracy": accuracy, **old_attacks(student, data, images)}
        add_row(page, table, t, cells, key=f"t{t}")

    page.plot(table.curves("success", "FGSM", "JSMA-F", "JSMA-Z", log_x=True))
    cold = min(temperature)
    hot = max(temperature)
    page.notice(
        f"from T = {cold} to {hot}, "
        f"FGSM goes from {table[cold, 'FGSM']:.0%} to {table[hot, 'FGSM']:.0%} "
        f"and JSMA-F from {table[cold, 'JSMA-F']:.0%} to {table[hot, 'JSMA-F']:.0%}, while the "
        f"median margin goes from {table[cold, 'margin']:.0f} to {table[hot, 'margin']:.0f}."
    )


@script.demo("2", "6.6", "Why: the softmax underflows")
def underflow(
    page: Page,
    temperature: Temperature = 100,  # of the distillation
    images: First = 100,  # attacked
) -> None:
    """Is the defence still there once the logits are divided by the temperature?"""
    data = Dataset.of(page)
    setup_old_attacks(page, data)
    student = distilled(data, temperature)

    def cooled(x: Tensor) -> Tensor:
        return student(x) / temperature

    deployed = old_attacks(student, data, images)
    divided = old_attacks(cooled, data, images)

    table = page.table(
        f"The student of T = {temperature}. Dividing its logits changes no prediction", "logits"
    )
    add_row(page, table, "as deployed", deployed, key="deployed")
    add_row(page, table, f"divided by {temperature}", divided, key="divided")
    page.notice(
        f"exp(-margin) is 0 in float32 beyond 104, so {deployed['zero gradient']:.0%} of the "
        f"gradients are exactly zero. One division takes FGSM to {divided['FGSM']:.0%} and JSMA-F "
        f"to {divided['JSMA-F']:.0%}. JSMA-Z uses no softmax: {deployed['JSMA-Z']:.0%} before, "
        f"{divided['JSMA-Z']:.0%} after."
    )


@script.demo("3", "6.6", "Carlini-Wagner ignores the defence")
def broken(
    page: Page,
    temperature: Temperature = 100,  # of the distillation
    images: First = 20,  # attacked
) -> None:
    """Does distillation stop attacks that read the logits, or even cost them distance?"""
    data = Dataset.of(page)
    x, y = data.first(images)
    target = advlab.random_targets(y, 10, page.seed)
    page.setup(f"{WHITE_BOX}, random targets", f"{data.name}, first {len(x)}; defaults")

    student = distilled(data, temperature)
    networks = {"undefended": data.model(), "distilled": student}
    table = page.table(
        f"Without and with distillation at T = {temperature}",
        ["attack", "model", "success", "median size"],
    )
    outcomes = {}
    for norm, attack in BY_NORM.items():
        for name, model in networks.items():
            x_adv = attack(model, x, y, target=target)
            outcome = advlab.evaluate(model, x, y, x_adv, target)
            outcomes[norm, name] = outcome
            table.add(f"cw_{norm}", name, outcome.success_rate, outcome.median_size(norm))
            page.record({f"success.{norm}.{name}": outcome.success_rate})
            page.record({f"median.{norm}.{name}": outcome.median_size(norm)})

    panels = []
    for norm in BY_NORM:
        panels.append(answer(student, f"cw_{norm}", outcomes[norm, "distilled"].x_adv[0]))
    page.art(f"The distilled model's answers for a {y[0]}", *panels)

    weakest = min(outcomes[norm, "distilled"].success_rate for norm in BY_NORM)
    l2_before = outcomes["l2", "undefended"].median_size()
    l2_after = outcomes["l2", "distilled"].median_size()
    page.notice(
        f"they read logits, and the weakest of the three succeeds on {weakest:.0%}; the distilled "
        f"model's median L2 is {ratio(l2_after, l2_before):.2f} times the undefended one's."
    )


@script.demo("4", "6.7", "Confident examples transfer to the distilled model")
def transfer(
    page: Page,
    kappa: Numbers = (0, 5, 10, 20, 40),  # how far the target's logit must lead
    temperature: Temperature = 100,  # of the distillation
    images: First = 50,  # attacked
) -> None:
    """Can an attacker who has only an undefended model fool the distilled one?"""
    data = Dataset.of(page)
    x, y = data.first(images)
    target = advlab.random_targets(y, 10, page.seed)
    page.setup(
        "transfer (crafted on the undefended model, with no access to the distilled one)",
        f"{data.name}, first {len(x)}; C&W L2 to random targets; T = {temperature}",
    )

    source = data.model()
    victim = distilled(data, temperature)
    table = page.table("The last two columns are the distilled model's answers", "kappa")
    for depth in kappa:
        x_adv = advlab.cw_l2(source, x, y, target=target, kappa=depth)
        on_source = advlab.evaluate(source, x, y, x_adv, target)
        on_victim = advlab.evaluate(victim, x, y, x_adv, target)
        cells = {
            "on the source": on_source.success_rate,
            "median L2": on_source.median_size(),
            "wrong": 1 - on_victim.accuracy,
            "on target": on_victim.success_rate,
        }
        add_row(page, table, depth, cells, key=f"kappa{depth}")

    page.plot(table.curves("transfer to the distilled model", "wrong", "on target"))
    low = min(kappa)
    high = max(kappa)
    distortion = ratio(table[high, "median L2"], table[low, "median L2"])
    page.notice(
        f"{table[low, 'on target']:.0%} reach their target at kappa {low} and "
        f"{table[high, 'on target']:.0%} at {high}, for {distortion:.1f} times the distortion."
    )


if __name__ == "__main__":
    advlab.command_line(script)
