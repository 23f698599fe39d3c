"""python -m benchmarks.audit: `strongest`, `minimal`, `square` and `audit` beside their peers.

It needs pyautoattack and adv-lib. `--robust` names a folder with `robust_models.py`, in which
`load(name)` gives (model, x, y, eps, norm, what AutoAttack leaves, its passes an image) for each
name in `MODELS`. It exits with status 1 if `strongest` falls behind AutoAttack.
"""

import argparse
import math
import runpy
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import adv_data
import advlab
import models
from advlab.core.console import run_and_exit
from advlab.core.goal import flat_gradients_expected
from advlab.core.judge import median
from advlab.core.rows import batch_size, size
from benchmarks import subjects

PARTS = ("strongest", "audit", "masks", "minimal", "tail", "square", "reads")
READS = {"item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "equal", "bincount"}
Subjects = dict[str, tuple[Any, ...]]


def measured(model: nn.Module, work: Callable[[], Any]) -> tuple[Any, int, float]:
    """The result, the passes (one with a gradient counts twice) and the CPU seconds."""
    passes = []
    began = time.process_time()
    with model.register_forward_hook(
        lambda _, x, z: passes.append(len(z) * (1 + x[0].requires_grad))
    ):
        result = work()
    return result, sum(passes), time.process_time() - began


def left(model: nn.Module, x: Tensor, y: Tensor, x_adv: Tensor) -> int:
    return int(advlab.evaluate(model, x, y, x_adv.detach()).correct.sum())


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def autoattack(model: nn.Module, x: Tensor, y: Tensor, eps: float, norm: str) -> Tensor:
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm=norm.capitalize(), eps=eps, seed=0, device="cpu")
    return attack.run_standard_evaluation(x, y, batch_size=250)[0]


def compare_strongest(robust: Subjects) -> bool:
    heading("model", "images", "left, three seeds", "AutoAttack", "passes", "AutoAttack's / ours")
    never_behind = True
    ratios = []
    for name, (model, x, y, eps, norm, theirs, their_passes) in robust.items():
        attack = partial(advlab.strongest, model, x, y, eps=eps, norm=norm)
        runs = [measured(model, partial(attack, seed=seed)) for seed in range(3)]
        if any(size(x_adv - x, norm).max() > eps + 1e-6 for x_adv, _, _ in runs):
            raise ValueError(f"a result on {name} is beyond the budget")
        ours = [left(model, x, y, x_adv) for x_adv, _, _ in runs]
        passes = max(passes for _, passes, _ in runs) / len(x)
        if their_passes:
            ratios.append(their_passes / passes)
        never_behind &= max(ours) <= theirs
        row(name, len(x), ours, theirs, f"{passes:.0f}", their_passes and f"{ratios[-1]:.0f}")
    print(f"\nGeometric mean of the ratios: {math.prod(ratios) ** (1 / max(1, len(ratios))):.0f}")
    return never_behind


def compare_audit(everything: Subjects, peer_images: int) -> None:
    """AutoAttack is too slow to run on all images, so the times are for one image."""
    heading("model", "audit", "passes", "ms", "AutoAttack's passes", "its ms", "ratio")
    for name, (model, x, y, eps, norm, *_) in everything.items():
        report, passes, seconds = measured(
            model, partial(advlab.audit, model, x, y, eps=eps, norm=norm)
        )
        few = x[:peer_images], y[:peer_images]
        _, its_passes, its_seconds = measured(model, partial(autoattack, model, *few, eps, norm))
        n = len(x)
        k = len(few[0])
        costs = passes / n, 1000 * seconds / n, its_passes / k, 1000 * its_seconds / k
        row(name, repr(report), *(f"{cost:.0f}" for cost in costs), f"{costs[3] / costs[1]:.1f}")


def audit_masks() -> None:
    a, b, c = map(models.load, ("a", "a2", "other"))
    layers = list(a.children())
    front = nn.Sequential(*layers[:3])
    back = nn.Sequential(*layers[3:])

    def votes(*logits: Tensor) -> Tensor:
        return torch.stack([F.one_hot(z.argmax(1), 10) for z in logits]).float().mean(0)

    masks: dict[str, Callable[[Tensor], Any]] = {
        "none": a,
        "one of two networks a batch": lambda x: (a if torch.rand(()) < 0.5 else b)(x),
        "one-hot": lambda x: votes(a(x)),
        "vote of three": lambda x: votes(a(x), b(x), c(x)),
        "vote under noise": lambda x: votes(*(a(x + 0.05 * torch.randn_like(x)) for _ in range(5))),
        "sigmoids": lambda x: a(x).sigmoid(),
        "floor_ inside": lambda x: back(front(x).mul(64).floor_() / 64),
        "behind NumPy": lambda x: a(torch.from_numpy(x.detach().numpy())).detach().numpy(),
    }
    heading("Model A with", "result")
    for name, model in masks.items():
        for eps in 0.05, 0.08:
            row(name, repr(advlab.audit(model, *adv_data.test_set(first=40), eps=eps)))


