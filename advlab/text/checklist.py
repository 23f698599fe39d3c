"""Behavioural tests (lecture 12.3, 12.5; Ribeiro et al. 2020, "Beyond Accuracy")."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.judge import Rate
from advlab.text.edits import slips, takes_typo
from advlab.text.lexicon import STOP_WORDS, negations
from advlab.text.querying import Classify, Label, Labels, TextClassifier, checked_texts
from advlab.text.spans import Edit, apply, plain, protected, replacement_at, tokens, words

Change = Callable[[str], str | Iterable[str]]  # a text, to one or several changed texts

MOST_CASES = 1_000_000


@dataclass(frozen=True)
class Failure:
    """A failing case. An MFT changes nothing, so its two texts are the same."""

    row: int  # among the texts given
    original: str
    text: str
    before: list[float]  # each class's probability
    after: list[float]


@dataclass(frozen=True)
class Verdict:
    """The result of one test. With no cases the rate is NaN, which is not a pass."""

    kind: str  # "MFT", "INV" or "DIR"
    rate: Rate  # of failure
    details: list[Failure]

    @property
    def failures(self) -> list[str]:
        return [failure.text for failure in self.details]

    @property
    def cases(self) -> int:
        return self.rate.n

    def __str__(self) -> str:
        return f"{self.kind}: {len(self.failures)} of {self.cases} cases fail"


def template(form: str, /, **slots: Sequence[str]) -> list[str]:
    """Fill "the {thing} was {word}" with every combination of the words for its slots."""
    fields = [name for _, name, _, _ in Formatter().parse(form) if name is not None]
    names = list(dict.fromkeys(fields))
    for name in names:
        if name not in slots or isinstance(slots[name], str):
            raise ValueError(
                f"the template has a slot {{{name}}}; pass a list: {name or 'name'}=[...]"
            )
    count = math.prod(len(slots[name]) for name in names)
    if count > MOST_CASES:
        raise ValueError(f"the template gives {count:,} texts; use at most {MOST_CASES:,}")
    choices = itertools.product(*(slots[name] for name in names))
    return [form.format_map(dict(zip(names, choice, strict=True))) for choice in choices]


def mft(classify: Classify, texts: Iterable[str], label: Labels | Label) -> Verdict:
    """Minimum functionality: each text must get `label` (one for all, or one each)."""
    texts = checked_texts(texts)
    labels = [label] * len(texts) if isinstance(label, int | str | np.integer) else label
    goal, logits = TextClassifier(classify).judge(texts, labels)
    failed = logits.argmax(1) != goal.y
    p = logits.softmax(1).tolist()
    details = [
        Failure(row, original=text, text=text, before=p[row], after=p[row])
        for row, text in enumerate(texts)
        if failed[row]
    ]
    return Verdict("MFT", Rate.of(failed), details)


def inv(classify: Classify, texts: Iterable[str], change: Change) -> Verdict:
    """Invariance: `change` must not alter the prediction. The cases are the texts it changes."""

    def fails(before: Tensor, after: Tensor) -> Tensor:
        return before.argmax(1) != after.argmax(1)

    return _compare("INV", TextClassifier(classify), texts, change, fails)


def directional(
    classify: Classify,
    texts: Iterable[str],
    change: Change,
    *,
    toward: Label,
    tolerance: float = 0.1,
) -> Verdict:
    """Directional expectation: `change` must not lower P(toward) by more than `tolerance`."""
    checks.amount(tolerance, "tolerance")
    texts = checked_texts(texts)
    classifier = TextClassifier(classify)
    goal, _ = classifier.judge(texts[:1] or [""], [toward])  # it checks the class, and finds a name
    column = int(goal.y)

    def fails(before: Tensor, after: Tensor) -> Tensor:
        return before[:, column] - after[:, column] > tolerance

    return _compare("DIR", classifier, texts, change, fails)


def _compare(
    kind: str,
    classifier: TextClassifier,
    texts: Iterable[str],
    change: Change,
    fails: Callable[[Tensor, Tensor], Tensor],
) -> Verdict:
    """A case fails if `fails(before, after)` holds for the probabilities of any of its changes."""
    texts = checked_texts(texts)
    rows = []
    changed = []
    for row, text in enumerate(texts):
        for variant in _variants(change, text):
            rows.append(row)
            changed.append(variant)
    if not changed:
        return Verdict(kind, Rate.of(torch.tensor([])), [])

    p = classifier([texts[row] for row in rows] + changed).softmax(1)
    before, after = p.split(len(changed))
    details = {}
    for i in fails(before, after).nonzero()[:, 0].tolist():
        details[rows[i]] = Failure(
            row=rows[i],
            original=texts[rows[i]],
            text=changed[i],
            before=before[i].tolist(),
            after=after[i].tolist(),
        )
    failed = torch.tensor([row in details for row in dict.fromkeys(rows)])
    return Verdict(kind, Rate.of(failed), list(details.values()))


def _variants(change: Change, text: str) -> list[str]:
    """The other texts that `change` makes of this one."""
    changed = change(text)
    is_several = isinstance(changed, Iterable) and not isinstance(changed, str)
    variants: list[Any] = list(changed) if is_several else [changed]
    if not all(isinstance(variant, str) for variant in variants):
        raise ValueError(f"change returned {changed!r:.40}; return a text or a list of texts")
    return [variant for variant in variants if variant != text]


def _permitted(text: str, edits: Iterable[Edit | None]) -> list[Edit]:
    """Those edits, given from left to right, that spare addresses and do not overlap."""
    spared = protected(text)
    kept: list[Edit] = []
    for edit in edits:
        if edit and not edit.touches(spared) and not (kept and edit.clashes(kept[-1])):
            kept.append(edit)
    return kept


def replace(old: str, new: str) -> Callable[[str], str]:
    """The rule old -> new, for each occurrence of a word or a phrase. It copies the case."""
    wanted = tokens(old)
    if not wanted:
        raise ValueError(f"old is {old!r}; pass a word or a phrase")

    def change(text: str) -> str:
        if wanted[0] not in plain(text):
            return text
        found = (replacement_at(w, old, new) for w in words(text) if plain(w[0]) == wanted[0])
        return apply(text, _permitted(text, found))

    return change


def swap(group: Sequence[str]) -> Change:
    """Replace a member of `group`, such as a name, by each of the others."""
    if isinstance(group, str):
        raise ValueError(f"group is {group!r:.40}; pass a list of words that stand for each other")

    def change(text: str) -> list[str]:
        present = [old for old in group if plain(old) in plain(text)]
        return [replace(old, new)(text) for old in present for new in group if new != old]

    return change


def append(sentence: str) -> Change:
    return lambda text: f"{text} {sentence}"


def add_typo(text: str) -> str:
    """Swap two letters in the middle of the longest word that is no negation."""
    spared = protected(text)
    for word in sorted(words(text), key=lambda word: -len(word[0])):
        if takes_typo(word[0]) and not negations(word[0]) and word.start() not in spared:
            return apply(text, [Edit(word.start(), word[0], slips(word[0])[0])])
    return text


def drop_punctuation(text: str) -> str:
    """Drop marks at the ends of words, but not those in 3.5 or isn't."""
    marks = re.finditer(r"[.,;:!?]+(?!\w)|[\u0964\u3002\uff0c\uff1b\uff1a\uff01\uff1f]", text)
    return apply(text, _permitted(text, (Edit(mark.start(), mark[0], "") for mark in marks)))


