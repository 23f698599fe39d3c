"""What a robust model sees, and what it can teach (lecture 11 and exercise 6).

Run `python -m extras.robust_features`, with `--mnist DIR` for handwritten digits.
"""

import copy
from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn

import advlab
import models
from advlab.cli.run import command_line
from advlab.core.seeds import Random, derive
from advlab.demos.captions import WHITE_BOX
from advlab.demos.page import Curves, Images, Page, Panel
from advlab.demos.script import Script
from advlab.demos.settings import Between, Count, Numbers
from advlab.features import GaussianModel, adversarial_loss, match_features
from extras._dataset import MNIST_OPTION, Dataset

script = Script("robust_features", "Robust and non-robust features", MNIST_OPTION)
TESTED = 300


def two_models(data: Dataset) -> dict[str, nn.Module]:
    """A standard network, and the same one after adversarial training."""

    def network() -> nn.Module:
        """Model A with a hidden layer, which is narrow enough to forget what it does not use."""
        *layers, _ = data.network().children()
        width = nn.Sequential(*layers)(data.train[0][:1]).shape[1]
        return nn.Sequential(*layers, nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 10))

    standard = models.train("standard CNN", network, *data.train, data.seed, epochs=5)
    robust = models.train(
        "robust CNN", lambda: copy.deepcopy(standard), *data.train, data.seed,
        epochs=4, loss=adversarial_loss, eps=data.budget(), steps=3,
    )  # fmt: skip
    return {"standard": standard, "robust": robust}


def robustness(page: Page, data: Dataset, title: str, trained: dict[str, nn.Module]) -> None:
    """Show and record each model's accuracy on clean images and under PGD."""
    x, y = data.first(TESTED)
    budgets = {"clean": 0.0, "half_eps": data.budget() / 2, "eps": data.budget()}
    pgd = partial(advlab.pgd, loss="margin", early_stop=True, seed=page.seed)

    def accuracies(model: nn.Module) -> list[float]:
        attacked = [pgd(model, x, y, eps=eps) if eps else x for eps in budgets.values()]
        return [advlab.evaluate(model, x, y, x_adv).accuracy for x_adv in attacked]

    rows = {name: accuracies(model) for name, model in trained.items()}
    columns = ["model", *(f"PGD-20, eps {eps}" if eps else "clean" for eps in budgets.values())]
    page.table(title, columns, [[name, *row] for name, row in rows.items()])
    page.plot(Curves(title, "eps", "accuracy", list(budgets.values()), rows))
    for name, row in rows.items():
        page.record({f"acc.{name}.{key}": a for key, a in zip(budgets, row, strict=True)})


@script.demo("1", "11.5", "Adversarial training")
def adversarial_training(page: Page) -> None:
    data = Dataset.of(page)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        f"{data.name}, first {TESTED}; margin loss; the robust model is the standard one after 4 "
        f"more epochs on PGD-3 examples at eps {data.budget()}",
    )
    robustness(page, data, "Accuracy", two_models(data))
    before, after = (page.figures[f"{page.id}.acc.{name}.eps"] for name in ("standard", "robust"))
    page.notice(
        f"Training against the attack takes the accuracy at eps {data.budget()} "
        f"from {before:.3f} to {after:.3f}. A stronger attack could lower that."
    )


@script.demo("2", "11.5", "Gradients as pictures")
def gradients(page: Page) -> None:
    data = Dataset.of(page)
    x, y = data.first(TESTED)
    page.setup(WHITE_BOX, f"{data.name}, first {len(x)}; gradient of the margin loss")
    slopes = {
        name: advlab.loss_gradient(model, x, y, loss="margin")
        for name, model in two_models(data).items()
    }
    rows = {name: (g.flatten(1).norm(1, dim=1).mean(), _focus(g)) for name, g in slopes.items()}
    page.table(
        "The gradient at clean images (means)",
        ["model", "L1 norm", "share of its energy in the top 5% of pixels"],
        [[name, *row] for name, row in rows.items()],
    )
    panels = [
        [Panel(f"a {y[i]}", x[i]), *(Panel(name, g[i], signed=True) for name, g in slopes.items())]
        for i in range(5)
    ]
    page.art("What would lower the margin", *panels[2])
    page.plot(Images("Gradients of the two models", panels))
    for name, (l1, focus) in rows.items():
        page.record({f"l1.{name}": l1, f"focus.{name}": focus})
    standard, robust = rows.values()
    page.notice(
        f"The standard model's gradient has {standard[0] / robust[0]:.1f} times the L1 norm of the "
        f"robust model's. The top 5% of pixels hold {standard[1]:.0%} of its energy, against "
        f"{robust[1]:.0%} for the robust model."
    )


