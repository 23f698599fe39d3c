"""DeepFool (§7.2; Moosavi-Dezfooli, Fawzi and Frossard 2016).

If the model were linear, the boundary between the true class y and another class k would be a
plane. With Z for the logits, that plane would lie at the distance

    |f_k| / ‖w_k‖,    where f_k = Z_k - Z_y and w_k is the gradient of f_k.

DeepFool pretends that the model is linear and steps to the nearest of these planes. It repeats
that from the new point until the label changes. The result is a small perturbation in L2.
"""

from collections.abc import Callable

import torch
from torch import Tensor

BEYOND = 1e-4  # each step is this much longer, since an exact one would end on the boundary


def margin(logits: Tensor, y: Tensor) -> Tensor:
    """The true class's logit minus the largest other one. It is negative once the model errs."""
    true = logits.gather(1, y[:, None])[:, 0]  # from each row i, the column y[i]
    others = logits.scatter(1, y[:, None], -torch.inf)  # a copy with -inf in those places
    return true - others.max(1).values


def step_to_nearest_plane(
    model: Callable[[Tensor], Tensor], x: Tensor, y: Tensor, rivals: Tensor, kappa: Tensor
) -> Tensor:
    """One step for each image. `rivals` holds the classes k that it compares, (images, k)."""
    x = x.detach().requires_grad_()
    logits = model(x)
    f = logits.gather(1, rivals) - logits.gather(1, y[:, None]) - kappa[:, None]  # (images, k)

    gradients = []
    for f_k in f.T:  # one rival at a time, for all images at once
        (w_k,) = torch.autograd.grad(f_k.sum(), x, retain_graph=True)
        gradients.append(w_k.flatten(1))
    w = torch.stack(gradients, dim=1)  # (images, k, pixels)
    w_length = w.norm(dim=2).clamp_min(1e-12)

    # §7.2: for each image, the distance to its nearest plane, and which rival's plane that is.
    distance, nearest = (f.detach().abs() / w_length).min(1)
    images = torch.arange(len(x))
    direction = w[images, nearest] / w_length[images, nearest][:, None]
    step = (distance[:, None] + BEYOND) * direction
    return step.view(x.shape)


def deepfool(
    model: Callable[[Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    overshoot: float = 0.02,  # the perturbation is lengthened by this share
    steps: int = 50,  # at most
    candidates: int = 10,  # how many classes are compared, the true one included
    kappa: float | Tensor = 0.0,  # by how much a wrong class has to lead (§6.7)
) -> Tensor:
    """Return the adversarial images. One that is not fooled in time comes back unchanged."""
    kappa = kappa + x.new_zeros(len(x))  # one for each image
    with torch.no_grad():
        logits = model(x)
    fooled = margin(logits, y) < -kappa

    # Each class costs a gradient, so only the wrong classes with the largest logits are rivals.
    wrong_logits = logits.scatter(1, y[:, None], -torch.inf)
    rivals = wrong_logits.topk(min(candidates, logits.shape[1]) - 1).indices

    r = torch.zeros_like(x)  # the sum of the steps so far
    x_adv = x.clone()
    for _ in range(steps):
        todo = (~fooled).nonzero()[:, 0]  # the indices of the images that are not yet fooled
        if len(todo) == 0:
            break
        r[todo] += step_to_nearest_plane(model, x_adv[todo], y[todo], rivals[todo], kappa[todo])
        x_adv[todo] = (x[todo] + (1 + overshoot) * r[todo]).clamp(0, 1)

        with torch.no_grad():
            fooled[todo] = margin(model(x_adv[todo]), y[todo]) < -kappa[todo]

    x_adv[~fooled] = x[~fooled]
    return x_adv
