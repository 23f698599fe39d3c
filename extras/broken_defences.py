"""Four defences that only break the attack, and one that works (lecture 6.6 and 8.2).

Run `python -m extras.broken_defences`.
"""

import copy

import numpy as np
import torch

import adv_data
import advlab
import models
from adv_data import First
from advlab.cli.run import command_line
from advlab.core.adapter import Model
from advlab.core.goal import flat_gradients_expected
from advlab.core.seeds import global_generator
from advlab.demos.captions import WHITE_BOX
from advlab.demos.page import Curves, Page
from advlab.demos.script import Script
from advlab.demos.settings import Count, Eps
from advlab.features import adversarial_loss

script = Script("broken_defences", "Defences that only break the attack")


def defences(noise: float, training_eps: float, epochs: int, seed: int) -> dict[str, Model]:
    model = models.load_model_a(seed)
    trained = models.train(
        "adversarially trained Model A", lambda: copy.deepcopy(model), *adv_data.train_set(seed),
        seed, epochs=epochs, loss=adversarial_loss, eps=training_eps, steps=3,
    )  # fmt: skip
    return {
        "none": model,
        "logits x 100": lambda x: 100 * model(x),
        "8-bit rounding": lambda x: model((255 * x).round() / 255),
        "softmax": lambda x: model(x).softmax(1),
        "added noise": lambda x: model(x + noise * torch.randn_like(x)),
        "adversarial training": trained,
    }


def naive_pgd(model: Model, x: torch.Tensor, y: torch.Tensor, eps: float, seed: int) -> float:
    """Accuracy under PGD as it is often run: cross-entropy on whatever the model returns."""
    with flat_gradients_expected(), global_generator(seed):  # the noisy model draws from that
        # advlab would notice probabilities and undo the softmax. Adding 1 hides them from it, and
        # changes nothing else: cross-entropy ignores a shift of all outputs.
        x_adv = advlab.pgd(lambda point: model(point) + 1, x, y, eps=eps, seed=seed)
        return advlab.evaluate(model, x, y, x_adv).accuracy


@script.demo("1", "8.2", "Naive PGD beside the audit")
def compare(
    page: Page,
    eps: Eps = 0.05,
    images: First = 200,
    noise: Eps = 0.05,
    training_eps: Eps = 0.1,
    epochs: Count = 2,
) -> None:
    x, y = adv_data.test_set(page.seed, first=images)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        "Model A; naive PGD takes 20 steps of 2.5 eps/20 on the CE loss from 1 random start; the "
        "noise is Gaussian; adversarial training continues for more epochs against PGD-3",
    )
    naive, audits = {}, {}
    for name, model in defences(noise, training_eps, epochs, page.seed).items():
        naive[name] = naive_pgd(model, x, y, eps, page.seed)
        audits[name] = advlab.audit(model, x, y, eps=eps, seed=page.seed)
    robust = {name: audit.robust_accuracy for name, audit in audits.items()}
    page.table(
        "Accuracy (the audit's is an upper bound)",
        ["defence", "clean", "naive PGD", "audit", "findings"],
        [
            [name, audit.clean_accuracy, naive[name], robust[name]]
            + ["; ".join(finding.name for finding in audit.findings) or "none"]
            for name, audit in audits.items()
        ],
    )
    for name, audit in audits.items():
        key = name.replace(" ", "_")
        figures = {"naive": naive[name], "audit": robust[name], "findings": len(audit.findings)}
        page.record({f"{kind}.{key}": value for kind, value in figures.items()})

    budgets = [eps * i / 15 for i in range(31)]
    curves = {
        name: np.interp(budgets, *np.array(audit.curve).T).tolist()
        for name, audit in audits.items()
    }
    page.plot(Curves("Accuracy at every budget", "Linf eps", "accuracy", budgets, curves))

    masks = [name for name in audits if name not in ("none", "adversarial training")]
    seeming = max(naive[name] for name in masks) - naive["none"]
    real = max(robust[name] for name in masks) - robust["none"]
    trained = robust["adversarial training"] - robust["none"]
    page.notice(
        f"Under naive PGD the best of the four wrappers changes accuracy by {100 * seeming:+.1f} "
        f"points; under the audit, by {100 * real:+.1f}. Adversarial training changes it by "
        f"{100 * trained:+.1f} under the audit."
    )


if __name__ == "__main__":
    command_line(script)
