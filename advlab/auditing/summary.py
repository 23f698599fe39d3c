"""Turn the attacks' results into an `Audit`."""

import math

import torch

from advlab.auditing.masking import doubt, run_checklist
from advlab.auditing.records import Attacked, Examined, Sample
from advlab.auditing.report import Audit, Example, Record
from advlab.auditing.subject import Subject
from advlab.auditing.trials import SETTINGS
from advlab.core.judge import Rate

USE_GRADIENTS = "FGSM", "PGD", "EOT", "EOT, margin", "strongest"
MOST_EXAMPLES = 4


def summarised(
    subject: Subject,
    every: Attacked,
    sample: Sample,
    examined: Examined,
    *,
    eps: float,
    norm: str,
    seed: int,
) -> Audit:
    """`every` has the first stage's results for all inputs, and `examined` the sample's second."""
    has_images = every.x_adv.numel() > 0
    every.robust[sample.index] = examined.robust
    every.prediction[sample.index] = examined.prediction
    every.distance[sample.index] = examined.distance
    if has_images:
        every.x_adv[sample.index] = examined.x_adv
    every.left_after["checks"] = every.robust

    # A broken input lies within eps, whatever rounding says.
    distance = every.distance.double()
    every.distance = distance.clamp_max(eps).where(every.robust == 0, distance)

    names = [name for name in SETTINGS if name in every.left_after]
    robust = Rate.of(every.robust)
    return Audit(
        eps=eps,
        norm=norm,
        seed=seed,
        access=_access(subject),
        workaround=_workaround(subject),
        doubt=doubt(subject, examined, robust, norm),
        clean_accuracy=Rate.of(every.clean),
        robust_accuracy=robust,
        plain_accuracy=None if examined.own_pgd_ce is None else Rate.of(examined.own_pgd_ce),
        attacks={name: Rate.of(every.left_after[name]) for name in names},
        settings={name: _settings(subject, name) for name in names},
        checks=run_checklist(subject, every, examined),
        sample=sample.index.tolist(),
        records=_records(every, names),
        robust=every.robust.double(),
        distances=None if subject.randomised else every.distance,
        curve=_swept_curve(every, examined, eps) if examined.sweep else _curve(every, sample, eps),
        examples=_examples(sample, examined),
        x_adv=every.x_adv if has_images else None,
    )


def _access(subject: Subject) -> str:
    if subject.views and not subject.judge.traits.no_gradient:
        return "white box"
    if subject.looks_inside:
        return "black box (no gradient), and the layers inside it"
    return "black box (no gradient)"


def _workaround(subject: Subject) -> str:
    """What the audit's attacks did that ordinary ones do not."""
    if not subject.views:
        return "used only the model's answers, with no gradient"
    if subject.looks_inside:
        how = "took their gradient past the steps that hide it (BPDA)"
    else:
        how = "tried other losses and starting points"
    if subject.randomised:
        return f"{how}, and averaged over the model's random draws (EOT)"
    return how


def _settings(subject: Subject, attack: str) -> str:
    if subject.looks_inside and attack in USE_GRADIENTS:
        return f"{SETTINGS[attack]}; with BPDA"
    return SETTINGS[attack]


def _broken(results: Attacked) -> torch.Tensor:
    """Which inputs the model got right until they were attacked."""
    return (results.clean_prediction == results.y) & (results.prediction != results.y)


def _records(every: Attacked, attacks: list[str]) -> list[Record]:
    """An input is credited to the last attack that lowered its survival."""
    broken = _broken(every)
    broken_by: dict[int, str] = {}
    before = every.clean
    for attack in attacks:
        after = every.left_after[attack]
        for index in (broken & (after < before)).nonzero()[:, 0].tolist():
            broken_by[index] = attack
        before = after

    columns = every.y.tolist(), every.clean_prediction.tolist(), every.prediction.tolist()
    return [
        Record(index, label, clean_prediction, prediction, attack=broken_by.get(index))
        for index, (label, clean_prediction, prediction) in enumerate(zip(*columns, strict=True))
    ]


def _examples(sample: Sample, examined: Examined) -> list[Example]:
    return [
        Example(sample.x[i], examined.x_adv[i], int(examined.y[i]), int(examined.prediction[i]))
        for i in _broken(examined).nonzero()[:MOST_EXAMPLES, 0]
    ]


def _swept_curve(every: Attacked, examined: Examined, eps: float) -> list[tuple[float, float]]:
    """A randomised model's accuracy at the few budgets at which it was attacked."""
    survival = {float(multiple): left for multiple, left in examined.sweep.items()}
    survival[0] = every.clean
    survival[1] = every.robust
    return [(multiple * eps, float(Rate.of(survival[multiple]))) for multiple in sorted(survival)]


def _curve(every: Attacked, sample: Sample, eps: float) -> list[tuple[float, float]]:
    """Accuracy against the budget, out to where nearly every input is fooled."""
    distance = every.distance[sample.index]
    found = distance[distance < math.inf].sort().values
    end = 1.5 * eps
    if len(found):
        end = max(end, float(found[int(0.98 * len(found))]))
    budgets = sorted({eps, *(end * i / 100 for i in range(101))})

    # The sampled survivors stand for all survivors, and likewise the broken inputs. So the curve
    # goes through the clean and the robust accuracy.
    correct = torch.zeros(len(budgets), dtype=torch.float64)
    for group in every.robust == 1, every.robust < every.clean:
        known = distance[group[sample.index]]
        if len(known) == 0:
            known = every.distance[group]
        beyond = known[:, None] > torch.tensor(budgets, dtype=torch.float64)
        correct += group.sum() * beyond.sum(0).double() / max(1, len(known))
    return list(zip(budgets, (correct / len(every.y)).tolist(), strict=True))
