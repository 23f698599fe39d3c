"""Turn the columns of results into an `Audit`."""

import math

import torch

from advlab.auditing.masking import doubt, run_checklist
from advlab.auditing.report import Audit, Example, Record
from advlab.auditing.subject import Subject
from advlab.auditing.trials import SETTINGS, SWEEP, Columns
from advlab.core.judge import Rate

USE_GRADIENTS = "FGSM", "PGD", "EOT", "EOT, margin", "strongest"


def summarised(
    subject: Subject, every: Columns, sample: Columns, eps: float, norm: str, seed: int
) -> Audit:
    """`every` has the cascade's results for all inputs, and `sample` the later ones for some."""
    traits, drawn = subject.judge.traits, sample["index"]
    for name in {"robust", "prediction", "x_adv", "distance"} & set(every):
        every[name][drawn] = sample[name]
    for columns in every, sample:  # a broken input lies within eps, whatever rounding says
        length = columns["distance"].double()
        columns["distance"] = length.clamp_max(eps).where(columns["robust"] == 0, length)
    every["checks"] = every["robust"]
    names = [name for name in SETTINGS if name in every]
    falls = torch.stack([every[name] for name in ["clean", *names]], 1).diff() < 0
    broken = (every["clean prediction"] == every["y"]) & (every["prediction"] != every["y"])
    stages = (falls * torch.arange(1, len(names) + 1)).amax(1) * broken
    facts = [every[name].tolist() for name in ("index", "y", "clean prediction", "prediction")]
    x, x_adv, y, prediction = (sample[name] for name in ("x", "x_adv", "y", "prediction"))
    shown = broken[drawn].nonzero()[:4, 0]

    access = "white box"
    if traits.no_gradient or not subject.views:
        access = "black box (no gradient)" + ", and the layers inside it" * subject.looks_inside
    bpda = {name: "; with BPDA" for name in USE_GRADIENTS if subject.looks_inside}
    clean, robust = Rate.of(every["clean"]), Rate.of(every["robust"])
    return Audit(
        eps=eps,
        norm=norm,
        seed=seed,
        access=access,
        doubt=doubt(subject, sample, robust, norm),
        clean_accuracy=clean,
        robust_accuracy=robust,
        attacks={name: Rate.of(every[name]) for name in names},
        settings={name: SETTINGS[name] + bpda.get(name, "") for name in names},
        checks=run_checklist(subject, every, sample),
        sample=drawn.tolist(),
        records=list(map(Record, *facts, [[None, *names][stage] for stage in stages.tolist()])),
        robust=every["robust"].double(),
        distances=None if subject.randomised else every["distance"],
        curve=_curve(every, sample, eps),
        examples=[Example(x[i], x_adv[i], int(y[i]), int(prediction[i])) for i in shown],
        x_adv=every.get("x_adv"),
    )


def _curve(every: Columns, sample: Columns, eps: float) -> list[tuple[float, float]]:
    """Accuracy against the budget, out to where nearly every input is fooled."""
    if f"at {SWEEP[0]}" in sample:
        points = {0: every["clean"], 1: every["robust"]} | {s: sample[f"at {s}"] for s in SWEEP}
        return [(share * eps, float(Rate.of(points[share]))) for share in sorted(points)]
    found = sample["distance"][sample["distance"] < math.inf].sort().values
    end = max(1.5 * eps, float(found[int(0.98 * len(found))]) if len(found) else 0)
    budgets = sorted({eps, *(end * i / 100 for i in range(101))})
    # The sampled survivors stand for all survivors, and likewise the broken inputs. So the curve
    # goes through the clean and the robust accuracy.
    correct = torch.zeros(len(budgets), dtype=torch.float64)
    for group in every["robust"] == 1, every["robust"] < every["clean"]:
        known = sample["distance"][group[sample["index"]]]
        known = known if len(known) else every["distance"][group]
        beyond = known[:, None] > torch.tensor(budgets, dtype=torch.float64)
        correct += group.sum() * beyond.sum(0).double() / max(1, len(known))
    return list(zip(budgets, (correct / len(every["y"])).tolist(), strict=True))
