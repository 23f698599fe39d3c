"""Semantically equivalent adversarial rules (lecture 12.2; Ribeiro et al. 2018).

The paper finds paraphrases by back-translation and has people confirm them. Here they come from
a table or a language model, and whether a rule keeps the meaning is for its reader to judge.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.judge import Rate
from advlab.text.checklist import inv, replace
from advlab.text.edits import Source, WordTable, approved, synonyms
from advlab.text.lexicon import SYNONYMS, negations
from advlab.text.querying import Classify, Labels, TextClassifier, checked_labels, checked_texts
from advlab.text.spans import Edit, plain, words


@dataclass(frozen=True)
class Rule:
    """old -> new. It flipped `flips` of the `cases` correct predictions to which it applied."""

    old: str
    new: str
    flips: int
    cases: int

    def __call__(self, text: str) -> str:
        return replace(self.old, self.new)(text)

    def __str__(self) -> str:
        return f"{self.old} -> {self.new}"


@dataclass(frozen=True)
class _Case:
    """A rule, applied to the text in one row."""

    rule: tuple[str, str]
    row: int
    edit: Edit  # which suggested the rule
    changed: str


def mine(
    classify: Classify,
    texts: Iterable[str],
    labels: Labels,
    *,
    table: WordTable | Source = SYNONYMS,
    top: int = 10,
    keep_negations: bool = True,
) -> list[Rule]:
    """Rank rules so that each flips the most correct predictions that no earlier one flips.

    A rule is tried in the texts where `table` offers it: wherever its word occurs or, for a source
    such as `english.RealWords()`, where it fits the context.
    """
    checks.count(top, "top", least=1)
    texts, y = _correct(classify, texts, labels)
    source = table if callable(table) else synonyms(table)
    cases = [
        case
        for row, text in enumerate(texts)
        for case in _cases(source, row, text, y[row], keep_negations)
    ]
    predictions = TextClassifier(classify)([case.changed for case in cases]).argmax(1).tolist()
    applied = Counter(case.rule for case in cases)
    flipped: dict[tuple[str, str], set[int]] = defaultdict(set)
    for case, prediction in zip(cases, predictions, strict=True):
        if prediction != y[case.row] and approved([source], texts[case.row], case.edit):
            flipped[case.rule].add(case.row)

    rules: list[Rule] = []
    covered: set[int] = set()
    while len(rules) < top and any(rows - covered for rows in flipped.values()):
        best = max(flipped, key=lambda rule: len(flipped[rule] - covered))
        covered |= flipped[best]
        rules.append(Rule(*best, flips=len(flipped[best]), cases=applied[best]))
    return rules


def _cases(
    source: Source, row: int, text: str, label: int, keep_negations: bool
) -> Iterator[_Case]:
    """A case for each replacement that the source offers in this text."""
    offered = {}
    for edit in source(text, words(text), label):
        if edit.old:
            old = " ".join(plain(edit.old).split())
            offered[old, plain(edit.new)] = edit
    for (old, new), edit in offered.items():
        if keep_negations and len(negations(old)) != len(negations(new)):
            continue
        changed = replace(old, new)(text)
        if changed != text:
            yield _Case((old, new), row, edit, changed)


def augment(
    texts: Iterable[str], labels: Labels, rules: Sequence[Rule]
) -> tuple[list[str], Tensor]:
    """Training data for the repair: the texts, then each rule's rewrites, under the same labels."""
    texts = checked_texts(texts)
    y = checked_labels(labels, len(texts))
    augmented = list(texts)
    rows = list(range(len(texts)))
    for rule in rules:
        for row, text in enumerate(texts):
            rewritten = rule(text)
            if rewritten != text:
                augmented.append(rewritten)
                rows.append(row)
    return augmented, y[rows]


def flip_rate(
    classify: Classify, texts: Iterable[str], labels: Labels, rules: Sequence[Rule]
) -> Rate:
    """Of the correct predictions to which a rule applies, the share that some rule flips."""
    texts, _ = _correct(classify, texts, labels)
    return inv(classify, texts, lambda text: [rule(text) for rule in rules]).rate


def _correct(
    classify: Classify, texts: Iterable[str], labels: Labels
) -> tuple[list[str], list[int]]:
    texts = checked_texts(texts)
    goal, logits = TextClassifier(classify).judge(texts, labels)
    (rows,) = torch.where(logits.argmax(1) == goal.y)
    return [texts[row] for row in rows.tolist()], goal.y[rows].tolist()
