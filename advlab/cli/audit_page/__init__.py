"""An audit for its reader: the terminal's tables, and the HTML page."""

from collections.abc import Callable
from pathlib import Path

from advlab.auditing.report import CAVEAT, NORM_NAMES, Audit, with_interval
from advlab.demos.html import render_page
from advlab.demos.page import Curves, Images, Panel, Table

VERDICTS = {True: "FOUND", False: "no", None: "not run"}
ATTACKS_IN_WORDS = {
    "FGSM": "Takes one step along the gradient.",
    "PGD": "Takes several small steps along the gradient.",
    "EOT": "Follows the gradient's mean over the model's random draws.",
    "EOT, margin": "Does the same, aimed at the nearest wrong class.",
    "transfer": "Attacks another model, the surrogate, and tries the result on this one.",
    "strongest": "Tries several losses, starting points and a random search.",
    "Square": "Tries random squares, and keeps those that lower the true class's score.",
    "Square, targeted": "Does the same towards one wrong class at a time.",
    "HopSkipJump": "Starts from a misread image, and moves it closer using only the answers.",
    "checks": "Counts the successes of the further attacks that the checks make.",
}


def tables(report: Audit) -> list[Table]:
    attacks = [
        [name, f"{rate:.1%}", report.settings[name]] for name, rate in report.attacks.items()
    ]
    checks = [[check.name, VERDICTS[check.found], check.evidence] for check in report.checks]
    return [
        Table("Attacks, each on the survivors", ["attack", "accuracy left", "settings"], attacks),
        Table(
            f"Checks, on {len(report.sample)} images (a plain attack trusts the model's gradient)",
            ["problem", "found", "evidence"],
            checks,
        ),
    ]


def html(report: Audit, *, model: str, data: str, class_name: Callable[[int], str]) -> str:
    """The whole page. `model` and `data` say what was audited."""
    from advlab.demos.plots import render

    budgets, accuracies = zip(*report.curve, strict=True)
    curve = Curves(
        title="Accuracy under attack",
        x_label=f"{NORM_NAMES[report.norm]} budget eps",
        y_label="accuracy",
        x=budgets,
        series={"left by these attacks": accuracies},
    )
    examples = _examples(report, class_name)
    return render_page(
        Path(__file__).with_name("audit.html"),
        report=report,
        model=model,
        data=data,
        caveat=CAVEAT,
        with_interval=with_interval,
        budget_in_words=_budget_in_words(report),
        attacks_in_words=ATTACKS_IN_WORDS,
        verdicts=VERDICTS,
        curve=render(curve),
        curve_caption=_curve_caption(report),
        examples=render(examples) if examples.rows else None,
    )


def _budget_in_words(report: Audit) -> str:
    if report.norm == "linf":
        return (
            f"no pixel may change by more than {report.eps:.4g} on a scale from 0 to 1, which is "
            f"{255 * report.eps:.3g} of 255 levels. This way of measuring is called Linf."
        )
    return (
        f"the changes of all pixels, each on a scale from 0 to 1, may have a Euclidean length of "
        f"{report.eps:.4g}. This way of measuring is called L2."
    )


def _curve_caption(report: Audit) -> str:
    clean = report.clean_accuracy
    sentences = [
        f"The curve starts at the clean accuracy of {clean:.1%}, and passes "
        f"{report.robust_accuracy:.1%} at the audited eps of {report.eps:.4g}."
    ]
    halved = [eps for eps, accuracy in report.curve if accuracy <= clean / 2]
    if halved and clean > 0:
        sentences.append(f"Half of the right answers are lost by eps {halved[0]:.2g}.")
    if report.conclusive:
        sentences.append("The true curve can lie lower, but not higher.")
    else:
        sentences.append("The audit is inconclusive, so the true curve may lie far lower.")
    return " ".join(sentences)


def _examples(report: Audit, class_name: Callable[[int], str]) -> Images:
    rows = [
        [
            Panel(f"clean: {class_name(example.label)}", example.x),
            Panel("the change, magnified", example.x_adv - example.x, signed=True),
            Panel(f"attacked: {class_name(example.prediction)}", example.x_adv),
        ]
        for example in report.examples
        if example.x.ndim == 3 and len(example.x) in (1, 3)
    ]
    return Images(f"Changes within eps {report.eps:.4g}", rows)
