"""Hot phrases: the words that decide a prediction (Liang et al. 2018).

Both methods give each character a heat. The hottest characters make hot words, and hot words
side by side make a hot phrase.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import input_gradient
from advlab.core.eval_mode import EvalMode, safe_from_ctrl_c
from advlab.core.judge import Rate
from advlab.text.lexicon import STOP_WORDS
from advlab.text.querying import BATCH, Classify, Labels, TextClassifier, checked_texts
from advlab.text.spans import Word, blank, plain, words

METHODS = ("blanking", "gradient")
HOT_CHARACTERS = 50  # the paper's number, for texts of about 300 characters
HOT_SHARE = 1 / 6  # so shorter texts get the same share
HOT_IN_A_WORD = 3
LONGEST_PHRASE = 3  # words
CHARACTERS_A_PASS = 4000  # bounds the memory of a backward pass

Spans = Sequence[tuple[int, int]]


@runtime_checkable
class WhiteBox(Protocol):
    def differentiable(self, texts: list[str]) -> tuple[Tensor, Tensor, Sequence[Spans]]:
        """Inputs (N, positions, features), logits computed from them, and each position's span."""


def log_odds(logits: Tensor, label: Tensor) -> Tensor:
    """log p/(1 - p). Its gradient is the cost's divided by p - 1, and so never underflows."""
    index = label[:, None]
    return logits.gather(1, index)[:, 0] - logits.scatter(1, index, -math.inf).logsumexp(1)


def input_gradients(
    model: object, texts: list[str], labels: list[int], targets: Sequence[int | None] = ()
) -> Iterator[tuple[int, Tensor, Spans]]:
    """For each text: its row, the gradient (positions, features) toward the goal, and the spans."""
    if not isinstance(model, WhiteBox):
        raise ValueError(
            f"a {type(model).__name__} gives no gradients; pass a CharCNN, a WordCNN or a "
            'HubClassifier, or use "blanking"'
        )
    targeted = any(target is not None for target in targets)
    label = torch.tensor(targets if targeted else labels)
    sign = 1 if targeted else -1  # raise the target's odds, or lower the label's
    order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    while order:
        size = max(1, CHARACTERS_A_PASS // (len(texts[order[-1]]) + 20))
        rows = order[-size:]  # the longest texts that are left
        del order[-size:]
        with torch.inference_mode(False), torch.enable_grad(), EvalMode(model):
            inputs, logits, spans = model.differentiable([texts[row] for row in rows])
            gradients = input_gradient(sign * log_odds(logits.cpu(), label[rows]), inputs).cpu()
        yield from zip(rows, gradients, spans, strict=True)


@safe_from_ctrl_c
def gradient_heat(
    model: object, texts: list[str], labels: list[int], targets: Sequence[int | None] = ()
) -> list[np.ndarray]:
    """Each character gets the magnitude of the cost's gradient at its position."""
    heats = [np.zeros(len(text)) for text in texts]
    for row, gradient, spans in input_gradients(model, texts, labels, targets):
        for (start, end), magnitude in zip(spans, gradient.norm(dim=1).tolist(), strict=False):
            heats[row][start:end] = magnitude
    return heats


def blanking_heat(
    classifier: TextClassifier, texts: list[str], y: Tensor, clean: Tensor
) -> list[np.ndarray]:
    """Each character gets the fall of the label's log odds when its word is blanked."""
    heats = [np.zeros(len(text)) for text in texts]
    clean = log_odds(clean, y)
    places = ((row, word) for row, text in enumerate(texts) for word in words(text))
    while batch := list(islice(places, BATCH)):
        rows = [row for row, _ in batch]
        blanked = classifier([blank(word.string, [word]) for _, word in batch])
        falls = clean[rows] - log_odds(blanked, y[rows])
        for (row, word), fall in zip(batch, falls.tolist(), strict=True):
            heats[row][word.start() : word.end()] = fall
    return heats


def sample_phrases(
    classify: Classify, texts: Iterable[str], labels: Labels, *, heat: str = "blanking"
) -> list[list[str]]:
    """Each text's hot sample phrases (HSPs), hottest first."""
    return [phrases for _, phrases in _labelled_phrases(classify, texts, labels, heat)]


def _labelled_phrases(
    classify: Classify, texts: Iterable[str], labels: Labels, heat: str
) -> Iterator[tuple[int, list[str]]]:
    checks.choice(heat, "heat", METHODS)
    texts = checked_texts(texts)
    classifier = TextClassifier(classify)
    goal, clean = classifier.judge(texts, labels)
    if heat == "gradient":
        heats = gradient_heat(classifier.classify, texts, goal.y.tolist())
    else:
        heats = blanking_heat(classifier, texts, goal.y, clean)
    return zip(goal.y.tolist(), map(phrases_of, texts, heats), strict=True)


def training_phrases(
    classify: Classify,
    texts: Iterable[str],
    labels: Labels,
    *,
    heat: str = "blanking",
    top: int = 10,
) -> dict[int, list[str]]:
    """Each class's hot training phrases (HTPs): those that are hot in most of its texts."""
    checks.count(top, "top", least=1)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for label, phrases in _labelled_phrases(classify, texts, labels, heat):
        counts[label].update(dict.fromkeys(map(plain, phrases), 1))
    return {
        label: [phrase for phrase, _ in counts[label].most_common(top)] for label in sorted(counts)
    }


def overlap(first: Mapping[int, Sequence[str]], second: Mapping[int, Sequence[str]]) -> Rate:
    """The share of the first method's phrases that the second finds for the same class."""
    shared = [p in second.get(label, ()) for label, phrases in first.items() for p in phrases]
    return Rate.of(torch.tensor(shared))


def phrases_of(text: str, heat: np.ndarray) -> list[str]:
    """Hot characters -> hot words -> hot phrases. A lone hot word is a phrase too."""
    if not text:
        return []
    count = min(HOT_CHARACTERS, math.ceil(HOT_SHARE * len(text)))
    is_hot = (heat >= np.sort(heat)[-count]) & (heat > 0)
    runs: list[list[Word]] = []
    for word in words(text):
        enough = is_hot[word.start() : word.end()].sum() >= min(HOT_IN_A_WORD, len(word[0]))
        if not enough or plain(word[0]) in STOP_WORDS:
            continue
        adjacent = runs and text[runs[-1][-1].end() : word.start()] in ("", " ", "-")
        if adjacent and len(runs[-1]) < LONGEST_PHRASE:
            runs[-1].append(word)
        else:
            runs.append([word])
    spans = [slice(run[0].start(), run[-1].end()) for run in runs]
    return [text[span] for span in sorted(spans, key=lambda span: -heat[span].max())]
