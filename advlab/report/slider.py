"""The report's slider: five digits under noise, FGSM and PGD as eps grows."""

import io
from functools import partial
from typing import Any

import torch
from matplotlib.image import imsave

from advlab.attacks.gradient import fgsm, pgd, random_signs
from advlab.core.judge import Outcome, evaluate
from advlab.core.rows import per_row
from advlab.course import sources
from advlab.demos import plots
from advlab.demos.html import data_address
from advlab.demos.page import Panel

# Gradients succeed near 0.05 and noise near 0.25, so the stops begin fine and end coarse.
STOPS = [percent / 100 for percent in (*range(10), *range(10, 30, 2), *range(30, 61, 5))]


def frames(seed: int) -> list[dict[str, Any]]:
    """For each stop, every attack's images with the model's answers."""
    model, x, y = sources.load("models").with_images("a", 5, seed)
    # One seed means one draw of the noise and one start for PGD, each scaled by eps.
    attacks = partial(random_signs, seed=seed), partial(fgsm), partial(pgd, seed=seed)
    stops: list[dict[str, Any]] = [{"eps": eps, "panels": []} for eps in STOPS]
    for attack in attacks:
        shown = evaluate(model, x, y, x)
        for stop in stops:
            found = evaluate(model, x, y, attack(model, x, y, eps=stop["eps"]))
            # A longer step can pass through the wrong class. The last success is still in budget.
            lost = per_row(shown.success & ~found.success, x).bool()
            shown = evaluate(model, x, y, torch.where(lost, shown.x_adv, found.x_adv))
            stop["panels"] += [_panel(shown, i) for i in range(len(x))]
    return stops


def _panel(outcome: Outcome, i: int) -> dict[str, Any]:
    png = io.BytesIO()
    imsave(png, plots.pixels(Panel("", outcome.x_adv[i])), format="png")
    confidence = outcome.logits[i].softmax(0).max()
    return {
        "image": data_address(png.getvalue()),
        "answer": f"{outcome.prediction[i]} ({confidence:.0%})",
        "fooled": bool(outcome.success[i]),
    }