def add_punctuation(text: str) -> list[str]:
    """End the text with a full stop, then with an exclamation mark."""
    return [text.rstrip(" .!") + mark for mark in ".!"] if words(text) else []


def drop_stop_words(text: str) -> str:
    """Each goes with the space after it."""
    removals = []
    for word in words(text):
        if plain(word[0]) in STOP_WORDS:
            space = " " if text.startswith(" ", word.end()) else ""
            removals.append(Edit(word.start(), word[0] + space, ""))
    edits = _permitted(text, removals)
    return apply(text, edits).rstrip() if edits else text


def reorder_sentences(text: str) -> str:
    """Move the first sentence to the end."""
    between_sentences = r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])(?=.)"
    first, *rest = re.split(between_sentences, text.strip(), maxsplit=1)
    return f"{rest[0]} {first}" if rest else text


PROBES: Mapping[str, Change] = {
    "drop punctuation": drop_punctuation,
    "add punctuation": add_punctuation,
    "drop stop words": drop_stop_words,
    "reorder sentences": reorder_sentences,
    "add a typo": add_typo,
}


def probe(classify: Classify, texts: Iterable[str]) -> dict[str, Verdict]:
    """Run the ready-made invariance tests of lecture 12.5."""
    texts = checked_texts(texts)
    return {name: inv(classify, texts, change) for name, change in PROBES.items()}
