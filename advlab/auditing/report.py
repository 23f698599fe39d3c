"""What an audit found, as data and in words."""

from dataclasses import dataclass

from torch import Tensor

from advlab.core.judge import Rate

NORM_NAMES = {"linf": "Linf", "l2": "L2"}
CAVEAT = "Robust accuracy is an upper bound: a stronger attack can only lower it."

# What each finding says about the model or its data, for a reader who knows none of the names.
WRONG_SET_UP = {
    "accuracy near chance": "is little better than guessing even without an attack",
    "labels in another order": "seems to number its classes in another order than the labels",
}
MASKS = {
    "vanished gradients": "gives a gradient that is zero or missing",
    "softmax outputs": "returns probabilities instead of raw scores",
    "squashed outputs": "hides its raw scores",
    "randomised model": "answers differently from one call to the next",
}
OTHER_MASK = "gives a gradient that points the wrong way"  # if only its symptoms were found


@dataclass(frozen=True)
class Check:
    """One line of the checklist. `name` is the problem that it looks for."""

    name: str
    found: bool | None  # None if the check could not be run
    evidence: str
    advice: str


@dataclass(frozen=True)
class Record:
    """What became of one input. A randomised model's predictions are its most frequent ones."""

    index: int
    label: int
    clean_prediction: int
    prediction: int
    attack: str | None  # the one that broke it; None if it survived, or was wrong already


@dataclass(frozen=True)
class Example:
    """An input that the model got right, and the change that fooled it."""

    x: Tensor
    x_adv: Tensor
    label: int
    prediction: int


