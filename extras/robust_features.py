"""What a robust model sees, and what it can teach (lecture 11 and exercise 6).

Run `python -m extras.robust_features`, with `--mnist DIR` for handwritten digits.
"""

import copy
from typing import Annotated

import torch
from torch import Tensor, nn

import advlab
import models
from advlab.demos import (
    WHITE_BOX,
    Between,
    Count,
    Curves,
    Images,
    Numbers,
    Page,
    Panel,
    Random,
    Script,
    derive,
)
from advlab.features import GaussianModel, adversarial_loss, match_features
from extras._dataset import MNIST_OPTION, Dataset

script = Script("robust_features", "Robust and non-robust features", MNIST_OPTION)

TESTED = 300  # images on which each model is tested
SAMPLES = 10_000  # of the Gaussian model


def two_models(data: Dataset) -> dict[str, nn.Module]:
    """A standard network, and the same one after adversarial training."""
    x, y = data.train

    def network() -> nn.Module:
        """Model A with a hidden layer, which is narrow enough to forget what it does not use."""
        features = without_last_layer(data.network())
        width = features(x[:1]).shape[1]
        return nn.Sequential(*features, nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 10))

    standard = models.train("standard CNN", network, x, y, data.seed, epochs=5)
    robust = models.train(
        "robust CNN",
        lambda: copy.deepcopy(standard),
        x,
        y,
        seed=data.seed,
        epochs=4,
        loss=adversarial_loss,
        eps=data.budget(),
        steps=3,
    )
    return {"standard": standard, "robust": robust}


def without_last_layer(model: nn.Module) -> nn.Sequential:
    layers = list(model.children())
    return nn.Sequential(*layers[:-1])


def robustness(
    page: Page, data: Dataset, title: str, trained: dict[str, nn.Module]
) -> dict[tuple[str, str], float]:
    """Show each model's accuracy on clean images and under PGD, and return it."""
    x, y = data.first(TESTED)
    budgets = {"clean": 0.0, "half_eps": data.budget() / 2, "eps": data.budget()}
    table = page.table(title, "model")
    accuracy: dict[tuple[str, str], float] = {}
    for name, model in trained.items():
        for key, eps in budgets.items():
            if eps == 0:
                column = "clean"
                x_adv = x
            else:
                column = f"PGD-20, eps {eps}"
                x_adv = advlab.pgd(
                    model, x, y, eps=eps, loss="margin", early_stop=True, seed=page.seed
                )
            accuracy[name, key] = advlab.evaluate(model, x, y, x_adv).accuracy
            table[name, column] = accuracy[name, key]
            page.record({f"acc.{name}.{key}": accuracy[name, key]})

    curves = {name: [accuracy[name, key] for key in budgets] for name in trained}
    page.plot(Curves(title, "eps", "accuracy", list(budgets.values()), curves))
    return accuracy


@script.demo("1", "11.5", "Adversarial training")
def adversarial_training(page: Page) -> None:
    """How much robustness does training on attacked images buy?"""
    data = Dataset.of(page)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        f"{data.name}, first {TESTED}; margin loss; the robust model is the standard one after 4 "
        f"more epochs on PGD-3 examples at eps {data.budget()}",
    )
    accuracy = robustness(page, data, "Accuracy", two_models(data))
    page.notice(
        f"Training against the attack takes the accuracy at eps {data.budget()} "
        f"from {accuracy['standard', 'eps']:.3f} to {accuracy['robust', 'eps']:.3f}. "
        "A stronger attack could lower that."
    )


@script.demo("2", "11.5", "Gradients as pictures")
def gradients(page: Page) -> None:
    """Which pixels does each model's answer depend on?"""
    data = Dataset.of(page)
    x, y = data.first(TESTED)
    page.setup(WHITE_BOX, f"{data.name}, first {len(x)}; gradient of the margin loss")

    table = page.table("The gradient at clean images (means)", "model")
    g = {}
    l1 = {}
    focus = {}
    for name, model in two_models(data).items():
        g[name] = advlab.loss_gradient(model, x, y, loss="margin")
        l1[name] = g[name].flatten(1).norm(1, dim=1).mean()
        focus[name] = top_share(g[name]).nanmean()
        table[name, "L1 norm"] = l1[name]
        table[name, "share of its energy in the top 5% of pixels"] = focus[name]
        page.record({f"l1.{name}": l1[name], f"focus.{name}": focus[name]})

    rows = []
    for i in range(5):
        slopes = [Panel(name, g[name][i], signed=True) for name in g]
        rows.append([Panel(f"a {y[i]}", x[i]), *slopes])
    page.art("What would lower the margin", *rows[2])
    page.plot(Images("Gradients of the two models", rows))
    page.notice(
        f"The standard model's gradient has {l1['standard'] / l1['robust']:.1f} times the L1 norm "
        f"of the robust model's. The top 5% of pixels hold {focus['standard']:.0%} of its energy, "
        f"against {focus['robust']:.0%} for the robust model."
    )


