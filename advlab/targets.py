"""How far each wrong class is: the best, average and worst case of Carlini and Wagner."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from advlab.core import checks
from advlab.core.adapter import Model
from advlab.core.answers import require_classes
from advlab.core.judge import evaluate
from advlab.core.seeds import Random, derive

MOST_VALUES = 2**30  # in all the results together


def random_targets(y: Tensor, classes: int, seed: int = 0) -> Tensor:
    """For each label, one of the other classes, drawn uniformly."""
    checks.count(classes, "classes", 2)
    y = checks.labels(y, torch.empty(len(y), device=y.device if torch.is_tensor(y) else None))
    require_classes(classes, {"y": y})
    offsets = 1 + Random(derive(seed, "targets"), y).integers(classes - 1, len(y))
    return (y + offsets) % classes


@dataclass(frozen=True)
class EveryTarget:
    """One attack on each input for each wrong class. A size is inf where the attack failed."""

    targets: Tensor  # (N, classes - 1), ascending
    x_adv: Tensor  # (N, classes - 1, ...)
    sizes: Tensor  # (N, classes - 1)

    @property
    def cases(self) -> dict[str, Tensor]:
        """Each input's size for its easiest target, averaged over all, and for its hardest."""
        sizes = self.sizes
        return {"best": sizes.amin(1), "average": sizes.mean(1), "worst": sizes.amax(1)}


def every_target(
    attack: Callable[..., Tensor], model: Model, x: Tensor, y: Tensor, *, norm: str
) -> EveryTarget:
    """Run `attack(model, x, y, target=...)` towards every wrong class, measured in `norm`."""
    clean = evaluate(model, x, y, x)
    clean.size(norm)  # refuses a wrong norm before the attacks run
    x = clean.x
    y = checks.labels(y, x)
    others = clean.logits.shape[1] - 1
    if x.numel() * others > MOST_VALUES:
        raise ValueError(
            f"{len(x)} inputs with {others} targets each exceed {MOST_VALUES} values; "
            "pass fewer inputs, or attack random_targets"
        )
    targets = torch.arange(others, device=x.device)
    targets = targets + (targets >= y[:, None])
    x = x.repeat_interleave(others, 0)
    y = y.repeat_interleave(others)
    x_adv = attack(model, x, y, target=targets.flatten())
    sizes = evaluate(model, x, y, x_adv, targets.flatten()).size(norm)
    return EveryTarget(targets, x_adv.unflatten(0, targets.shape), sizes.view(targets.shape))
