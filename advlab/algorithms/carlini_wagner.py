"""The Carlini-Wagner attack under L2 (§6.2 to §6.4; Carlini and Wagner 2017).

It looks for the closest image x' that fools the model. Gradient descent cannot follow a condition
such as "the model is wrong", so the condition becomes a penalty f, with the weight c:

    minimise  ‖x' - x‖² + c · f(x'),    where f(x') = max(margin(x'), -kappa)

If c is too small, x' stays near x and fools nobody. If it is too large, x' goes further than it
has to. So `minimise` solves the problem for one c, and `search_c` finds each image's own c.
`cw_l2`, at the end of the file, joins the two and is the one to call.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Adam's betas in a search. With a short memory it turns round as soon as x' has crossed the
# boundary, and then has steps left to come closer to x.
SHORT_MEMORY = (0.5, 0.9)
LARGEST_C = 1e10  # an image that this cannot fool is given up


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The true class's logit minus the largest other one. It is negative once the model errs."""
    true = logits.gather(1, y[:, None])[:, 0]  # from each row i, the column y[i]
    others = logits.scatter(1, y[:, None], -torch.inf)  # a copy with -inf in those places
    return true - others.max(1).values


def hinge(m: Tensor, kappa: float | Tensor) -> Tensor:
    """f = max(margin, -kappa). It stops pulling once x' is kappa past the boundary (§6.3)."""
    return m.clamp(min=-kappa)


def tanh_image(w: Tensor) -> Tensor:
    """Whatever w is, this lies in [0, 1]. So Adam can move w freely, with no clipping (§6.3)."""
    return (torch.tanh(w) + 1) / 2


def w_of(x: Tensor) -> Tensor:
    """The inverse. Black and white would be infinite, so they start just inside the range."""
    return torch.atanh((2 * x - 1).clamp(-0.99, 0.99))


def minimise(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    c: float | Tensor,  # one for all images, or one for each
    kappa: float | Tensor = 0.0,  # how far past the boundary x' has to be (§6.7)
    steps: int = 200,
    lr: float = 0.05,  # Adam's rate in the first step
    last_lr: float = 0.05,  # and in the last
    betas: tuple[float, float] = (0.9, 0.999),  # how long Adam remembers earlier gradients
    w: Tensor | None = None,  # where to start
    to_image: Callable[[Tensor], Tensor] = tanh_image,  # makes x' from w
    margin: Callable[[Tensor, Tensor], Tensor] = margin,  # what the attack takes below -kappa
    f: Callable[..., Tensor] = hinge,  # makes the penalty from the margin
) -> tuple[Tensor, Tensor]:
    """Return each image's closest x' that fools, and its squared distance. If none: x and inf."""
    if w is None:
        w = w_of(x)
    w = w.detach().clone().requires_grad_()
    optimiser = torch.optim.Adam([w], lr=lr, betas=betas)
    # This takes the rate from lr to last_lr. By default they are equal, as in the lecture.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, eta_min=last_lr)

    best = x.detach().clone()
    smallest = x.new_full((len(x),), torch.inf)
    for _ in range(steps):
        x_adv = to_image(w)
        distance = (x_adv - x).flatten(1).square().sum(1)
        m = margin(model(x_adv), y)
        loss = distance + c * f(m, kappa)  # §6.3

        # §6.2: the minimum of the loss need not fool the model, so keep the best point that does.
        better = (m < -kappa) & (distance < smallest)
        best[better] = x_adv.detach()[better]
        smallest[better] = distance.detach()[better]

        # As zero_grad() and backward() would, but this leaves the model's own .grad alone.
        (w.grad,) = torch.autograd.grad(loss.sum(), w)
        optimiser.step()
        schedule.step()
    return best, smallest


def search_c(
    attempt: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    x: Tensor,
    c: Tensor,  # the first one to try, for each image
    rounds: int,  # at most
    factor: float = 2,  # an image is finished once its c is known to within this factor
) -> Tensor:
    """§6.4: bisect each image's c, and return its closest x' of all rounds.

    `attempt(todo, c)` runs `minimise` on the images `todo` with their constants c.
    """
    too_small = torch.zeros_like(c)  # the largest c that has failed
    enough = torch.full_like(c, torch.inf)  # the smallest c that has succeeded

    best = x.detach().clone()
    smallest = torch.full_like(c, torch.inf)
    for _ in range(rounds):
        settled = (enough <= factor * too_small) | (c > LARGEST_C)
        todo = (~settled).nonzero()[:, 0]  # the indices of the other images
        if len(todo) == 0:
            break
        x_adv, distance = attempt(todo, c[todo])

        better = distance < smallest[todo]
        best[todo[better]] = x_adv[better]
        smallest[todo[better]] = distance[better]

        # A success lowers c, and a failure raises it: tenfold, until the first success.
        fooled = distance.isfinite()
        enough[todo[fooled]] = c[todo[fooled]]
        too_small[todo[~fooled]] = c[todo[~fooled]]
        c = torch.where(enough.isfinite(), (too_small + enough) / 2, 10 * c)
    return best


def cw_l2(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    kappa: float = 0.0,
    first_c: float = 0.1,
    rounds: int = 9,  # at most
    steps: int = 100,  # in each round
    lr: float = 0.15,  # it suits digits; a large photo needs about 0.001
) -> Tensor:
    """Return the closest adversarial images. One that is never fooled comes back unchanged."""

    def attempt(todo: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        # The rate falls to 0, so that x' comes to rest on the boundary.
        return minimise(model, x[todo], y[todo], c, kappa, steps, lr, last_lr=0, betas=SHORT_MEMORY)

    return search_c(attempt, x, x.new_full((len(x),), first_c), rounds)
