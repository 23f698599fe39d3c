"""The text attack: edit the hottest words first (lecture 12.4; Liang et al. 2018)."""

import math
import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from advlab.core import checks
from advlab.text.editor import LEAST_GAIN, Draft, Limits, Logits, Result, drafts_of
from advlab.text.edits import TYPO_KINDS, Source, approved, default_edits
from advlab.text.hot import gradient_heat
from advlab.text.querying import BATCH, Classify, Label, Labels, TextClassifier, checked_texts
from advlab.text.spans import Edit, Word, apply, blank
from advlab.text.synonyms import every_swap, greedy

Value = TypeVar("Value")
Asking = Generator[list[str], list[Logits], Value]  # yields texts, and is sent their logits

HEATS = ("alone", "blanking", "gradient")
SHORT_TEXT = 48  # words; a longer text is first blanked in stretches,
STRETCHES = 16  # of which there are so many
CHARACTERS_TOGETHER = 200_000  # of the texts that are attacked at once, to bound the memory
LONGEST_WORD = 40  # answers for texts this short are kept, since many searches ask for them
ALONE_A_TRY = 6  # replacements classified on their own; together they cost about one sentence
REVISITED = 3  # so many of the hottest words get more turns,
TRIES_A_WORD = 12  # for about so many tries each
WORTH_A_WORD = 0.01  # of the score; a smaller gain is not worth the slow check of a swap's meaning
FLAT = 80  # a score so high means a probability of exactly 1, which no single edit may lower
HOPELESS = 0.35  # with one try, a text is given up if its typos leave this much of its score


