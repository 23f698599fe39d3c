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
AGREEING_SLOPES = 0.9  # with fewer, the gradient from inside is another than the model's own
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
        own_slopes = _slopes(judge, x, y)
        inside_slopes = _slopes(inside, x, y)
        agreeing = (own_slopes * inside_slopes > 0).sum()
        differs = bool(agreeing < AGREEING_SLOPES * inside_slopes.count_nonzero())

        views = [judge] if own_slopes.any() else []
        if inside and differs:
            views = [inside, *views]
        elif inside and inside_slopes.any() and traits.probabilities:  # a softmax may saturate
            views = [inside]
        outputs = _kind_of_outputs(judge, inside, differs, x)
        return cls(judge, tuple(views), randomised, outputs)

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
        share_right = (classes == y[:, None]).float().mean(1)
        most_frequent = classes.cpu().mode(1).values  # Apple's GPUs have no kernel for this
        return share_right, most_frequent.to(y.device)

    def averaged(self, view: Adapter, draws: int = VIEWS) -> Adapter:
        """Expectation over the model's own randomness (EOT; Athalye et al. 2018)."""

        def mean(points: Tensor) -> Tensor:
            return torch.stack([view(points) for _ in range(draws)]).mean(0)

        return around(view, mean) if self.randomised else view


def _kind_of_outputs(judge: Adapter, inside: Adapter | None, differs: bool, x: Tensor) -> str:
    """`differs` tells whether the view from `inside` has another gradient than the model."""
    scores = judge.logits(x)
    has_no_gradient = bool(judge.traits.no_gradient)
    if has_no_gradient and len(scores.unique()) <= max(2, scores.numel() / 2):
        return "labels or votes"
    if judge.traits.probabilities:
        return "probabilities"
    if scores.abs().max() > 1:
        return "logits"
    if inside is None:
        return "squashed scores" if has_no_gradient else "logits"
    hides_larger_scores = differs and inside.logits(x).abs().max() > 1
    return "squashed scores" if hides_larger_scores else "logits"


def _varies(judge: Adapter, x: Tensor) -> bool:
    """Whether repeating a call changes the answer by more than rounding."""
    first = judge.logits(x)
    limit = judge.rounding.at(first)[:, None]
    for _ in range(max(1, LOOKS // len(x))):
        again = judge.logits(x)
        if again.shape != first.shape or ((again - first).abs() > limit).any():
            return True
    return False


def _slopes(view: Adapter | None, x: Tensor, y: Tensor) -> Tensor:
    """The signs of the margin's gradient, under the same draws for every view."""
    if view is None or view.traits.no_gradient:
        return torch.zeros_like(x)
    with global_generator(0, x.device), SmoothRelus(0.1):
        return loss_gradient(view, x, y, loss="margin").sign()
