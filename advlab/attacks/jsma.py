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
    """The Jacobian saliency map attack. Lecture §7.1; Papernot et al. 2016.

        alpha = sum over the pair of d out_t / d x,   beta = the same for all other classes
        set the pair with the largest -alpha * beta, where alpha > 0 > beta, to 1

    It stops at the target, at `max_pixels`, or when no pair qualifies. An input that is not fooled
    comes back unchanged.

    Args:
        target: The class to reach, or one for each input. JSMA always needs one.
        max_pixels: The most pixels to change, 0 or more. The default is a seventh of an input's
            values, which is slow on a photo.
        outputs: What `out` is: "logits" (the default) or "probabilities".
        darken: True sets pixels to 0, with the signs above reversed. The default is False.
    """
    if target is None:
        raise ValueError("target is None but JSMA is targeted; pass a class, or use greedy_l0")
    x = x.flatten(1)
    goal = Goal.of(model, y, target)
    if max_pixels is None:
        max_pixels = max(2, x.shape[1] // 7)
    extreme = 0.0 if darken else 1.0

    result = x.clone()
    todo = goal.rows
    x_adv = x  # of the rows `todo`
    for _ in range(min(max_pixels, x.shape[1]) // 2 + 1):  # the last round only checks
        point = x_adv.detach().requires_grad_()
        logits = model(point)
        fooled = goal[todo].reached(logits)
        result[todo[fooled]] = x_adv[fooled]

        alpha, beta = jacobian_sums(logits, point, goal[todo], outputs)
        goal[todo].warn_if_flat(alpha, logits)
        if darken:
            alpha = -alpha
            beta = None if beta is None else -beta
        free = (x_adv - extreme).abs() > LEAST_ROOM
        pair, qualifies = best_pair(alpha, beta, free)

        goes_on = qualifies & ~fooled
        x_adv = x_adv.scatter(1, pair, extreme)[goes_on]
        todo = todo[goes_on]
        if len(todo) == 0:
            break
    return result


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
    gain = _scaled(gain.gather(1, pixels))
    relief = _scaled(relief.gather(1, pixels))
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