def _focus(g: Tensor) -> Tensor:
    energy = g.flatten(1).square()
    return (energy.topk(energy.shape[1] // 20).values.sum(1) / energy.sum(1)).nanmean()


@script.demo("3", "11.2", "D_R and D_NR: data that carry one model's features")
def disentangling(
    page: Page,
    training: Annotated[int, Between(5, 6000)] = 2000,
    steps: Count = 30,
    step_size: float = 0.3,
) -> None:
    data = Dataset.of(page)
    x, y = (part[:training] for part in data.train)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        f"{data.name}; {len(x)} training images, each rebuilt from a random other one in {steps} "
        f"L2 steps of {step_size}; new CNNs, standard training; first {TESTED} test images",
    )
    start, sources = x[Random(derive(page.seed, "starts")).permutation(len(x))], two_models(data)
    source_of = {
        name: nn.Sequential(*list(sources[source].children())[:-1])
        for name, source in {"D_R": "robust", "D_NR": "standard"}.items()
    }
    sets = {"original": x}
    for name, features in source_of.items():
        sets[name] = match_features(features, x, start, steps=steps, step_size=step_size)
    students = {name: models.train(name, data.network, sets[name], y, page.seed) for name in sets}
    robustness(page, data, "Accuracy on the original test images, by training set", students)
    panels = [
        [Panel(name, images[i]) for name, images in ({"start": start} | sets).items()]
        for i in range(5)
    ]
    page.art(f"Rebuilding a {y[2]}", *panels[2])
    page.plot(Images("Rebuilt training images", panels))
    attacked = {name: page.figures[f"{page.id}.acc.{name}.half_eps"] for name in sets}
    page.notice(
        f"No model here trained against an attack. At eps {data.budget() / 2}, the one that "
        f"learned from the robust model's features keeps {attacked['D_R']:.3f}, the one from the "
        f"standard model's {attacked['D_NR']:.3f}, and the one from the original images "
        f"{attacked['original']:.3f}."
    )


@script.demo("4", "exercise 6", "The Gaussian model against its closed form")
def gaussian_model(
    page: Page,
    d: Annotated[int, Between(1, 10_000)] = 400,
    eta: float = 0.1,
    eps: Numbers = (0.0, 0.05, 0.1, 0.2),
) -> None:
    world, n = GaussianModel(d, eta), 10_000
    page.setup(
        "the worst Linf perturbation of a linear classifier, -eps * y * sign(w)",
        f"one feature with mean y, and {world.d} with mean {world.eta} y; unit noise; {n} samples",
    )
    x, y = world.sample(n, derive(page.seed, "gaussian"))
    weights = {"strong": torch.eye(world.d + 1)[0], "all": world.mean}
    rows = []
    for name, w in weights.items():
        for e in eps:
            x_adv = x - e * y[:, None] * w.sign()
            sampled, exact = (y * (x_adv @ w) > 0).float().mean().item(), world.accuracy(w, e)
            rows.append((name, e, exact, sampled))
            page.record({f"exact.{name}.{e}": exact, f"sampled.{name}.{e}": sampled})
    page.table("Accuracy", ["features used", "eps", "closed form", "sampled"], rows)
    curves = {name: [row[3] for row in rows if row[0] == name] for name in weights}
    page.plot(Curves("Sampled accuracy, by the features used", "eps", "accuracy", eps, curves))
    page.notice(
        f"The weak features take the accuracy from {curves['strong'][0]:.3f} to "
        f"{curves['all'][0]:.3f} and, at eps {eps[-1]}, from {curves['strong'][-1]:.3f} to "
        f"{curves['all'][-1]:.3f}. Sampling and the closed form differ by at most "
        f"{max(abs(row[2] - row[3]) for row in rows):.3f}."
    )


if __name__ == "__main__":
    command_line(script)