@dataclass(frozen=True, repr=False)
class Audit:
    eps: float
    norm: str
    seed: int
    access: str  # "white box", or what kind of black box
    workaround: str  # what its attacks did that ordinary ones do not
    doubt: str  # why the audit is inconclusive, if it is
    clean_accuracy: Rate
    robust_accuracy: Rate  # the worst case for each input; `.interval` is its 95% interval
    plain_accuracy: Rate | None  # of the sample, under PGD with the model's own gradient
    attacks: dict[str, Rate]  # the accuracy that is left after each attack, in their order
    settings: dict[str, str]  # of each attack
    checks: list[Check]
    sample: list[int]  # the inputs behind the checks and the curve
    records: list[Record]
    robust: Tensor  # (N,): 0 or 1; for a randomised model, a share of draws
    distances: Tensor | None  # (N,): the smallest success found; None if randomised
    curve: list[tuple[float, float]]  # (eps, accuracy)
    examples: list[Example]
    x_adv: Tensor | None  # the very inputs that were judged, with `keep_images`

    @property
    def conclusive(self) -> bool:
        """False where the audit could not get past the model's masking."""
        return not self.doubt

    @property
    def findings(self) -> list[Check]:
        """The checks that found a problem. Empty for a healthy model."""
        return [check for check in self.checks if check.found]

    @property
    def threat_model(self) -> str:
        return (
            f"{self.access}, untargeted, {NORM_NAMES[self.norm]} eps {self.eps:.4g}, pixels in "
            f"[0, 1]; n = {len(self.records)}, checks and curve on {len(self.sample)} of them, "
            f"seed {self.seed}; an input that is wrong without an attack counts as wrong"
        )

    @property
    def verdict(self) -> str:
        if self.conclusive:
            return f"Robust accuracy: {with_interval(self.robust_accuracy)}"
        return (
            f"Inconclusive: {self.doubt}. These attacks leave {self.robust_accuracy:.1%}, but the "
            "true robust accuracy may be far lower. Audit the model without its defence too."
        )

    @property
    def headline(self) -> str:
        """The conclusion in one sentence."""
        if not self.conclusive:
            return (
                "Inconclusive: the model misleads attacks in a way that the audit did not get "
                "past, so its robust accuracy is unknown."
            )
        if self._problems(WRONG_SET_UP):
            return "Check the labels and the pixel range first: the model does not fit this data."
        if self._masked:
            return (
                "The model can mislead ordinary attacks, but the audit got past that. Under "
                f"attack, the model is right on {self.robust_accuracy:.1%} of the inputs."
            )
        return (
            f"The model is right on {self.clean_accuracy:.1%} of the inputs, and on "
            f"{self.robust_accuracy:.1%} under attack."
        )

    @property
    def explanation(self) -> dict[str, str]:
        """What is wrong, whether the audit got past it, which number to quote and what to do."""
        parts = {}
        if self.findings or not self.conclusive:
            parts["What is wrong"] = self._what_is_wrong()
        if self._masked:
            parts["What the audit did"] = self._what_it_did()
        parts["Which number to quote"] = self._what_to_quote()
        if self.findings or not self.conclusive:
            parts["What to do"] = self._what_to_do()
        return parts

    @property
    def _masked(self) -> bool:
        misleads = any(finding.name not in WRONG_SET_UP for finding in self.findings)
        return misleads or not self.conclusive

    def _problems(self, words: dict[str, str]) -> str:
        return ", and ".join(words[f.name] for f in self.findings if f.name in words)

    def _what_is_wrong(self) -> str:
        sentences = []
        if self._problems(WRONG_SET_UP):
            sentences.append(f"The model {self._problems(WRONG_SET_UP)}.")
        if self._masked:
            sentences.append(
                "Ordinary attacks follow a model's gradient, which tells how to change each pixel "
                f"to do most harm. This model {self._problems(MASKS) or OTHER_MASK}. So they can "
                "fail although it is no safer, which is called gradient masking."
            )
        return " ".join(sentences)

    def _what_it_did(self) -> str:
        if self.conclusive:
            return f"It got past the masking. Its attacks {self.workaround}."
        return f"It did not get past the masking: {self.doubt}."

    def _what_to_quote(self) -> str:
        if not self.conclusive:
            return (
                f"None. These attacks leave {self.robust_accuracy:.1%} correct, but the true "
                "robust accuracy may be far lower."
            )
        if self._problems(WRONG_SET_UP):
            return "None yet. If the data is set up wrongly, both accuracies are too low."
        budget = f"{NORM_NAMES[self.norm]} eps {self.eps:.4g}"
        quote = f"Quote a robust accuracy of {self.robust_accuracy:.1%} at the budget {budget}."
        if not self._masked:
            return f"{quote} The checks found no sign that the attacks were misled."
        if self.plain_accuracy is None:
            return quote
        return (
            f"{quote} Plain PGD, the usual attack, leaves {self.plain_accuracy:.1%} of the "
            f"{len(self.sample)} checked inputs correct, but on this model it is not a fair test."
        )

    def _what_to_do(self) -> str:
        if self._problems(WRONG_SET_UP):
            return "Follow the advice under the findings, and run the audit again."
        if not self.conclusive:
            return (
                "Audit the model without its defence, as a PyTorch module that returns raw scores, "
                "or give a similar model as a surrogate. The defence itself needs an attack that "
                "is designed for it."
            )
        return (
            "Judge the model and its defence by the audit's number alone. Before you attack it "
            "with other tools, follow the advice under the findings."
        )

    def __str__(self) -> str:
        lines = [self.headline]
        lines += [f"{topic}: {text}" for topic, text in self.explanation.items()]
        if self.conclusive:
            lines.append(self.verdict)
        lines.append(f"Clean accuracy:  {with_interval(self.clean_accuracy)}")
        lines.append(f"Threat model: {self.threat_model}")
        lines.append(CAVEAT)
        lines += [f"Finding: {f.name}. {f.evidence} {f.advice}" for f in self.findings]
        if not self.findings:
            lines.append("No findings.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        robust = f"robust {self.robust_accuracy:.1%}" if self.conclusive else "inconclusive"
        return (
            f"Audit({robust} at {NORM_NAMES[self.norm]} eps {self.eps:.4g}, clean "
            f"{self.clean_accuracy:.1%}, n = {len(self.records)}, "
            f"findings: {', '.join(finding.name for finding in self.findings) or 'none'})"
        )

    def _repr_markdown_(self) -> str:
        headline, *rest = str(self).replace("<", "&lt;").splitlines()
        return "\n".join([f"**{headline}**", "", *(f"- {line}" for line in rest)])


def with_interval(rate: Rate) -> str:
    low, high = rate.interval
    return f"{rate:.1%} (95% interval {low:.1%} to {high:.1%})"