def attack(
    classify: Classify,
    texts: Iterable[str],
    labels: Labels,
    *,
    target: Labels | Label | None = None,
    edits: Sequence[Source] | None = None,
    max_edits: int = 5,
    max_share: float | None = None,
    max_queries: int = 1000,
    tries: int | None = 1,
    heat: str = "alone",
    keep_negations: bool = True,
    protect: Sequence[str | re.Pattern[str]] = (),
) -> list[Result]:
    """Edit each text until `classify` leaves its label or, with `target`, gives that class.

    This is our own search, after Liang et al. 2018. Words are ranked by `heat`: classified "alone",
    by "blanking" each in the text, or by the "gradient". Each round takes the next hottest, tries
    their `tries` most promising edits in the text, and keeps the best if it helps. `tries=None`
    runs the lecture's search instead, which tries every edit in every round.

    `edits` lists the sources of edits (see `advlab.text.edits`). A text gets at most `max_edits`
    edits and `max_queries` queries. Typos go in at most one word of five, unless `max_share` sets
    the share of words that edits of any kind may change. Addresses, special tokens and whatever
    the regular expressions in `protect` match are left alone.
    """
    limits = Limits(
        max_edits=max_edits,
        max_share=max_share,
        max_queries=max_queries,
        keep_negations=keep_negations,
        protect=protect,
    )
    checks.choice(heat, "heat", HEATS)
    sources = default_edits() if edits is None else edits
    if not isinstance(sources, Sequence) or not all(map(callable, sources)):
        raise ValueError(f"edits is {edits!r:.60}; pass a list such as [edits.synonyms(table)]")
    texts = checked_texts(texts)
    classifier = TextClassifier(classify)
    drafts = drafts_of(classifier, texts, labels, sources, target=target, limits=limits)
    if tries is None:
        return [greedy(classifier, draft, every_swap) for draft in drafts]
    checks.count(tries, "tries", least=1)
    tries = max([tries, *(getattr(source, "least_tries", 1) for source in sources)])
    results: list[Result] = []
    known: dict[str, Logits] = {}
    together = min(BATCH, CHARACTERS_TOGETHER // max([1, *map(len, texts)]))
    while group := list(islice(drafts, together)):
        live = [draft for draft in group if not draft.fooled and draft.queries_left]
        heats: Sequence[np.ndarray | str] = [heat] * len(live)
        if heat == "gradient":
            heats = gradient_heat(
                classifier.classify,
                texts=[draft.original for draft in live],
                labels=[draft.label for draft in live],
                targets=[draft.target for draft in live],
            )
        searches = [_TextSearch(draft, tries).run(h) for draft, h in zip(live, heats, strict=True)]
        _run_together(classifier, searches, known)
        results += [draft.result() for draft in group]
    return results


def _run_together(
    classifier: TextClassifier, searches: list[Asking[None]], known: dict[str, Logits]
) -> None:
    """Send the questions of many searches to the model together."""
    answers: dict[Asking[None], Any] = dict.fromkeys(searches)
    while answers:
        questions = {}
        for search, answer in answers.items():
            with suppress(StopIteration):
                questions[search] = search.send(answer)
        new = [text for asked in questions.values() for text in asked if text not in known]
        told = dict(zip(new, classifier(new).tolist(), strict=True))
        known.update((text, told[text]) for text in told if len(text) <= LONGEST_WORD)
        answers = {
            search: [told.get(text) or known[text] for text in asked]
            for search, asked in questions.items()
        }


class _TextSearch:
    """The search for one text. Its methods ask the model by yielding a list of texts."""

    def __init__(self, draft: Draft, tries: int) -> None:
        self.draft = draft
        self.tries = tries
        self.answers = {draft.original: draft.clean}
        self.tried: set[Edit] = set()

    def run(self, heat: np.ndarray | str) -> Asking[None]:
        """`heat` is a number for each character, or the name of a way to ask the model for it."""
        draft = self.draft
        waiting = draft.words
        while waiting and draft.queries_left:
            if isinstance(heat, str):
                chosen, waiting = yield from self.hottest_stretches(waiting)
                ranked = yield from self.hottest_first(chosen, heat)
            else:
                draft.queries += 1
                ranked = sorted(waiting, key=lambda word: -heat[word.start() : word.end()].max())
                waiting = []
            revisits = 0 if waiting else max(1, TRIES_A_WORD // self.tries)
            for visit in range(1 + revisits):
                for word in ranked:
                    if self.is_hopeless(visit):
                        return
                    yield from self.edit(word)
                    if draft.fooled:
                        yield from self.undo_needless_edits()
                        return
                ranked = list(islice(filter(self.untried, ranked), REVISITED))

    def untried(self, word: Word) -> list[Edit]:
        offers = self.draft.offers([word]) if self.draft.queries_left else []
        return [edit for edit in offers if edit not in self.tried]

    def is_hopeless(self, visit: int) -> bool:
        """Typos are many and much alike, so a search with one try does not go through them all."""
        draft = self.draft
        typos = sum(edit.kind in TYPO_KINDS for edit in draft.edits)
        if self.tries > 1 or typos == 0 or draft.score >= FLAT:
            return False
        is_far = draft.score > HOPELESS * draft.score_of(draft.clean) > 0
        is_spent = typos >= draft.most_typos > 1  # a text with room for one is short, and cheap
        return visit > 1 or (is_spent and is_far)

    def scores(self, texts: list[str], share: float = 1) -> Asking[dict[str, float]]:
        """Score as many of the texts as `share` of the remaining queries allows."""
        new = [text for text in dict.fromkeys(texts) if text not in self.answers]
        new = new[: int(share * self.draft.queries_left)]
        if new:
            self.draft.queries += len(new)
            logits = yield new
            self.answers.update(zip(new, logits, strict=True))
        answered = [text for text in texts if text in self.answers]
        return {text: self.draft.score_of(self.answers[text]) for text in answered}

    def hottest_stretches(self, words: list[Word]) -> Asking[tuple[list[Word], list[Word]]]:
        """Blank whole stretches and keep the hottest quarter, until few words remain.

        Returns those words, and the others.
        """
        chosen = words
        while len(chosen) > SHORT_TEXT and self.draft.queries_left > 4:
            size = math.ceil(len(chosen) / min(STRETCHES, self.draft.queries_left // 2))
            stretches = [chosen[first : first + size] for first in range(0, len(chosen), size)]
            blanked = [blank(self.draft.original, stretch) for stretch in stretches]
            left = yield from self.scores(blanked)
            order = sorted(range(len(stretches)), key=lambda i: left[blanked[i]])
            chosen = [word for i in order[: math.ceil(len(order) / 4)] for word in stretches[i]]
        taken = set(chosen)
        return chosen, [word for word in words if word not in taken]

    def hottest_first(self, words: list[Word], heat: str) -> Asking[list[Word]]:
        """A word on its own is cheap to classify, and says how far it speaks for the label."""
        if heat == "alone":
            asked = {word: word[0] for word in words}
            sign = -1  # a hot word has a high score on its own
        else:
            asked = {word: blank(word.string, [word]) for word in words}
            sign = 1  # and the text has a low score without it
        scores = yield from self.scores(list(asked.values()), share=0.5)
        coldness = {text: sign * score for text, score in scores.items()}
        return sorted(words, key=lambda word: coldness.get(asked[word], math.inf))

    def edit(self, word: Word) -> Asking[None]:
        """Try the most promising edits of this word in the text, and keep the best."""
        draft = self.draft
        offers = self.untried(word)
        if len(offers) > self.tries:
            unknown = [edit.new for edit in offers if edit.new not in self.answers]
            yield from self.scores(unknown[: ALONE_A_TRY * self.tries], share=0.5)
            alone = yield from self.scores([edit.new for edit in offers], share=0)
            offers.sort(key=lambda edit: alone.get(edit.new, math.inf))
        rewrites = {draft.text_with(edit): edit for edit in offers[: self.tries]}
        self.tried.update(rewrites.values())
        scores = yield from self.scores(list(rewrites))
        for text in sorted(scores, key=lambda text: scores[text]):
            edit = rewrites[text]
            worth = WORTH_A_WORD * abs(draft.score) if edit.kind == "real word" else 0
            helps = draft.score - scores[text] > max(LEAST_GAIN, worth)
            unseen = scores[text] == draft.score > FLAT and len(draft.edits) < draft.most_typos
            if (helps or unseen) and approved(draft.sources, draft.original, edit):
                draft.make(edit, self.answers[text])
                return

    def undo_needless_edits(self) -> Asking[None]:
        draft = self.draft
        earlier = list(draft.edits)[:-1]  # the last edit made the flip, so it is needed
        for edit in sorted(earlier, key=lambda edit: draft.edits[edit]):
            text = apply(draft.original, draft.edits.keys() - {edit})
            scored = yield from self.scores([text])
            if scored and draft.fooled_by(self.answers[text]):
                del draft.edits[edit]
                draft.logits = self.answers[text]
