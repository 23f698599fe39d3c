"""Defensive distillation, and why it only hides the gradient (lecture 6.6 and 6.7).

Run `python -m extras.distillation`, with `--mnist DIR` for the paper's data.
"""

from typing import Annotated

from torch import Tensor, nn

import advlab
from adv_data import First
from advlab.attacks.carlini_wagner import BY_NORM
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import Rate, median
from advlab.course.distillation import distil
from advlab.demos.captions import WHITE_BOX, answer, ratio
from advlab.demos.page import Curves, Page
from advlab.demos.script import Script
from advlab.demos.settings import Between, Numbers
from advlab.targets import random_targets
from extras._dataset import MNIST_OPTION, Dataset

script = Script("distillation", "Defensive distillation", MNIST_OPTION)
Temperature = Annotated[float, Between(0.1, 1000)]


def student(data: Dataset, temperature: float) -> nn.Module:
    x, y = data.train
    lr = 0.005 * temperature ** (1 / 3)  # three layers must together grow T times larger
    return distil(data.network, x, y, temperature=temperature, seed=data.seed, epochs=8, lr=lr)[1]


def old_attacks(model: Model, data: Dataset, images: int) -> dict[str, float]:
    """What FGSM and JSMA achieve on the first test images."""
    x, y = data.first(images)
    target = random_targets(y, 10, data.seed)
    with flat_gradients_expected():
        flat = advlab.loss_gradient(model, x, y).flatten(1).eq(0).all(1)
        fgsm = advlab.fgsm(model, x, y, eps=data.budget())
        jsma_f = advlab.jsma(model, x, y, target=target, outputs="probabilities")
        jsma_z = advlab.jsma(model, x, y, target=target, outputs="logits")
    return {
        "margin": median(advlab.margin(advlab.evaluate(model, x, y, x).logits, y)),
        "zero gradient": Rate.of(flat),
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


def record(page: Page, rows: dict[str, dict[str, float]]) -> None:
    for name, row in rows.items():
        page.record({f"{k.lower().replace(' ', '_')}.{name}": v for k, v in row.items()})


@script.demo("1", "6.6", "The defence seems to work")
def temperatures(
    page: Page, temperature: tuple[Temperature, ...] = (1, 10, 100), images: First = 100
) -> None:
    data = Dataset.of(page)
    setup_old_attacks(page, data)

    (x, y), rows = data.test, {}
    for t in temperature:
        model = student(data, t)
        accuracy = advlab.evaluate(model, x, y, x).accuracy
        rows[t] = {"accuracy": accuracy, **old_attacks(model, data, images)}
    cold, hot = rows[temperature[0]], rows[temperature[-1]]
    page.table(
        "Students trained at T and deployed at 1: median margin, and success of each attack",
        ["T", *hot],
        [[t, *row.values()] for t, row in rows.items()],
    )
    series = {name: [row[name] for row in rows.values()] for name in ("FGSM", "JSMA-F", "JSMA-Z")}
    page.plot(Curves("Attacks on the student", "T", "success", temperature, series, log_x=True))

    record(page, {f"t{t}": row for t, row in rows.items()})
    page.notice(
        f"from T = {temperature[0]} to {temperature[-1]}, "
        f"FGSM goes from {cold['FGSM']:.0%} to {hot['FGSM']:.0%} and JSMA-F "
        f"from {cold['JSMA-F']:.0%} to {hot['JSMA-F']:.0%}, while the median margin goes from "
        f"{cold['margin']:.0f} to {hot['margin']:.0f}."
    )


@script.demo("2", "6.6", "Why: the softmax underflows")
def underflow(page: Page, temperature: Temperature = 100, images: First = 100) -> None:
    data = Dataset.of(page)
    setup_old_attacks(page, data)

    model = student(data, temperature)

    def cooled(x: Tensor) -> Tensor:
        return model(x) / temperature

    deployed, divided = old_attacks(model, data, images), old_attacks(cooled, data, images)
    page.table(
        f"The student of T = {temperature}. Dividing its logits changes no prediction",
        ["logits", *deployed],
        [["as deployed", *deployed.values()], [f"divided by {temperature}", *divided.values()]],
    )

    record(page, {"deployed": deployed, "divided": divided})
    page.notice(
        f"exp(-margin) is 0 in float32 beyond 104, so {deployed['zero gradient']:.0%} of the "
        f"gradients are exactly zero. One division takes FGSM to {divided['FGSM']:.0%} and JSMA-F "
        f"to {divided['JSMA-F']:.0%}. JSMA-Z uses no softmax: {deployed['JSMA-Z']:.0%} before, "
        f"{divided['JSMA-Z']:.0%} after."
    )


@script.demo("3", "6.6", "Carlini-Wagner ignores the defence")
def broken(page: Page, temperature: Temperature = 100, images: First = 20) -> None:
    data = Dataset.of(page)
    x, y = data.first(images)
    target = random_targets(y, 10, page.seed)
    page.setup(f"{WHITE_BOX}, random targets", f"{data.name}, first {len(x)}; defaults")

    networks = {"undefended": data.model(), "distilled": student(data, temperature)}
    outcomes = {
        (norm, name): advlab.evaluate(model, x, y, attack(model, x, y, target=target), target)
        for norm, attack in BY_NORM.items()
        for name, model in networks.items()
    }
    page.table(
        f"Without and with distillation at T = {temperature}",
        ["attack", "model", "success", "median size"],
        [[f"cw_{n}", name, o.success_rate, o.median_size(n)] for (n, name), o in outcomes.items()],
    )
    found = {f"cw_{norm}": outcomes[norm, "distilled"].x_adv[0] for norm in BY_NORM}
    panels = [answer(networks["distilled"], name, image) for name, image in found.items()]
    page.art(f"The distilled model's answers for a {y[0]}", *panels)

    page.record({f"success.{n}.{name}": o.success_rate for (n, name), o in outcomes.items()})
    page.record({f"median.{n}.{name}": o.median_size(n) for (n, name), o in outcomes.items()})
    least = min(outcomes[norm, "distilled"].success_rate for norm in BY_NORM)
    factor = ratio(*(outcomes["l2", name].median_size() for name in ("distilled", "undefended")))
    page.notice(
        f"they read logits, and the weakest of the three succeeds on {least:.0%}; "
        f"the distilled model's median L2 is {factor:.2f} times the undefended one's."
    )


@script.demo("4", "6.7", "Confident examples transfer to the distilled model")
def transfer(
    page: Page,
    kappa: Numbers = (0, 5, 10, 20, 40),
    temperature: Temperature = 100,
    images: First = 50,
) -> None:
    data = Dataset.of(page)
    x, y = data.first(images)
    target = random_targets(y, 10, page.seed)
    page.setup(
        "transfer (crafted on the undefended model, with no access to the distilled one)",
        f"{data.name}, first {len(x)}; C&W L2 to random targets; T = {temperature}",
    )

    source, victim, rows = data.model(), student(data, temperature), {}
    for depth in kappa:
        x_adv = advlab.cw_l2(source, x, y, target=target, kappa=depth)
        own, other = (advlab.evaluate(model, x, y, x_adv, target) for model in (source, victim))
        rows[depth] = {
            "on the source": own.success_rate,
            "median L2": own.median_size(),
            "wrong": 1 - other.accuracy,
            "on target": other.success_rate,
        }
    page.table(
        "The last two columns are the distilled model's answers",
        ["kappa", *rows[kappa[0]]],
        [[depth, *row.values()] for depth, row in rows.items()],
    )
    series = {name: [row[name] for row in rows.values()] for name in ("wrong", "on target")}
    page.plot(Curves("Transfer to the distilled model", "kappa", "share", kappa, series))

    record(page, {f"kappa{depth}": row for depth, row in rows.items()})
    low, high = rows[kappa[0]], rows[kappa[-1]]
    page.notice(
        f"{low['on target']:.0%} reach their target at kappa {kappa[0]} and "
        f"{high['on target']:.0%} at {kappa[-1]}, "
        f"for {ratio(high['median L2'], low['median L2']):.1f} times the distortion."
    )


if __name__ == "__main__":
    command_line(script)
