"""Look at a model on a few real inputs, and decide how to attack it and how to judge it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.attacks.gradient import loss_gradient
from advlab.auditing.bypass import around, bypassed
from advlab.core.adapter import Adapter
from advlab.core.judge import logits_of
from advlab.core.rows import for_each_chunk
from advlab.core.seeds import global_generator
from advlab.search.smoothing import SmoothRelus

LOOKS = 32  # at one input; a coin that is tossed once a batch goes unseen once in 2^31 audits
VIEWS = 8  # draws of a randomised model behind each gradient
DRAWS = 64  # and behind each verdict


@dataclass(frozen=True)
class Subject:
    judge: Adapter  # the model as it is, which alone decides what is a success
    views: tuple[Adapter, ...]  # what the gradient attacks run on; none if it is a black box
    randomised: bool
    outputs: str  # "logits", "probabilities", "squashed scores" or "labels or votes"

    @classmethod
    def of(cls, judge: Adapter, x: Tensor, y: Tensor) -> "Subject":
        traits = judge.traits
        randomised = traits.draws or traits.randomised or _varies(judge, x) or _varies(judge, x[:1])
        inside = bypassed(judge, x, randomised)
        own, other = (_slopes(view, x, y) for view in (judge, inside))
        differs = (own * other > 0).sum() < 0.9 * other.count_nonzero()
        views = [judge] if own.any() else []
        if inside and other.any() and (differs or traits.probabilities):  # a softmax may saturate
            views = [inside, *views] if differs else [inside]

        outputs, scores = "probabilities" if traits.probabilities else "logits", judge.logits(x)
        if traits.no_gradient and len(scores.unique()) <= max(2, scores.numel() / 2):
            outputs = "labels or votes"
        elif outputs == "logits" and scores.abs().max() <= 1:
            hides = differs and inside.logits(x).abs().max() > 1 if inside else traits.no_gradient
            outputs = "squashed scores" if hides else outputs
        return cls(judge, tuple(views), bool(randomised), outputs)

    @property
    def looks_inside(self) -> bool:
        return any(view is not self.judge for view in self.views)

    def verdicts(self, points: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The share of draws in which the model is right, and its most frequent answer."""
        classes = y.new_empty(len(y), DRAWS if self.randomised else 1)

        def ask(rows: slice) -> None:
            for draw in classes.T:
                draw[rows] = logits_of(self.judge, points[rows]).argmax(1)

        for_each_chunk(points, ask)
        return (classes == y[:, None]).float().mean(1), classes.mode(1).values

    def averaged(self, view: Adapter, draws: int = VIEWS) -> Adapter:
        """Expectation over the model's own randomness (EOT; Athalye et al. 2018)."""

        def mean(points: Tensor) -> Tensor:
            return torch.stack([view(points) for _ in range(draws)]).mean(0)

        return around(view, mean) if self.randomised else view


def _varies(judge: Adapter, x: Tensor) -> bool:
    """Whether repeating a call changes the answer by more than rounding."""
    first = judge.logits(x)
    limit = judge.rounding.at(first)[:, None]
    again = (judge.logits(x) for _ in range(max(1, LOOKS // len(x))))
    return any(z.shape != first.shape or ((z - first).abs() > limit).any() for z in again)


def _slopes(view: Adapter | None, x: Tensor, y: Tensor) -> Tensor:
    """The signs of the margin's gradient, under the same draws for every view."""
    if view is None or view.traits.no_gradient:
        return torch.zeros_like(x)
    with global_generator(0, x.device), SmoothRelus(0.1):
        return loss_gradient(view, x, y, loss="margin").sign()
