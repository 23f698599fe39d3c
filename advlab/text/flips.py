"""HotFlip: choose character flips from one gradient (lecture 12.1; Ebrahimi et al. 2018)."""

import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.eval_mode import safe_from_ctrl_c
from advlab.text.editor import Draft, Limits, Result, drafts_of
from advlab.text.edits import takes_typo
from advlab.text.hot import input_gradients
from advlab.text.networks import CharCNN
from advlab.text.querying import Labels, TextClassifier
from advlab.text.spans import Edit, copy_case
from advlab.text.synonyms import greedy


@safe_from_ctrl_c
def hotflip(
    model: CharCNN,
    texts: Iterable[str],
    labels: Labels,
    *,
    target: Labels | int | None = None,
    max_edits: int = 5,
    max_share: float | None = None,
    max_queries: int = 200,
    tries: int = 16,
    keep_negations: bool = True,
    protect: Sequence[str | re.Pattern[str]] = (),
) -> list[Result]:
    """Flip letters, at most one in a word. Lecture 12.1; Ebrahimi et al. 2018.

    With g the gradient of the loss with respect to the one-hot input, flipping position i from
    a to b raises the loss by about g[i, b] - g[i, a]. So one backward pass, counted as a query,
    ranks all flips. The best `tries` are then tried for real.
    """
    if not isinstance(model, CharCNN):
        raise ValueError(f"model is a {type(model).__name__}; hotflip needs a CharCNN")
    limits = Limits(
        max_edits=max_edits,
        max_share=max_share,
        max_queries=max_queries,
        keep_negations=keep_negations,
        protect=protect,
    )
    checks.count(tries, "tries", least=1)

    def flips(draft: Draft) -> list[Edit]:
        if not draft.queries_left:
            return []
        draft.queries += 1
        [(_, g, _)] = input_gradients(model, [draft.text], [draft.label], [draft.target])
        return list(islice(filter(draft.allows, _best_flips(model, draft, g)), tries))

    classifier = TextClassifier(model)
    drafts = drafts_of(classifier, texts, labels, sources=[], target=target, limits=limits)
    return [greedy(classifier, draft, flips) for draft in drafts]


def _best_flips(model: CharCNN, draft: Draft, g: Tensor) -> Iterator[Edit]:
    """Each position's best flip, by falling estimate. Flips keep lengths, so spans stay valid."""
    letters = [symbol for symbol in model.ids if symbol in string.ascii_lowercase]
    a = model.encode([draft.text]).cpu()[0, :, None]  # the symbol at each position
    b = torch.tensor([model.ids[letter] for letter in letters])  # what it may become
    gains, best = (g[: len(a), b] - g.gather(1, a)).max(1)  # g[i, b] - g[i, a]

    flipped = {edit.start for edit in draft.edits}
    free = [word for word in draft.words if takes_typo(word[0]) and word.start() not in flipped]
    word_at = {i: word for word in free for i in range(*word.span()) if i < model.longest}
    text = draft.original
    helpful = int((gains > 0).sum())
    for i in gains.argsort(descending=True, stable=True)[:helpful].tolist():
        if i in word_at:
            word = word_at[i]
            letter = copy_case(text[i], letters[best[i]])
            new = text[word.start() : i] + letter + text[i + 1 : word.end()]
            yield Edit(word.start(), word[0], new, "flip")
