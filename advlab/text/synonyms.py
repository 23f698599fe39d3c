"""The public synonym attack (§12.4). The algorithm is in algorithms/synonyms.py."""

import copy
from collections.abc import Callable, Iterable

from advlab.algorithms.synonyms import greedy as plain_greedy
from advlab.text import edits
from advlab.text.editor import LEAST_GAIN, Draft, Result, drafts_of
from advlab.text.querying import Classify, Labels, TextClassifier
from advlab.text.spans import Edit


def synonym_attack(
    classify: Classify, texts: Iterable[str], labels: Labels, synonyms: edits.WordTable
) -> list[Result]:
    """Swap words until `classify` leaves the label. `synonyms` is like {"good": ["decent"]}.

    It needs only the model's scores. No swap adds or removes a negation.
    """
    classifier = TextClassifier(classify)
    drafts = drafts_of(classifier, texts, labels, sources=[edits.synonyms(synonyms)])
    return [greedy(classifier, draft, every_swap) for draft in drafts]


def every_swap(draft: Draft) -> list[Edit]:
    """§12.1: what an attacker may do to a text is a set of rewrites that keep its meaning."""
    swaps = draft.offers(draft.words)
    return [swap for swap in swaps if edits.approved(draft.sources, draft.original, swap)]


def greedy(
    classifier: TextClassifier, draft: Draft, candidates: Callable[[Draft], list[Edit]]
) -> Result:
    """Attack one text. `draft` holds the text, its label and the swaps made so far.

    The score is the log odds of P(true label), which falls whenever P does, but does not round
    to 1 for a confident model. With a target, it is that of 1 - P(target).
    """
    queries = draft.queries

    def one_swap_away(current: Draft) -> list[Draft]:
        nonlocal queries
        current.queries = queries
        swaps = candidates(current)[: current.queries_left]
        queries = current.queries + len(swaps)  # finding the candidates may cost a query too
        if not swaps:
            return []
        answers = classifier([current.text_with(swap) for swap in swaps]).tolist()
        drafts = []
        for swap, logits in zip(swaps, answers, strict=True):
            swapped = copy.copy(current)
            swapped.make(swap, logits)
            drafts.append(swapped)
        return drafts

    last = plain_greedy(draft, one_swap_away, LEAST_GAIN)
    last.queries = queries
    return last.result()