def compare_minimal(everything: Subjects, images: int) -> None:
    from adv_lib.attacks import ddn, fmn, sigma_zero

    ours = advlab.minimal
    entrants: dict[tuple[str, str], Callable[..., Tensor]] = {
        ("l2", "minimal"): partial(ours, norm="l2"),
        ("l2", "DDN, 100 steps"): partial(ddn, steps=100, levels=None),
        ("linf", "minimal"): partial(ours, norm="linf"),
        # FMN's default step, 1, is too short for Linf; it fails on half of a robust model's inputs.
        ("linf", "FMN, 100 steps"): partial(fmn, norm=math.inf, steps=100, α_init=10),
        **{
            ("l0", f"minimal, {n} steps"): partial(ours, norm="l0", steps=n)
            for n in (16, 100, 1000)
        },
        **{("l0", f"sigma-zero, {n} steps"): partial(sigma_zero, num_steps=n) for n in (100, 1000)},
    }
    heading("model", "norm", "attack", "median, a failure being inf", "mean", "CPU seconds")
    for name, (model, x, y, *_) in everything.items():
        correct = advlab.evaluate(model, x, y, x).correct
        x = x[correct][:images]
        y = y[correct][:images]
        for (norm, entrant), attack in entrants.items():
            x_adv, _, seconds = measured(model, partial(attack, model, x, y))
            sizes = advlab.evaluate(model, x, y, x_adv.detach()).size(norm)
            row(
                name, norm, entrant, f"{median(sizes):.4g}", f"{sizes.mean():.4g}", f"{seconds:.2f}"
            )


def compare_tail(everything: Subjects, images: int) -> None:
    """Medians hide the images on which a short search ends far from the best."""
    from adv_lib.attacks import ddn

    heading("model", "images", "over 10% worse than DDN", "median ratio", "passes", "DDN's")
    for name, (model, x, y, *_) in everything.items():
        correct = advlab.evaluate(model, x, y, x).correct
        x = x[correct][:images]
        y = y[correct][:images]
        sizes = []
        costs = []
        for attack in advlab.minimal, partial(ddn, steps=1000, levels=None):
            x_adv, passes, _ = measured(model, partial(attack, model, x, y))
            sizes.append(advlab.evaluate(model, x, y, x_adv.detach()).size("l2"))
            costs.append(f"{passes / len(x):.0f}")
        ratios = sizes[0] / sizes[1]
        row(name, len(x), int((ratios > 1.1).sum()), f"{median(ratios):.2f}", *costs)


def compare_square(everything: Subjects, images: int) -> None:
    """Under Linf, with a budget that leaves few survivors, since it is there that they differ."""
    from pyautoattack.square import SquareAttack

    heading("model", "eps", "images", "left by square", "by the paper's, both at 1,000 queries")
    for name, (model, x, y, *_) in everything.items():
        x = x[:images]
        y = y[:images]
        nearest = advlab.evaluate(model, x, y, advlab.minimal(model, x, y, norm="linf"))
        eps = float(nearest.size("linf").quantile(0.9))
        ours = advlab.square(advlab.Oracle(model, 1000), x, y, eps=eps)
        theirs = SquareAttack(model, eps=eps, n_queries=1000, seed=0, device="cpu").perturb(x, y)
        row(name, f"{eps:.3g}", len(x), left(model, x, y, ours), left(model, x, y, theirs))


class Reads(TorchFunctionMode):
    """Counts the calls that would make a GPU wait."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        masked = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
        self.counts["reads" if name in READS or masked else name] += 1
        return func(*args, **(kwargs or {}))


def count_reads() -> None:
    model = models.load_model_a()
    x, y = adv_data.test_set(first=1000)
    heading("Model A, 1,000 images in one chunk", "calls of the model", "reads")
    attacks = {f"pgd, {n} steps": partial(advlab.pgd, steps=n) for n in (10, 40)}
    for name, attack in (attacks | {"strongest": partial(advlab.strongest)}).items():
        with batch_size(len(x)), Reads() as reads:
            attack(model, x, y, eps=0.05)
        row(name, reads.counts["linear"], reads.counts["reads"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--robust", type=Path, help="a folder of published robust models")
    parser.add_argument("--photos", type=Path, help="a folder of photos: adds ResNet-18")
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="the models to use (all)")
    parser.add_argument("--images", type=int, default=100, help="where a peer runs too (100)")
    args = parser.parse_args()
    torch.set_num_threads(1)

    everything: Subjects = {
        "Model A": (models.load_model_a(), *adv_data.test_set(first=1000), 0.08, "linf")
    }
    if args.robust:
        source = runpy.run_path(str(args.robust / "robust_models.py"))
        everything |= {name: source["load"](name) for name in source["MODELS"]}
    if args.photos:
        task = subjects.resnet18(args.photos)
        everything["ResNet-18"] = task.model, task.x, task.y, task.eps, "linf"
    everything = {name: everything[name] for name in args.only or everything}
    parts: dict[str, Callable[[], Any]] = {
        "strongest": partial(
            compare_strongest, {k: v for k, v in everything.items() if len(v) == 7}
        ),
        "audit": partial(compare_audit, everything, args.images),
        "masks": audit_masks,
        "minimal": partial(compare_minimal, everything, args.images),
        "tail": partial(compare_tail, everything, args.images),
        "square": partial(compare_square, everything, args.images),
        "reads": count_reads,
    }
    with flat_gradients_expected():
        return int(False in [parts[name]() for name in args.part])


if __name__ == "__main__":
    run_and_exit(main)
