"""The sanity checks of lecture 8.2, read off the attacks' results."""

from collections import Counter

from torch import Tensor

from advlab.auditing.report import Check
from advlab.auditing.subject import DRAWS, VIEWS, Subject
from advlab.auditing.trials import FEW_QUERIES, Columns

GAP = 0.05  # one attack beats another if it leaves this much less accuracy,
Z = 2.5  # and the difference is this many standard errors (McNemar's test)
FLAT = 0.02  # share of inputs without a gradient that makes a finding
MOSTLY, AT_LEAST = 0.8, 4  # a label goes with another class if this share and number of inputs do

DISTRUST = "Do not quote a gradient attack's figure for this model"
COMPARISONS = {  # the attack that should be the weaker, the one that should win, and what to do
    "one step beats many": (
        "one step", "own ce",
        f"The gradient misleads away from x. {DISTRUST} without other losses and step sizes.",
    ),
    "black box beats white box": (
        "queries", "own white box",
        f"The gradients are masked. {DISTRUST}; attack it adaptively, or with more queries.",
    ),
    "transfer beats white box": (
        "surrogate", "own white box",
        f"Another model's gradients work better than its own. {DISTRUST}.",
    ),
}  # fmt: skip
ATTACKS = {
    "one step": "FGSM",
    "queries": f"PGD followed by {FEW_QUERIES} queries of Square",
    "surrogate": "Transfer",
    "own ce": "PGD",
    "own white box": "PGD with either loss",
}


def run_checklist(subject: Subject, every: Columns, sample: Columns) -> list[Check]:
    clean = float(every["clean"].mean())
    classes = subject.judge.traits.classes or max(2, int(every["y"].max()) + 1)
    outputs = f"The outputs are {subject.outputs}."
    remedy = " This audit attacked the logits inside the model." * subject.looks_inside
    return [
        _unbounded(sample.get("own stuck")),
        *(_comparison(name, sample) for name in COMPARISONS),
        _vanished(sample, subject.judge.traits.no_gradient),
        Check(
            "softmax outputs",
            subject.outputs == "probabilities",
            outputs,
            f"Return logits: an attack that applies a second softmax is much weaker.{remedy}",
        ),
        Check(
            "squashed outputs",
            subject.outputs in ("squashed scores", "labels or votes"),
            outputs,
            f"They hide how near an input is to the boundary, which protects nothing.{remedy}",
        ),
        Check(
            "randomised model",
            subject.randomised,
            "The model draws random numbers." if subject.randomised else "Repeated passes agree.",
            f"Average the gradient over the randomness (EOT). This audit used {VIEWS} draws a "
            f"gradient, and its accuracies are means over {DRAWS} fresh draws.",
        ),
        Check(
            "accuracy near chance",
            clean < min(0.6, 2 / classes),
            f"Clean accuracy is {clean:.1%} on {classes} classes.",
            "Check that the labels are the model's class indices, and that it takes pixels in "
            "[0, 1] and normalises them itself.",
        ),
        _order(every["y"].tolist(), every["clean prediction"].tolist()),
    ]


def doubt(subject: Subject, sample: Columns, robust: float, norm: str) -> str:
    """Why the figure cannot be trusted, or "" if it can. One near 0 is right in any case."""
    # Square Attack is nearly as strong as a gradient only under Linf, and on smooth scores.
    smooth = (
        subject.outputs in ("logits", "probabilities") and not subject.randomised and norm == "linf"
    )
    if robust <= GAP or (not subject.views and subject.judge.traits.no_gradient and smooth):
        return ""
    if not subject.views:
        return "the audit found no gradient to follow, and queries alone may miss much"
    if sample["flat"].maximum(sample["stuck"]).mean() > GAP:
        return "the best gradient that the audit found fails even with no limit on eps"
    others = [sample[name] for name in ("one step", "queries", "surrogate") if name in sample]
    if any(_beats(other, sample["white box"]) for other in others):
        return "a simpler attack beats the best gradient that the audit found"
    return ""


def _beats(weak: Tensor, strong: Tensor) -> bool:
    """Whether the attack that should be the weaker clearly fools more of the same inputs."""
    wins = strong - weak
    return bool(wins.mean() >= GAP and wins.sum() >= Z * wins.norm())


def _comparison(name: str, sample: Columns) -> Check:
    weak, strong, advice = COMPARISONS[name]
    if weak not in sample or strong not in sample:
        need = "a surrogate model" if strong in sample else "a gradient"
        return Check(name, None, f"It needs {need}.", advice)
    evidence = (
        f"{ATTACKS[weak]} leaves {sample[weak].mean():.1%} correct, "
        f"{ATTACKS[strong]} {sample[strong].mean():.1%}."
    )
    return Check(name, _beats(sample[weak], sample[strong]), evidence, advice)


def _unbounded(stuck: Tensor | None) -> Check:
    name = "unbounded attack fails"
    advice = (
        "Any input can be turned into one of another class, so it is the attack that fails. "
        "Look for a layer without a useful gradient."
    )
    if stuck is None:
        return Check(name, None, "It needs a gradient.", advice)
    evidence = f"With no limit on eps, PGD leaves {stuck.sum():.0f} of {len(stuck)} inputs correct."
    return Check(name, bool(stuck.sum() > 0.5), evidence, advice)


def _vanished(sample: Columns, no_gradient: str) -> Check:
    name = "vanished gradients"
    advice = "Replace the part without a gradient by the identity in the backward pass (BPDA)."
    if no_gradient:
        return Check(name, True, f"The model gives no gradient: {no_gradient.rstrip('.')}.", advice)
    ce, margin = float(sample["own flat ce"].mean()), float(sample["own flat"].mean())
    evidence = (
        f"The gradient is exactly zero for {ce:.1%} of the inputs with cross-entropy, "
        f"and for {margin:.1%} with the margin loss."
    )
    if margin < FLAT:
        advice = "The logits are so large that softmax saturates. Attack the margin instead."
    return Check(name, max(ce, margin) >= FLAT, evidence, advice)


def _order(labels: list[int], answers: list[int]) -> Check:
    """A weak model spreads its errors. One with another class order renames whole classes."""
    labelled, answered = Counter(labels), Counter(answers)
    renamed = [
        f"{label} as {answer}"
        for (label, answer), n in sorted(Counter(zip(labels, answers, strict=True)).items())
        if label != answer and n >= max(AT_LEAST, MOSTLY * max(labelled[label], answered[answer]))
    ]
    found = len(renamed) > 1
    evidence = f"The model nearly always reads label {', '.join(renamed[:3])}."
    return Check(
        "labels in another order",
        found,
        evidence if found else "No classes trade places.",
        "Both accuracies are then too low. Number the labels as in training; for class folders, "
        "give that order with --classes (ImageFolder sorts 10 before 2).",
    )
