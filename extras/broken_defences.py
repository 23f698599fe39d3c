"""Four defences that only break the attack, and one that works (lecture 6.6 and 8.2).

Run `python -m extras.broken_defences`.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn

import adv_data
import advlab
import models
from adv_data import First
from advlab.core.seeds import global_generator
from advlab.demos import WHITE_BOX, Count, Curves, Eps, Model, Page, Script, flat_gradients_expected
from advlab.features import adversarial_loss

script = Script("broken_defences", "Defences that only break the attack")


def wrappers(model: nn.Module, noise: float) -> dict[str, Model]:
    """Each leaves the weights as they are, and spoils the gradient."""
    return {
        "logits x 100": lambda x: 100 * model(x),
        "8-bit rounding": lambda x: model((255 * x).round() / 255),
        "softmax": lambda x: model(x).softmax(1),
        "added noise": lambda x: model(x + noise * torch.randn_like(x)),
    }


def adversarially_trained(model: nn.Module, eps: float, epochs: int, seed: int) -> nn.Module:
    """A copy of the model after more training, against PGD."""
    x, y = adv_data.train_set(seed)
    return models.train(
        "adversarially trained Model A",
        lambda: copy.deepcopy(model),
        x,
        y,
        seed=seed,
        epochs=epochs,
        loss=adversarial_loss,
        eps=eps,
        steps=3,
    )


def naive_pgd(model: Model, x: Tensor, y: Tensor, eps: float, seed: int) -> float:
    """Accuracy under PGD as it is often run: cross-entropy on whatever the model returns."""
    with flat_gradients_expected(), global_generator(seed):  # the noisy model draws from that
        # advlab would notice probabilities and undo the softmax. Adding 1 hides them from it, and
        # changes nothing else: cross-entropy ignores a shift of all outputs.
        x_adv = advlab.pgd(lambda point: model(point) + 1, x, y, eps=eps, seed=seed)
        return advlab.evaluate(model, x, y, x_adv).accuracy


@script.demo("1", "8.2", "Naive PGD beside the audit")
def compare(
    page: Page,
    eps: Eps = 0.05,  # the most that a pixel may change
    images: First = 200,  # attacked
    noise: Eps = 0.05,  # the standard deviation of the added noise
    training_eps: Eps = 0.1,  # the budget of adversarial training
    epochs: Count = 2,  # of adversarial training
) -> None:
    """Which defences make the model robust, and which only make PGD fail?"""
    model, x, y = models.with_images("a", images, page.seed)
    page.setup(
        f"{WHITE_BOX}, untargeted, Linf",
        "Model A; naive PGD takes 20 steps of 2.5 eps/20 on the CE loss from 1 random start; the "
        "noise is Gaussian; adversarial training continues for more epochs against PGD-3",
    )

    wrapped = wrappers(model, noise)
    trained = adversarially_trained(model, training_eps, epochs, page.seed)
    defences: dict[str, Model] = {"none": model, **wrapped, "adversarial training": trained}

    table = page.table("Accuracy (the audit's is an upper bound)", "defence")
    budgets = [eps * i / 15 for i in range(31)]  # from 0 to 2 eps
    curves = {}
    for name, defended in defences.items():
        naive = naive_pgd(defended, x, y, eps, page.seed)
        audit = advlab.audit(defended, x, y, eps=eps, seed=page.seed)

        table[name, "clean"] = audit.clean_accuracy
        table[name, "naive PGD"] = naive
        table[name, "audit"] = audit.robust_accuracy
        table[name, "findings"] = "; ".join(finding.name for finding in audit.findings) or "none"
        key = name.replace(" ", "_")
        page.record({f"naive.{key}": naive, f"audit.{key}": audit.robust_accuracy})
        page.record({f"findings.{key}": len(audit.findings)})
        sizes, accuracies = np.array(audit.curve).T
        curves[name] = np.interp(budgets, sizes, accuracies).tolist()

    def points_gained(name: str, attack: str) -> float:
        return 100 * (table[name, attack] - table["none", attack])

    page.plot(Curves("Accuracy at every budget", "Linf eps", "accuracy", budgets, curves))
    seeming = max(points_gained(name, "naive PGD") for name in wrapped)
    real = max(points_gained(name, "audit") for name in wrapped)
    page.notice(
        f"Under naive PGD the best of the four wrappers changes accuracy by {seeming:+.1f} "
        f"points; under the audit, by {real:+.1f}. Adversarial training changes it by "
        f"{points_gained('adversarial training', 'audit'):+.1f} under the audit."
    )


if __name__ == "__main__":
    advlab.command_line(script)
