"""One printable sticker for all images (lecture 10.2 and 10.5)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import Model, adapted, input_gradient
from advlab.core.eval_mode import safe_from_ctrl_c
from advlab.core.goal import Goal
from advlab.core.options import Transform
from advlab.core.rows import chunks
from advlab.core.seeds import Random, seed_for, seeded_views


@safe_from_ctrl_c
@torch.inference_mode(False)
@torch.enable_grad()
def universal_patch(
    model: Model,
    x: Tensor,
    y: Tensor,
    *,
    mask: Tensor,
    target: int | None = None,
    transform: Transform | None = None,
    kappa: float = 1.0,
    smoothness: float = 0.0,
    palette: Tensor | None = None,
    printability: float = 3.0,
    steps: int = 120,
    batch: int = 64,
    lr: float = 0.2,
    seed: int | None = 0,
) -> Tensor:
    """A patch (C, H, W), 0 outside `mask`. Lecture 10.2; Sharif et al. 2016, Brown et al. 2017.

        minimise   mean over images of log(1 + max(margin(T(patched image)) + kappa, 0))
                   + smoothness * total_variation + printability * non_printability

    The logarithm keeps hopeless images from outvoting the rest.

    Args:
        mask: An (H, W) tensor that is 1 where the patch lies and 0 elsewhere.
        target: The one class to reach. Images of that class may be among x. By default any wrong
            class will do.
        transform: A differentiable function that gives a random view of a batch. By default there
            is none.
        kappa: How far past the boundary to aim, 0 or more. The default is 1.
        smoothness: The weight of the total variation, 0 (the default) or more.
        palette: The printable colours, one in each row. By default every colour is printable.
        printability: The weight of the distance to the palette, 0 or more. The default is 3.
        steps: Adam's steps, 0 or more. The default is 120.
        batch: The images in each step, 1 or more. The default is 64.
        lr: Adam's first rate, 0 or more, which then falls to 0. The default is 0.2.
        seed: A whole number, by default 0. None draws from torch's global generator.
    """
    x = checks.images(x)
    mask = _one_mask(mask, x)
    y = checks.labels(y, x)
    _check_settings(x, target, steps, batch, seed)
    weights = {"kappa": kappa, "smoothness": smoothness, "printability": printability, "lr": lr}
    for name, value in weights.items():
        checks.amount(value, name)
    goal = Goal.of(model, y, None if target is None else int(target))
    seed = seed_for(x, seed)
    random = Random(seed, x)
    patch = random.uniform(*x.shape[1:], low=0.25, high=0.75).requires_grad_()
    optimiser = torch.optim.Adam([patch], lr=lr)
    view = seeded_views(transform, seed)
    with adapted(model, x, seed=seed, y=y, target=goal.target) as adapter:
        for step in range(steps):
            penalty = smoothness * total_variation(patch, mask)
            if palette is not None:
                penalty = penalty + printability * non_printability(patch, mask, palette)
            # At full weight from the start, the penalties would freeze the first colours.
            g = input_gradient(penalty, patch) * min(1, 2 * step / steps) ** 2
            rows = random.permutation(len(x))[:batch]
            for part in chunks(x[rows]):
                pasted = patch.where(mask, x[rows[part]])
                logits = adapter(view(pasted))
                losses = (goal[rows[part]].margin(logits) + kappa).relu().log1p()
                g += input_gradient(losses / len(rows), patch)
            patch.grad = g
            optimiser.param_groups[0]["lr"] = lr * (1 - step / steps)
            optimiser.step()
            patch.detach().clamp_(0, 1)
    return patch.detach() * mask


def apply_patch(x: Tensor, patch: Tensor, mask: Tensor) -> Tensor:
    """x with the patch inside `mask`; all other pixels are exactly as they were."""
    mask = _one_mask(mask, x)
    if patch.shape != x.shape[1:]:
        raise ValueError(f"patch has shape {tuple(patch.shape)}; use {tuple(x.shape[1:])}")
    return patch.to(x).where(mask, x)


def total_variation(patch: Tensor, mask: Tensor) -> Tensor:
    """The mean over `mask` (H, W) of sqrt(dx^2 + dy^2). Steps that leave the mask do not count."""
    down = F.pad(patch.diff(dim=1) * (mask[1:] & mask[:-1]), (0, 0, 0, 1))
    right = F.pad(patch.diff(dim=2) * (mask[:, 1:] & mask[:, :-1]), (0, 1))
    return torch.stack([down, right], -1).norm(dim=-1)[:, mask].mean()


def non_printability(patch: Tensor, mask: Tensor, palette: Tensor) -> Tensor:
    """The mean over `mask` (H, W) of the distance to the nearest colour in `palette`."""
    palette = torch.as_tensor(palette).to(patch)
    if palette.ndim != 2 or len(palette) == 0 or palette.shape[1] != len(patch):
        raise ValueError(f"palette has shape {tuple(palette.shape)}; pass (colours, {len(patch)})")
    checks.images(palette, "palette")
    return (patch[:, mask].T[:, None] - palette).norm(dim=2).amin(1).mean()


def _one_mask(mask: Tensor, x: Tensor) -> Tensor:
    """The mask as (H, W) booleans."""
    checks.images(x)
    checks.image_shaped(x, "a universal patch")
    mask = torch.as_tensor(mask)
    if mask.shape[:-2].numel() != 1:
        raise ValueError(f"mask has shape {tuple(mask.shape)}; pass one, {tuple(x.shape[2:])}")
    mask = checks.mask(mask, x.new_empty(1, 1, *x.shape[2:]))[0, 0]
    if not mask.any():
        raise ValueError("mask is empty; mark the pixels of the patch with 1")
    return mask


def _check_settings(x: Tensor, target: int | None, steps: int, batch: int, seed: object) -> None:
    checks.count(len(x), "the number of images", 1)
    checks.count(0 if target is None else target, "target")
    checks.count(steps, "steps")
    checks.count(batch, "batch", 1)
    checks.seed(seed, "seed")
