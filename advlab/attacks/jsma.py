"""The Jacobian saliency map attack: change few pixels, two at a time."""

from __future__ import annotations

import math
from typing import Annotated

import torch
from torch import Tensor

from advlab.core.adapter import Model, input_gradient
from advlab.core.contract import attack
from advlab.core.goal import Goal
from advlab.core.options import Target, Whole, one_of
from advlab.core.rows import Unfinished

Outputs = Annotated[str, one_of("logits", "probabilities")]
MOST_CANDIDATES = 256  # bounds the table of pairs; real networks leave a few dozen
LEAST_ROOM = 0.01  # MNIST's strokes are full of 253s and 254s, which would only waste the budget


@attack
def jsma(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    target: Target | None,
    max_pixels: Whole | None = None,
    outputs: Outputs = "logits",
    darken: bool = False,
) -> Tensor:
    """Jacobian saliency map attack. Lecture 7.1; Papernot et al. 2016.

        alpha = sum over the pair of d out_t / d x,   beta = the same for all other classes
        set the pair with the largest -alpha * beta, where alpha > 0 > beta, to 1

    `out` is the "logits" or the "probabilities"; `darken` sets pixels to 0, with the signs
    reversed. It stops at the target, at `max_pixels` (by default a seventh of the input's values)
    or when no pair qualifies. A row that fails comes back clean.
    """
    if target is None:
        raise ValueError("target is None but JSMA is targeted; pass a class, or use greedy_l0")
    x, goal, batch = x.flatten(1), Goal.of(model, y, target), Unfinished(x)
    budget = max(2, x.shape[1] // 7) if max_pixels is None else max_pixels
    x_adv, extreme = x, 0.0 if darken else 1.0
    for _ in batch.steps(min(budget, x.shape[1]) // 2 + 1):
        x_adv = x_adv.detach().requires_grad_()
        logits = model(x_adv)
        alpha, beta = jacobian_sums(logits, x_adv, goal, outputs)
        goal.warn_if_flat(alpha, logits)
        if darken:
            alpha, beta = -alpha, None if beta is None else -beta
        x_adv, fooled = x_adv.detach(), goal.reached(logits)
        pair, qualifies = best_pair(alpha, beta, (x_adv - extreme).abs() > LEAST_ROOM)
        result, x_adv = x_adv.where(fooled[:, None], x), x_adv.scatter(1, pair, extreme)
        _, x_adv, x, goal = batch.drop(fooled | ~qualifies, result, x_adv, x, goal)
    return batch.results(x)


def jacobian_sums(
    logits: Tensor, x: Tensor, goal: Goal, outputs: str
) -> tuple[Tensor, Tensor | None]:
    """The target's row of the Jacobian, and the sum of all other rows: None where it is -alpha."""
    assert goal.target is not None
    index = goal.target[:, None]
    if outputs == "probabilities":  # they add up to 1, so the others lose what the target gains
        return input_gradient(logits.softmax(1).gather(1, index), x), None
    if logits.shape[1] == 2:  # one logit may be a constant, and then no pair would qualify
        return input_gradient(-goal.margin(logits), x), None
    alpha = input_gradient(logits.gather(1, index), x, keep_graph=True)
    return alpha, input_gradient(logits.scatter(1, index, 0), x)


def best_pair(alpha: Tensor, beta: Tensor | None, free: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's most salient pair of `free` pixels, (N, 2), and whether it qualifies, (N,)."""
    gain = alpha.where(free, -math.inf)
    if beta is None:
        gains, pair = gain.topk(2)
        return pair, gains.sum(1) > 0
    relief = (-beta).where(free, -math.inf)
    pixels = _candidates(gain, relief)
    gain, relief = _scaled(gain.gather(1, pixels)), _scaled(relief.gather(1, pixels))
    gains = (gain[:, :, None] + gain[:, None]).relu_()
    reliefs = (relief[:, :, None] + relief[:, None]).relu_()
    saliency, place = (gains * reliefs).triu_(1).flatten(1).max(1)
    n = pixels.shape[1]
    return pixels.gather(1, torch.stack([place // n, place % n], 1)), saliency > 0


def _scaled(values: Tensor) -> Tensor:
    """Each row with 1 as its largest magnitude, so that products of small slopes stay above 0."""
    return values / values.nan_to_num(neginf=0).abs().amax(1, keepdim=True).clamp_min(1e-30)


def _candidates(gain: Tensor, relief: Tensor) -> Tensor:
    """The few pixels that can be in the best pair, so that no table of all pairs is needed.

    A pixel that two others beat in both gain and relief can always be swapped for one of them.
    """
    order = gain.argsort(dim=1, descending=True)
    relief = relief.gather(1, order)
    first = relief.cummax(1).values  # the largest relief so far, and then the second largest
    second = relief[:, 1:].minimum(first[:, :-1]).cummax(1).values
    unbeaten = torch.ones_like(relief, dtype=torch.bool)
    unbeaten[:, 2:] = relief[:, 2:] > second[:, :-1]
    n = min(int(unbeaten.sum(1).max()), MOST_CANDIDATES)
    return order.gather(1, unbeaten.to(relief.dtype).topk(n).indices)
