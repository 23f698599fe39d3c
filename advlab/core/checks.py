"""Input checks. Each error names the argument, what was seen and the fix."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

ROUNDING = 1e-6  # how far outside [0, 1] a pixel may stray through rounding alone


def images(x: Any, name: str = "x") -> Tensor:
    """Require a float batch in [0, 1], and return it as a detached float32 or float64 tensor."""
    if isinstance(x, np.ndarray):
        x = torch.from_numpy(x.copy())
    if not isinstance(x, Tensor):
        raise ValueError(f"{name} is a {type(x).__name__}; pass a tensor: torch.as_tensor({name})")
    if x.ndim < 2 or 0 in x.shape[1:]:
        raise ValueError(
            f"{name} has shape {tuple(x.shape)}; pass a batch (N, ...): {name}[None] for one input"
        )
    x = x.detach()
    if x.dtype in (torch.float16, torch.bfloat16):
        x = x.float()
    low, high = (bound.item() for bound in x.aminmax()) if len(x) else (0, 1)
    if math.isnan(low):
        raise ValueError(f"{name} contains NaN; pass finite values in [0, 1]")
    if low < -ROUNDING or high > 1 + ROUNDING:
        raise ValueError(
            f"{name} must lie in [0, 1] but ranges from {low:.4g} to {high:.4g}; divide 0..255 "
            "pixels by 255, and normalise inside the model: advlab.normalized(model, mean, std)"
        )
    if not x.is_floating_point():
        raise ValueError(f"{name} is {x.dtype}; pass floats: {name}.float()")
    return x


def attacked_images(x_adv: Any, x: Tensor) -> Tensor:
    """Like `images`, for what an attack made of x. The error names the image that is at fault."""
    if isinstance(x_adv, np.ndarray):
        x_adv = torch.from_numpy(x_adv.copy())
    if isinstance(x_adv, Tensor):
        shaped_like(x_adv, x, "x_adv")
    if isinstance(x_adv, Tensor) and x_adv.is_floating_point():
        pixels = x_adv.detach().flatten(1)
        outside = torch.maximum(-pixels.amin(1), pixels.amax(1) - 1)
        if (outside > ROUNDING).any():
            worst = int(outside.nan_to_num(0).argmax())
            raise ValueError(
                f"x_adv must lie in [0, 1], but image #{worst} leaves that range by "
                f"{outside[worst]:.4g}; end the attack with x_adv.clamp(0, 1)"
            )
    return images(x_adv, "x_adv")


def shaped_like(value: Tensor, x: Tensor, name: str) -> None:
    if value.shape != x.shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; give it x's, {tuple(x.shape)}")


def labels(y: Any, x: Tensor, name: str = "y") -> Tensor:
    """Return one class index for each row of x. Columns and one-hot rows are converted."""
    try:
        y = torch.as_tensor(y, device=x.device).detach()
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} is {y!r:.60}; pass class indices, one for each input") from None
    seen = tuple(y.shape)
    if y.ndim == 0 and (name == "target" or len(x) == 1):
        y = y.expand(len(x))
    elif y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and ((y == 0) | (y == 1)).all() and (y.sum(1) == 1).all():
        y = y.long().argmax(1)
    if y.ndim < 2 and y.numel() == 1 != len(x):
        raise ValueError(
            f"{name} has shape {seen} but there are {len(x)} inputs; pass one class index for "
            "each, or add the batch axis to a single input: x[None]"
        )
    if y.shape != (len(x),):
        raise ValueError(f"{name} has shape {seen}; pass one class index an input: ({len(x)},)")
    if y.is_floating_point() and (y % 1 != 0).any():
        raise ValueError(f"{name} holds {y[y % 1 != 0][0].item():g}; pass whole class indices")
    if len(y) and y.min().item() < 0:
        raise ValueError(f"{name} holds {y.min().item()}; class indices start at 0")
    return y.to(torch.long, copy=True)


def targets(target: Any, x: Tensor, y: Tensor) -> Tensor:
    """Return one target class for each row; a single class applies to all rows."""
    target = labels(target, x, "target")
    same = (target == y).nonzero()
    if len(same):
        raise ValueError(
            f"target equals the true label y in row {same[0].item()}; "
            "choose another class, such as (y + 1) % classes, or leave that row out"
        )
    return target


def amount(value: Any, name: str, rows: int | None = None) -> None:
    """Require a finite number >= 0 or, if `rows` is given, optionally one for each row."""
    if isinstance(value, Tensor) and (rows is not None or value.ndim == 0):
        if value.shape not in ((), (rows,)):
            raise ValueError(f"{name} has shape {tuple(value.shape)}; pass a number or ({rows},)")
        bad = value[~(value.isfinite() & (value >= 0))]
        value = bad[0].item() if bad.numel() else 0
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} is {value!r}; pass a finite number, 0 or more")


def budget(eps: Any, norm: str) -> None:
    amount(eps, "eps")
    if norm == "linf" and eps > 1:
        raise ValueError(f"eps is {eps:g}, but pixels lie in [0, 1]; did you mean {eps:g}/255?")


def positive(value: Any, name: str) -> None:
    amount(value, name)
    if value == 0:
        raise ValueError(f"{name} is 0; pass a number above 0")


def share(value: Any, name: str) -> None:
    amount(value, name)
    if value > 1:
        raise ValueError(f"{name} is {value!r}; pass a number from 0 to 1")


def function(value: Any, name: str) -> None:
    if not callable(value):
        raise ValueError(f"{name} is {value!r:.60}; pass a function that takes a batch")


def count(value: Any, name: str, least: int = 0) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} is {value!r}; pass a whole number, {least} or more")


def seed(value: Any, name: str) -> None:
    if value is not None:
        count(value, name)


def choice(value: Any, name: str, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} is {value!r}; choose from {', '.join(map(repr, allowed))}")


def image_shaped(x: Tensor, needed_by: str) -> None:
    if x.ndim != 4:
        raise ValueError(
            f"{needed_by} works on images only: x has shape {tuple(x.shape)}; pass (N, C, H, W)"
        )


def mask(value: Any, x: Tensor) -> Tensor:
    """Return a boolean mask of x's shape, from one that covers one input or each input."""
    if value is None:
        raise ValueError("mask is None; pass a tensor that is 1 where pixels may change")
    value = torch.as_tensor(value, device=x.device)
    if ((value != 0) & (value != 1)).any():
        raise ValueError("mask holds values other than 0 and 1; threshold it: mask > 0.5")
    try:
        return (value != 0).expand(x.shape)
    except RuntimeError:
        raise ValueError(
            f"mask has shape {tuple(value.shape)}; make it broadcast to x's, {tuple(x.shape)}"
        ) from None
