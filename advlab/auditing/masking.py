"""The sanity checks of lecture 8.2, read off the attacks' results.

A "plain" attack follows the model's own gradient, as an attack from any library would.
"""

from torch import Tensor

from advlab.auditing.records import Attacked, Examined
from advlab.auditing.report import Check
from advlab.auditing.subject import DRAWS, VIEWS, Subject
from advlab.auditing.trials import FEW_QUERIES
from advlab.core.class_names import renamed_classes

GAP = 0.05  # one attack beats another if it leaves this much less accuracy,
Z = 2.5  # and the difference is this many standard errors (McNemar's test)
FLAT = 0.02  # the share of inputs without a gradient that makes a finding


def run_checklist(subject: Subject, every: Attacked, sample: Examined) -> list[Check]:
    return [
        _unbounded(sample),
        _one_step(sample),
        _black_box(sample),
        _transfer(sample),
        _vanished(subject, sample),
        _softmax(subject),
        _squashed(subject),
        _randomised(subject),
        _near_chance(subject, every),
        _order(every),
    ]


def doubt(subject: Subject, sample: Examined, robust: float, norm: str) -> str:
    """Why the figure cannot be trusted, or "" if it can."""
    if robust <= GAP:  # an upper bound near 0 is right in any case
        return ""
    if not subject.views:
        # Square Attack is nearly as strong as a gradient only under Linf, and on smooth scores.
        smooth = subject.outputs in ("logits", "probabilities") and not subject.randomised
        if subject.judge.traits.no_gradient and smooth and norm == "linf":
            return ""
        return "the audit found no gradient to follow, and queries alone may miss much"
    if sample.flat.maximum(sample.stuck).mean() > GAP:
        return "the best gradient that the audit found fails even with no limit on eps"
    for simpler in sample.own_fgsm, sample.queries, sample.transfer:
        if simpler is not None and beats(simpler, sample.white_box):
            return "a simpler attack beats the best gradient that the audit found"
    return ""


def beats(weak: Tensor, strong: Tensor) -> bool:
    """Whether the attack that should be the weaker clearly fools more of the same inputs."""
    wins = strong - weak
    large = wins.mean() >= GAP
    significant = wins.sum() >= Z * wins.norm()
    return bool(large and significant)


def _unbounded(sample: Examined) -> Check:
    name = "unbounded attack fails"
    advice = (
        "Any input can be turned into one of another class, so it is the attack that fails. "
        "Look for a layer without a useful gradient."
    )
    if sample.own_stuck is None:
        return Check(name, None, "It needs a gradient.", advice)
    stuck = int(sample.own_stuck.sum())
    evidence = f"With no limit on eps, plain PGD leaves {stuck} of {len(sample.y)} inputs correct."
    return Check(name, stuck > 0, evidence, advice)


def _one_step(sample: Examined) -> Check:
    name = "one step beats many"
    advice = "The gradient misleads away from the clean input. Try other losses and step sizes."
    if sample.own_fgsm is None or sample.own_pgd_ce is None:
        return Check(name, None, "It needs a gradient.", advice)
    evidence = (
        f"Plain FGSM leaves {sample.own_fgsm.mean():.1%} correct, "
        f"and plain PGD {sample.own_pgd_ce.mean():.1%}."
    )
    return Check(name, beats(sample.own_fgsm, sample.own_pgd_ce), evidence, advice)


def _black_box(sample: Examined) -> Check:
    name = "black box beats white box"
    advice = "Random search does better than the gradient. Add an attack that needs none."
    if sample.queries is None or sample.own_white_box is None:
        return Check(name, None, "It needs a gradient.", advice)
    evidence = (
        f"Plain PGD with the better of two losses leaves {sample.own_white_box.mean():.1%} "
        f"correct, and {FEW_QUERIES} queries of Square Attack after it {sample.queries.mean():.1%}."
    )
    return Check(name, beats(sample.queries, sample.own_white_box), evidence, advice)


def _transfer(sample: Examined) -> Check:
    name = "transfer beats white box"
    advice = "Another model's gradient works better than its own. Add an attack from a surrogate."
    if sample.own_white_box is None:
        return Check(name, None, "It needs a gradient.", advice)
    if sample.transfer is None:
        return Check(name, None, "It needs a surrogate model.", advice)
    evidence = (
        f"Transfer leaves {sample.transfer.mean():.1%} correct, "
        f"and plain PGD with the better of two losses {sample.own_white_box.mean():.1%}."
    )
    return Check(name, beats(sample.transfer, sample.own_white_box), evidence, advice)


def _vanished(subject: Subject, sample: Examined) -> Check:
    name = "vanished gradients"
    advice = (
        "A step such as rounding has no slope. In the backward pass, treat it as if it changed "
        "nothing (BPDA)."
    )
    if sample.own_flat_ce is None or sample.own_flat is None:
        reason = subject.judge.traits.no_gradient.rstrip(".")
        return Check(name, True, f"The model gives no gradient: {reason}.", advice)
    with_ce = float(sample.own_flat_ce.mean())
    with_margin = float(sample.own_flat.mean())
    evidence = (
        f"The gradient is exactly zero for {with_ce:.1%} of the inputs with cross-entropy, "
        f"and for {with_margin:.1%} with the margin loss."
    )
    if with_margin < FLAT:
        advice = "The logits are so large that softmax saturates. Attack the margin instead."
    return Check(name, max(with_ce, with_margin) >= FLAT, evidence, advice)


def _softmax(subject: Subject) -> Check:
    return Check(
        name="softmax outputs",
        found=subject.outputs == "probabilities",
        evidence=f"The outputs are {subject.outputs}.",
        advice="Return the logits, the scores before the softmax. An attack applies a softmax of "
        "its own, and a second one makes it much weaker.",
    )


def _squashed(subject: Subject) -> Check:
    return Check(
        name="squashed outputs",
        found=subject.outputs in ("squashed scores", "labels or votes"),
        evidence=f"The outputs are {subject.outputs}.",
        advice="Return the logits, the last layer's raw scores. Hiding how near an input is to "
        "another class protects nothing.",
    )


def _randomised(subject: Subject) -> Check:
    evidence = "The model draws random numbers." if subject.randomised else "Repeated passes agree."
    return Check(
        name="randomised model",
        found=subject.randomised,
        evidence=evidence,
        advice=f"Average the gradient over the randomness (EOT). This audit used {VIEWS} draws "
        f"for each gradient, and its accuracies are means over {DRAWS} fresh draws.",
    )


def _near_chance(subject: Subject, every: Attacked) -> Check:
    clean = float(every.clean.mean())
    classes = subject.judge.traits.classes or max(2, int(every.y.max()) + 1)
    return Check(
        name="accuracy near chance",
        found=clean < min(0.6, 2 / classes),
        evidence=f"Clean accuracy is {clean:.1%} on {classes} classes.",
        advice="Check that the labels are the model's class indices, and that it takes pixels in "
        "[0, 1] and normalises them itself.",
    )


def _order(every: Attacked) -> Check:
    classes = renamed_classes(every.y.tolist(), every.clean_prediction.tolist())
    renamed = [f"{label} as {answer}" for label, answer in classes.items()]
    found = len(renamed) > 1
    evidence = "No classes trade places."
    if found:
        evidence = f"The model nearly always reads label {', '.join(renamed[:3])}."
    return Check(
        name="labels in another order",
        found=found,
        evidence=evidence,
        advice="Both accuracies are then too low. Number the labels as in training; for class "
        "folders, give that order with --classes (ImageFolder sorts 10 before 2).",
    )
