"""Turn the options `norm`, `loss` and `target` into arguments for a plain algorithm.

The lecture's own choice needs none, so the algorithm then runs with the defaults in its file.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from advlab.algorithms.pgd import project_l2, step_l2
from advlab.attacks.projection import l1_step, project
from advlab.attacks.watching import Watched
from advlab.core.goal import Goal
from advlab.core.rows import per_row


def loss_argument(goal: Goal, loss: str | Callable[..., Tensor]) -> dict[str, Any]:
    if loss == "ce" and goal.target is None:
        return {}
    return {"loss": lambda logits, _y: goal.loss(logits, loss)}


def step_argument(norm: str, model: Watched, alpha: float | Tensor) -> dict[str, Any]:
    """`alpha` is the length of a step, which under L1 decides how many pixels move."""

    def step_l1(g: Tensor) -> Tensor:
        length = torch.as_tensor(per_row(alpha, g)).to(g)
        return l1_step(model.latest, g, alpha) / length.clamp_min(1e-30)

    if norm == "linf":
        return {}
    return {"step": step_l2 if norm == "l2" else step_l1}


def project_argument(norm: str, eps: float | Tensor) -> dict[str, Any]:
    def project_l1(x_adv: Tensor, x: Tensor, _eps: object) -> Tensor:
        return project(x_adv, x, eps=eps, norm="l1")

    if norm == "linf":
        return {}
    return {"project": project_l2 if norm == "l2" else project_l1}


def step_length(step_size: float | Tensor | None, eps: float | Tensor, steps: int) -> Any:
    """The given step size, or else that of §5.2."""
    return 2.5 * eps / max(steps, 1) if step_size is None else step_size
