"""DeepFool: walk to the nearest linearised boundary."""

import math

import torch
from torch import Tensor

from advlab import checks
from advlab.attacks.ball import room
from advlab.attacks.contract import attack
from advlab.attacks.goal import Goal, clearance
from advlab.attacks.gradient import warn_if_vanished
from advlab.classifier import Model, input_gradient

FOLLOWED = 3  # boundaries that stay in play after the first step


@attack
def deepfool(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    overshoot: float = 0.02,
    steps: int = 50,
    candidates: int = 10,
) -> Tensor:
    """A small L2 perturbation. Lecture 7.2; Moosavi-Dezfooli, Fawzi and Frossard 2016.

        f_k = Z_k - Z_y,   w_k = gradient of f_k,   k = argmin |f_k| / |w_k|
        r <- r + |f_k| / |w_k|^2 * w_k,   x' = x + (1 + overshoot) * r

    The first step compares the top `candidates` classes, later ones only the nearest three.
    Pixels that [0, 1] holds in place are left out of w_k.
    """
    checks.count(candidates, "candidates", 2)
    x, goal = x.flatten(1), Goal(y)
    with torch.no_grad():
        logits = model(x)
    others = logits.scatter(1, y[:, None], -math.inf)
    rivals = others.topk(min(candidates, logits.shape[1]) - 1).indices
    x_adv, r, rows = x.clone(), torch.zeros_like(x), (~goal.reached(logits)).nonzero()[:, 0]
    point, rivals = x[rows], rivals[rows]
    for _ in range(steps):
        if len(rows) == 0:
            break
        f, w = _linearise(model, point, y[rows], rivals)  # (n, rivals), (n, rivals, d)
        length = w.norm(dim=2).clamp_min(1e-12)
        order = (f.abs() / length).argsort(1)
        k = torch.arange(len(rows), device=x.device), order[:, 0]
        step = (f[k].abs() / length[k] ** 2)[:, None] * w[k]
        r[rows] = (x[rows] + r[rows] + step).clamp(0, 1) - x[rows]
        point = (x[rows] + (1 + overshoot) * r[rows]).clamp(0, 1)
        with torch.no_grad():
            done = goal[rows].reached(model(point))
        x_adv[rows[done]] = point[done]
        rows, point, rivals = rows[~done], point[~done], rivals.gather(1, order)[~done, :FOLLOWED]
    return x_adv


def _linearise(model: Model, point: Tensor, y: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
    """f_k and w_k for each rival class k."""
    point = point.detach().requires_grad_()
    logits = model(point)
    f = logits.gather(1, rivals) - logits.gather(1, y[:, None])
    w = torch.stack([input_gradient(f_k, point, keep_graph=True) for f_k in f.T], 1)
    warn_if_vanished(w, logits, Goal(y))
    # Aim just past the boundary: an exact step lands on it and may never cross.
    return f.detach() - 2 * clearance(logits)[:, None], w * room(point.detach()[:, None], w).sign()
