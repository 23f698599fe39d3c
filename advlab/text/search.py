"""The text attack: edit the hottest words first (lecture 12.4; Liang et al. 2018)."""

from collections.abc import Iterable, Sequence
from itertools import islice

from advlab import checks
from advlab.text.editor import Draft, Limits, Result, greedy_edit
from advlab.text.edits import Source, default_edits
from advlab.text.querying import Classify, Labels, TextClassifier, checked_goal, checked_texts
from advlab.text.spans import Edit, words


def attack(
    classify: Classify,
    texts: Iterable[str],
    labels: Labels,
    *,
    target: Labels | int | None = None,
    edits: Sequence[Source] | None = None,
    max_edits: int = 5,
    max_share: float | None = None,
    max_queries: int = 500,
    tries: int | None = 16,
    keep_negations: bool = True,
) -> list[Result]:
    """Edit each text until `classify` leaves its label or, with `target`, gives that class."""
    texts = checked_texts(texts)
    goal = checked_goal(texts, labels, target)
    limits = Limits(max_edits, max_share, max_queries, keep_negations)
    if tries is not None:
        checks.count(tries, "tries", least=1)
    sources = default_edits() if edits is None else edits
    classifier = TextClassifier(classify, goal)

    def propose(drafts: list[Draft]) -> list[list[Edit]]:
        for d in drafts:
            if not d.promise:
                d.promise = {e: 0.0 for s in sources for e in s(d.original, words(d.original), 0)}
        ranked = (sorted(d.promise, key=d.promise.__getitem__, reverse=True) for d in drafts)
        return [list(islice(filter(d.may_try, r), tries)) for d, r in zip(drafts, ranked, strict=False)]

    return greedy_edit(classifier, texts, goal, propose, limits)
