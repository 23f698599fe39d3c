"""Call a user's `classify(list[str]) -> logits` safely, and in batches."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.answers import (
    as_logits,
    could_be_probabilities,
    like_probabilities,
    require_classes,
    scores_in,
)
from advlab.core.class_names import ClassNames
from advlab.core.eval_mode import EvalMode, safe_from_ctrl_c
from advlab.core.goal import Goal
from advlab.text.hub import HubClassifier

# A function from a list of texts to (N, classes) as a tensor, an array or nested lists;
# or a transformers pipeline, or a pair (model, tokenizer).
Classify = Callable[[list[str]], Any] | tuple[Any, Any]
Label = int | str  # an index, or one of the classifier's `class_names`
Labels = Tensor | Sequence[Label]

BATCH = 256
LONGEST_TEXT = 50_000  # characters
IMPOSSIBLE = -1e9  # stands for a logit of minus infinity, which log(0) gives


def checked_texts(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise ValueError(f"texts is a {type(texts).__name__}; pass a list of strings: [text]")
    texts = list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"texts holds {text!r:.40} in row {row}; pass strings only")
        if len(text) > LONGEST_TEXT:
            raise ValueError(
                f"text {row} has {len(text):,} characters; cut it to at most {LONGEST_TEXT:,}"
            )
    return texts


def checked_labels(labels: Labels, count: int, names: Sequence[str] = ()) -> Tensor:
    """One class index for each of `count` texts."""
    return checks.labels(_indices(labels, names), torch.empty(count), "labels")


def _indices(labels: Any, names: Sequence[str]) -> Any:
    """Turn a class's name, or each name in a list, into its index."""
    classes = ClassNames(names, indices=False)

    def converted(label: Any) -> Any:
        if isinstance(label, Iterable) and not isinstance(label, str | Tensor):
            return [converted(each) for each in label]
        if not isinstance(label, str):
            return label
        index = classes.find(label)
        if index is None:
            advice = f"choose from {', '.join(names):.200}" if names else "set classify.class_names"
            raise ValueError(f"{label!r:.40} names no class of the model; {advice}")
        return index

    return converted(labels)


def _is_from_transformers(classify: object) -> bool:
    """Whether it is a pipeline, or a model that has come without its tokenizer."""
    return hasattr(classify, "save_pretrained") and (
        hasattr(classify, "task") or hasattr(classify, "main_input_name")
    )


class TextClassifier:
    """Any list of texts to (N, classes) logits. Probabilities are turned back into logits."""

    def __init__(self, classify: Classify) -> None:
        if isinstance(classify, tuple) or _is_from_transformers(classify):
            classify = HubClassifier(classify)
        if not callable(classify):
            raise ValueError(
                f"classify is a {type(classify).__name__}; pass a callable: list[str] -> logits"
            )
        self.classify = classify
        self.class_names: Sequence[str] = getattr(classify, "class_names", ())
        self.gives_probabilities: bool | None = None  # the first answer decides

    def judge(
        self, texts: list[str], labels: Labels, target: Labels | Label | None = None
    ) -> tuple[Goal, Tensor]:
        """The checked labels and targets of these texts, and their logits."""
        y = checked_labels(labels, len(texts), self.class_names)
        aim = None if target is None else checks.targets(_indices(target, self.class_names), y, y)
        logits = self(texts)
        require_classes(logits.shape[1], {"labels": y, "target": aim})
        return Goal(y, aim), logits

    @safe_from_ctrl_c
    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        if not texts:
            return torch.zeros(0, 2)
        distinct = sorted(dict.fromkeys(texts), key=len)  # like lengths need little padding
        batches = (distinct[first : first + BATCH] for first in range(0, len(distinct), BATCH))
        with EvalMode(self.classify):
            scores = torch.cat([self._scores(batch) for batch in batches])
        row_of = {text: row for row, text in enumerate(distinct)}
        return self._as_logits(scores)[[row_of[text] for text in texts]]

    def _scores(self, texts: list[str]) -> Tensor:
        answer = self.classify(texts)
        if isinstance(answer, list) and answer and isinstance(answer[0], dict):
            raise ValueError("classify returned dicts; return logits, or pass the pipeline itself")
        scores = scores_in(answer, len(texts)).detach().cpu().double()
        if scores.shape[1] < 2:
            raise ValueError(
                f"classify returned shape {tuple(scores.shape)} for {len(texts)} texts; return a "
                "column for each class: [-z/2, z/2] for one logit z, or [1 - p, p] for a "
                "probability p"
            )
        finite = scores.amax(1).isfinite()
        if not finite.all():
            text = texts[finite.tolist().index(False)]
            raise ValueError(f"classify's answer for {text!r:.60} is not finite; return logits")
        return scores.clamp_min(IMPOSSIBLE)

    def _as_logits(self, scores: Tensor) -> Tensor:
        if self.gives_probabilities is None:
            self.gives_probabilities = like_probabilities(scores)
        if self.gives_probabilities and not could_be_probabilities(scores):
            raise ValueError(
                "classify first returned rows that sum to 1, like probabilities, and now does not; "
                "return logits with their mean subtracted"
            )
        return as_logits(scores, self.gives_probabilities)


def predict(classify: Classify, texts: Iterable[str]) -> Tensor:
    """The predicted class of each text."""
    return TextClassifier(classify)(checked_texts(texts)).argmax(1)
