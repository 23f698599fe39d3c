"""A text while it is being edited, the limits on that, and the result."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from advlab.core import checks
from advlab.text.edits import TYPO_KINDS, Source
from advlab.text.lexicon import negations
from advlab.text.querying import Label, Labels, TextClassifier, checked_texts
from advlab.text.spans import Edit, Word, apply, diff, protected, tokens, words

Logits = list[float]

LEAST_GAIN = 1e-4  # a smaller change of the logits may be rounding alone
WORDS_A_TYPO = 5  # with more typos than one in five words, a text is hard to read


def likeliest(scores: Sequence[float]) -> int:
    return scores.index(max(scores))


@dataclass(frozen=True)
class Result:
    """One attacked text. A failure holds the best attempt. Kept meaning is not verified."""

    original: str
    text: str
    edits: tuple[Edit, ...]
    label: int
    target: int | None
    success: bool  # also true, with no edits, if the original already met the goal
    queries: int
    before: tuple[float, ...]  # each class's probability
    after: tuple[float, ...]

    @property
    def first_prediction(self) -> int:
        return likeliest(self.before)

    @property
    def prediction(self) -> int:
        return likeliest(self.after)

    @property
    def was_correct(self) -> bool:
        return self.first_prediction == self.label

    @property
    def flipped(self) -> bool:
        """Whether the edits turned a right answer into the wrong one that was asked for."""
        return self.was_correct and self.success

    @property
    def outcome(self) -> str:
        """An inserted phrase may be an opinion, so that the new prediction is the right one."""
        if not self.was_correct:
            return "already wrong"
        if not self.success:
            return "failed"
        if any(not edit.old for edit in self.edits):
            return "flipped by insertion, which may change the true label"
        return "flipped"

    @property
    def diff(self) -> str:
        return diff(self.original, self.edits)


@dataclass(frozen=True)
class Limits:
    """The threat model: what may be done to one text."""

    max_edits: int = sys.maxsize
    max_share: float | None = None  # of its words
    max_queries: int = sys.maxsize
    keep_negations: bool = True
    protect: Sequence[str | re.Pattern[str]] = ()

    def __post_init__(self) -> None:
        checks.count(self.max_edits, "max_edits")
        checks.count(self.max_queries, "max_queries", least=1)
        if self.max_share is not None:
            checks.share(self.max_share, "max_share")

    def patterns(self) -> list[re.Pattern[str]]:
        given = [self.protect] if isinstance(self.protect, str | re.Pattern) else self.protect
        try:
            return [re.compile(pattern) for pattern in given]
        except (re.error, TypeError) as error:
            raise ValueError(f"protect needs a list of regular expressions: {error}") from None


@dataclass
class Draft:
    """One text while it is being edited."""

    original: str
    label: int
    target: int | None
    clean: Logits  # of the original
    sources: Sequence[Source]
    limits: Limits

    def __post_init__(self) -> None:
        self.logits = self.clean  # of the text as it stands
        self.protected = protected(self.original, self.limits.patterns())
        self.words = [word for word in words(self.original) if word.start() not in self.protected]
        self.edits: dict[Edit, float] = {}  # those made, with what each gained
        self.queries = 1
        words_a_typo = WORDS_A_TYPO if self.limits.max_share is None else 1
        self.most_typos = min(self.limits.max_edits, math.ceil(len(self.words) / words_a_typo))

    @property
    def text(self) -> str:
        return apply(self.original, self.edits)

    @property
    def queries_left(self) -> int:
        return self.limits.max_queries - self.queries

    @property
    def toward(self) -> int:
        """The target, or else the likeliest wrong class."""
        if self.target is not None:
            return self.target
        wrong = [c for c in range(len(self.logits)) if c != self.label]
        return max(wrong, key=lambda c: self.logits[c])

    @property
    def fooled(self) -> bool:
        if self.edits:
            return self.fooled_by(self.logits)
        prediction = likeliest(self.clean)
        return prediction != self.label if self.target is None else prediction == self.target

    def fooled_by(self, logits: Logits) -> bool:
        """Whether these logits meet the goal by more than rounding."""
        if self.target is None:
            return max(_others(logits, self.label)) - logits[self.label] > LEAST_GAIN
        return logits[self.target] - max(_others(logits, self.target)) > LEAST_GAIN

    @property
    def score(self) -> float:
        return self.score_of(self.logits)

    def score_of(self, logits: Logits) -> float:
        """What the attacker lowers: the log odds of the label, or those against the target."""
        if self.target is None:
            return logits[self.label] - _logsumexp(_others(logits, self.label))
        return _logsumexp(_others(logits, self.target)) - logits[self.target]

    def offers(self, chosen: Sequence[Word]) -> list[Edit]:
        """The edits of the chosen words that the limits allow, from each source in turn."""
        offered = (source(self.original, chosen, self.toward) for source in self.sources)
        edits = dict.fromkeys(edit for turn in zip_longest(*offered) for edit in turn if edit)
        return list(filter(self.allows, edits))

    def allows(self, edit: Edit) -> bool:
        return (
            edit.new != edit.old
            and edit not in self.edits
            and not edit.touches(self.protected)
            and self._fits([edit])
            and not self._repeats(edit)
            and not (self.limits.keep_negations and negations(edit.old) != negations(edit.new))
        )

    def text_with(self, edit: Edit) -> str:
        return apply(self.original, [*self._kept_beside(edit), edit])

    def make(self, edit: Edit, logits: Logits) -> None:
        """Make an edit, given the logits of `text_with(edit)`."""
        kept = {made: self.edits[made] for made in self._kept_beside(edit)}
        gain = self.score_of(self.clean) - self.score_of(logits) - sum(kept.values())
        self.edits = kept | {edit: gain}
        self.logits = logits

    def result(self) -> Result:
        return Result(
            original=self.original,
            text=self.text,
            edits=tuple(sorted(self.edits)),
            label=self.label,
            target=self.target,
            success=self.fooled,
            queries=self.queries,
            before=_softmax(self.clean),
            after=_softmax(self.logits),
        )

    def _kept_beside(self, edit: Edit) -> list[Edit]:
        """A new edit displaces those at its place and, at a cap, those that gained least."""
        kept = [made for made in self.edits if not made.clashes(edit)]
        kept.sort(key=lambda made: self.edits[made])
        while not self._fits([*kept, edit]):
            kept.pop(0)
        return kept

    def _repeats(self, edit: Edit) -> bool:
        """Inserting the same words twice, or making "dull and dull", would be conspicuous."""
        conspicuous = not edit.old or edit.kind == "real word"
        return conspicuous and any(tokens(made.new) == tokens(edit.new) for made in self.edits)

    def _fits(self, edits: list[Edit]) -> bool:
        typos = sum(edit.kind in TYPO_KINDS for edit in edits)
        if len(edits) > self.limits.max_edits or typos > self.most_typos:
            return False
        if self.limits.max_share is None:
            return True
        changed_words = sum(edit.size for edit in edits)
        return changed_words <= self.limits.max_share * len(self.words) + 1e-9


def drafts_of(
    classifier: TextClassifier,
    texts: Iterable[str],
    labels: Labels,
    sources: Sequence[Source],
    target: Labels | Label | None = None,
    limits: Limits | None = None,
) -> Iterator[Draft]:
    """Check the texts and labels, and classify each text as it is."""
    texts = checked_texts(texts)
    limits = limits or Limits()
    special = map(re.escape, getattr(classifier.classify, "special_tokens", ()))
    limits = replace(limits, protect=[*limits.patterns(), *special])
    goal, logits = classifier.judge(texts, labels, target)
    targets = [None] * len(texts) if goal.target is None else goal.target.tolist()
    rows = zip(texts, goal.y.tolist(), targets, logits.tolist(), strict=True)
    for text, label, aim, clean in rows:
        yield Draft(text, label, aim, clean, sources=sources, limits=limits)


def _others(logits: Logits, index: int) -> Logits:
    return logits[:index] + logits[index + 1 :]


def _softmax(logits: Logits) -> tuple[float, ...]:
    total = _logsumexp(logits)
    return tuple(math.exp(z - total) for z in logits)


def _logsumexp(logits: Logits) -> float:
    top = max(logits)
    return top + math.log(sum(math.exp(z - top) for z in logits))