def top_share(g: Tensor) -> Tensor:
    """For each image, the share of the squared gradient that its largest 5% of pixels hold."""
    energy = g.flatten(1).square()
    largest = energy.topk(energy.shape[1] // 20).values
    return largest.sum(1) / energy.sum(1)


@script.demo("3", "11.2", "D_R and D_NR: data that carry one model's features")
def disentangling(
    page: Page,
    training: Annotated[int, Between(5, 6000)] = 2000,  # images that are rebuilt
    steps: Count = 30,  # of rebuilding one
    step_size: float = 0.3,  # under L2
) -> None:
    """Can a data set pass on a model's robustness, with no adversarial training?"""
    data = Dataset.of(page)
    x, y = data.train
    x = x[:training]
    y = y[:training]
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        f"{data.name}; {len(x)} training images, each rebuilt from a random other one in {steps} "
        f"L2 steps of {step_size}; new CNNs, standard training; first {TESTED} test images",
    )

    # Change a random other image until a model's last hidden layer takes it for x.
    order = Random(derive(page.seed, "starts")).permutation(len(x))
    start = x[order]

    def rebuilt_for(model: nn.Module) -> Tensor:
        features = without_last_layer(model)
        return match_features(features, x, start, steps=steps, step_size=step_size)

    sources = two_models(data)
    sets = {
        "original": x,
        "D_R": rebuilt_for(sources["robust"]),
        "D_NR": rebuilt_for(sources["standard"]),
    }

    # A new network learns from each set, in the ordinary way.
    students = {name: models.train(name, data.network, sets[name], y, page.seed) for name in sets}
    title = "Accuracy on the original test images, by training set"
    accuracy = robustness(page, data, title, students)

    rows = []
    for i in range(5):
        versions = [Panel(name, sets[name][i]) for name in sets]
        rows.append([Panel("start", start[i]), *versions])
    page.art(f"Rebuilding a {y[2]}", *rows[2])
    page.plot(Images("Rebuilt training images", rows))
    page.notice(
        f"No model here trained against an attack. At eps {data.budget() / 2}, the one that "
        f"learned from the robust model's features keeps {accuracy['D_R', 'half_eps']:.3f}, "
        f"the one from the standard model's {accuracy['D_NR', 'half_eps']:.3f}, "
        f"and the one from the original images {accuracy['original', 'half_eps']:.3f}."
    )


@script.demo("4", "exercise 6", "The Gaussian model against its closed form")
def gaussian_model(
    page: Page,
    d: Annotated[int, Between(1, 10_000)] = 400,  # weak features
    eta: float = 0.1,  # the mean of each, times the label
    eps: Numbers = (0.0, 0.05, 0.1, 0.2),  # the most that a feature may change
) -> None:
    """What do many weak features give a classifier, and what do they cost it under attack?"""
    world = GaussianModel(d, eta)
    x, y = world.sample(SAMPLES, derive(page.seed, "gaussian"))
    page.setup(
        "the worst Linf perturbation of a linear classifier, -eps * y * sign(w)",
        f"one feature with mean y, and {d} with mean {eta} y; unit noise; {SAMPLES} samples",
    )

    only_the_first = torch.zeros(d + 1)
    only_the_first[0] = 1
    classifiers = {"strong": only_the_first, "all": world.mean}
    table = page.table("Accuracy", ["features used", "eps", "closed form", "sampled"])
    sampled = {}
    gaps = []
    for name, w in classifiers.items():
        for budget in eps:
            x_adv = x - budget * y[:, None] * w.sign()
            correct = y * (x_adv @ w) > 0
            sampled[name, budget] = correct.float().mean().item()
            exact = world.accuracy(w, budget)
            gaps.append(abs(exact - sampled[name, budget]))
            table.add(name, budget, exact, sampled[name, budget])
            page.record({f"exact.{name}.{budget}": exact})
            page.record({f"sampled.{name}.{budget}": sampled[name, budget]})

    curves = {name: [sampled[name, budget] for budget in eps] for name in classifiers}
    page.plot(Curves("Sampled accuracy, by the features used", "eps", "accuracy", eps, curves))
    low = min(eps)
    high = max(eps)
    page.notice(
        f"The weak features take the accuracy from {sampled['strong', low]:.3f} to "
        f"{sampled['all', low]:.3f} and, at eps {high}, from {sampled['strong', high]:.3f} to "
        f"{sampled['all', high]:.3f}. Sampling and the closed form differ by at most "
        f"{max(gaps):.3f}."
    )


if __name__ == "__main__":
    advlab.command_line(script)
