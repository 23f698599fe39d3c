"""Build a copy of a model that answers only with labels (lecture 9.2)."""

from collections.abc import Callable

import torch
from torch import Tensor

from advlab.attacks.gradient import loss_gradient
from advlab.core import checks
from advlab.core.adapter import Model
from advlab.core.oracle import Oracle

PERIOD = 3  # rounds between reversals of the step


def train_substitute(
    oracle: Oracle,
    x: Tensor,
    fit: Callable[[Tensor, Tensor], Model],
    *,
    rounds: int = 5,
    step_size: float = 0.1,
) -> Model:
    """Jacobian-based data augmentation. Lecture 9.2; Papernot et al. 2017.

        substitute = fit(S, the oracle's labels of S)
        S <- S and {s - step_size * sign(gradient of the substitute's P(label of s))}

    The step leads toward the boundary, where labels tell most, and reverses every third round.
    S begins as the unlabelled images x and doubles in each round. Every query is charged to the
    image that it descends from, so each costs 2^rounds; a smaller budget ends the growth early.

    Args:
        fit: A function(images, labels) that returns a newly trained model.
        rounds: How often S doubles, 0 or more. The default is 5.
        step_size: How far each pixel of a new image moves, 0 or more. The default is 0.1.
    """
    if not isinstance(oracle, Oracle):
        raise ValueError(f"oracle is a {type(oracle).__name__}; wrap it: advlab.Oracle(model)")
    x = checks.images(x)
    checks.count(len(x), "the number of images", 1)
    checks.count(rounds, "rounds")
    checks.amount(step_size, "step_size")
    oracle.open(x)
    points = x
    labels = oracle.labels(x)
    substitute = fit(points, labels)
    for done in range(rounds):
        copies = min(len(points) // len(x), int(oracle.remaining.min()))
        if copies == 0:
            break
        owners = torch.arange(len(x), device=x.device).repeat(copies)
        old = points[: len(owners)]
        outward = loss_gradient(substitute, old, labels[: len(old)]).sign()
        sign = (-1) ** (done // PERIOD)
        new = (old + sign * step_size * outward).clamp(0, 1)
        points = torch.cat([points, new])
        labels = torch.cat([labels, oracle.labels(new, owners)])
        substitute = fit(points, labels)
    return substitute
