"""Natural evolution strategies: PGD without gradients (§9.3; Ilyas, Engstrom, Athalye, Lin 2018).

The attacker can only ask the model for its scores. So it probes a little way along a random
direction u, and the same way back. If the loss is higher ahead than behind, the gradient points
more along u than against it. With n queries, that is n / 2 directions, this gives the estimate

    g = 1 / (n · sigma) · (the sum over u of [loss(x + sigma · u) - loss(x - sigma · u)] · u)

It is rough, but a PGD step uses only its sign.
"""

from collections.abc import Callable

import torch
from torch import Tensor

MOST_VALUES = 2_500_000  # pixels in one batch of probes; all at once might not fit in memory


def minus_margin(scores: Tensor, y: Tensor) -> Tensor:
    """How far the best wrong class leads the true one. Unlike cross-entropy, it is never flat."""
    true = scores.gather(1, y[:, None])[:, 0]  # from each row i, the column y[i]
    others = scores.scatter(1, y[:, None], -torch.inf)  # a copy with -inf in those places
    return others.max(1).values - true


def is_wrong(scores: Tensor, y: Tensor) -> Tensor:
    return scores.argmax(1) != y


def gaussian_directions(pairs: int, x: Tensor) -> Tensor:
    """Random directions, each with the shape of one image. The images of a batch share them."""
    return torch.randn(pairs, *x.shape[1:], dtype=x.dtype, device=x.device)


def estimate_gradient(
    scores: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    u: Tensor,  # the directions
    sigma: float,
    loss: Callable[[Tensor, Tensor], Tensor] = minus_margin,
) -> Tensor:
    """The g of the formula above, for each image."""

    def losses_at(offsets: Tensor) -> Tensor:
        """The loss of every image, moved by every offset: (offsets, images)."""
        probes = (x + offsets[:, None]).clamp(0, 1)
        answers = scores(probes.flatten(0, 1))  # each probe is one query
        return loss(answers, y.repeat(len(offsets))).view(len(offsets), len(x))

    g = torch.zeros_like(x)
    at_once = max(1, MOST_VALUES // x.numel())
    for some_u in u.split(at_once):
        rise = losses_at(sigma * some_u) - losses_at(-sigma * some_u)
        g += (rise.T @ some_u.flatten(1)).view(x.shape)  # the sum over u of rise · u

    n = 2 * len(u)
    return g / (n * sigma)


@torch.no_grad()
def nes(
    scores: Callable[[Tensor], Tensor],  # gives the log-probabilities of a batch
    x: Tensor,
    y: Tensor,
    eps: float | Tensor,  # the most that a pixel may change
    rounds: int = 100,  # each costs an image 2 · pairs + 1 queries
    pairs: int = 25,  # the directions of a round, n / 2
    sigma: float = 0.01,  # how far a probe goes
    alpha: float | Tensor | None = None,  # the length of a step
    start: Tensor | None = None,  # the first point
    loss: Callable[[Tensor, Tensor], Tensor] = minus_margin,  # what the attack raises
    finished: Callable[[Tensor, Tensor], Tensor] = is_wrong,  # which images can stop
    directions: Callable[[int, Tensor], Tensor] = gaussian_directions,  # draws the u
    step: Callable[[Tensor], Tensor] = torch.sign,  # the direction that it takes from g
) -> Tensor:
    """Return the last point of each image, whether or not it fools the model."""
    if alpha is None:
        alpha = eps / 10
    if start is None:
        start = x
    x_adv = start.clamp(x - eps, x + eps).clamp(0, 1)

    todo = torch.arange(len(x), device=x.device)  # the images that are not yet fooled
    for _ in range(rounds):
        # Queries are the price of this attack, so one of them checks whether it can stop.
        done = finished(scores(x_adv[todo]), y[todo])
        todo = todo[~done]
        if len(todo) == 0:
            break

        u = directions(pairs, x)
        g = torch.zeros_like(x)
        g[todo] = estimate_gradient(scores, x_adv[todo], y[todo], u, sigma, loss)

        # A PGD step (§5.1).
        moved = x_adv + alpha * step(g)
        moved = moved.clamp(x - eps, x + eps).clamp(0, 1)
        x_adv[todo] = moved[todo]
    return x_adv
