"""python -m benchmarks.photos FOLDER: transfer, 8-bit files and queries, on crops of real photos.

It needs timm, transformers and torchattacks. Every figure is a count or a distance, so none depends
on the machine's load.
"""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

import adv_data
import advlab
import models
from advlab.cli.loading.networks import load_network
from advlab.cli.loading.photos import SUFFIXES, fit, open_photo, png_bytes
from advlab.core.console import run_and_exit
from advlab.core.judge import logits_of, median
from benchmarks.audit import heading, measured, row

PARTS = "transfer", "digits", "8bit", "square"
SURROGATE = "timm/resnet18.a1_in1k"
VICTIMS = "timm/resnet50.a1_in1k", "google/vit-base-patch16-224"
EPS = 8 / 255
GRADIENTS = 20

Networks = dict[str, nn.Module]


def crops(folder: Path, each: int) -> Tensor:
    """Of each photo, the middle and then random squares, every second one mirrored."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES)
    photos = [open_photo(path).convert("RGB") for path in paths]
    generator = torch.Generator().manual_seed(0)
    found = []
    for turn in range(each):
        for photo in photos:
            share, across, down = torch.rand(3, generator=generator).tolist()
            if turn == 0:
                share = 1
                across = 0.5
                down = 0.5
            side = int(min(photo.size) * (0.6 + 0.35 * share))
            left = int(across * (photo.width - side))
            top = int(down * (photo.height - side))
            square = photo.crop((left, top, left + side, top + side))
            crop = fit(square.resize((224, 224), Image.Resampling.BICUBIC), None) / 255
            found.append(crop.flip(2) if turn % 2 else crop)
    return torch.stack(found)


def agreed(networks: Networks, x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The first crops that all the networks put in the same class, and that class."""
    answers = torch.stack([logits_of(model, x).argmax(1) for model in networks.values()])
    same = (answers == answers[0]).all(0)
    return x[same][:most], answers[0, same][:most]


def transfer_attacks(surrogate: nn.Module) -> dict[str, Callable[[Tensor, Tensor], Tensor]]:
    """Each takes the same number of gradients. The peers get momentum, which helps them."""
    import torchattacks

    usual = {"eps": EPS, "alpha": EPS / 4, "decay": 1.0}
    few = GRADIENTS // 5  # the last two take five gradients a step
    return {
        "transferable": partial(advlab.transferable, surrogate, eps=EPS, steps=GRADIENTS),
        "DIFGSM": torchattacks.DIFGSM(surrogate, steps=GRADIENTS, **usual),
        "TIFGSM": torchattacks.TIFGSM(surrogate, steps=GRADIENTS, **usual),
        "MIFGSM": torchattacks.MIFGSM(surrogate, steps=GRADIENTS, **usual),
        "NIFGSM": torchattacks.NIFGSM(surrogate, steps=GRADIENTS, **usual),
        "PIFGSM": torchattacks.PIFGSM(surrogate, EPS, num_iter_set=GRADIENTS),
        "SINIFGSM": torchattacks.SINIFGSM(surrogate, steps=few, m=5, **usual),
        "VMIFGSM": torchattacks.VMIFGSM(surrogate, steps=few, N=4, **usual),
        "pgd": partial(advlab.pgd, surrogate, eps=EPS, steps=GRADIENTS),
    }


def compare_transfer(networks: Networks, x: Tensor, y: Tensor, only: list[str] | None) -> None:
    surrogate, *victims = networks
    attacks = transfer_attacks(networks[surrogate])
    heading(f"from {surrogate}, of {len(x)} crops", *(f"{name} fooled" for name in victims))
    for name in only or attacks:
        torch.manual_seed(0)
        x_adv = torch.cat(list(map(attacks[name], x.split(4), y.split(4)))).detach()
        advlab.evaluate(networks[surrogate], x, y, x_adv, eps=EPS)
        answers = [logits_of(networks[victim], x_adv).argmax(1) for victim in victims]
        row(name, *(int((answer != y).sum()) for answer in answers))


def compare_on_digits() -> None:
    victim = models.load_model_a()
    x, y = adv_data.test_set()
    x = x[-1000:]
    y = y[-1000:]
    heading("surrogates", "eps", "Model A fooled by transferable", "by PGD on the mean logits")
    for names in ["a2", "other", "mlp"], ["independent", "other"], ["other", "mlp"], ["a2"]:
        surrogates = [models.load(name) for name in names]
        for eps in 0.05, 0.08:
            ours = advlab.transferable(surrogates, x, y, eps=eps)
            plain = advlab.pgd(partial(mean_logits, surrogates), x, y, eps=eps)
            rates = [advlab.evaluate(victim, x, y, x_adv).success_rate for x_adv in (ours, plain)]
            row(", ".join(names), eps, *(f"{rate:.3f}" for rate in rates))


def mean_logits(members: list[nn.Module], x: Tensor) -> Tensor:
    return torch.stack([member(x) for member in members]).mean(0)


def through_png(x: Tensor) -> Tensor:
    return torch.stack([fit(open_photo(io.BytesIO(png_bytes(image))), None) for image in x]) / 255


def compare_saving(model: nn.Module, x: Tensor, y: Tensor) -> None:
    heading(
        f"attack, of {len(x)} crops",
        "fooled as floats",
        "as a PNG file",
        "as a PNG file after to_8bit",
        "median L2 before",
        "after",
        "to_8bit's passes an image",
    )
    for attack in advlab.minimal, advlab.deepfool:
        x_adv = attack(model, x, y)
        saved, passes, _ = measured(model, partial(advlab.to_8bit, model, x, y, x_adv))
        floats, naive, mended = (
            advlab.evaluate(model, x, y, points)
            for points in (x_adv, through_png(x_adv), through_png(saved))
        )
        counts = [int(outcome.success.sum()) for outcome in (floats, naive, mended)]
        sizes = [f"{outcome.median_size('l2'):.3f}" for outcome in (floats, mended)]
        row(attack.__name__, *counts, *sizes, f"{passes / len(x):.0f}")


def compare_queries(model: nn.Module, x: Tensor, y: Tensor, budget: int) -> None:
    """One crop at a time, each with its own seed. A failure counts as the whole budget."""
    import torchattacks

    def ours(image: Tensor, label: Tensor, seed: int) -> tuple[Tensor, int]:
        oracle = advlab.Oracle(model, budget)
        return advlab.square(oracle, image, label, eps=EPS, seed=seed), int(oracle.queries)

    def theirs(image: Tensor, label: Tensor, seed: int) -> tuple[Tensor, int]:
        attack = torchattacks.Square(model, eps=EPS, n_queries=budget, seed=seed)
        x_adv, passes, _ = measured(model, partial(attack, image, label))
        return x_adv, min(budget, passes - 1)  # its last pass only confirms the result

    heading(f"Square, {budget} queries", f"fooled, of {len(x)}", "median queries", "mean")
    for name, attack in ("advlab", ours), ("torchattacks", theirs):
        runs = [attack(x[i, None], y[i, None], i) for i in range(len(x))]
        outcome = advlab.evaluate(model, x, y, torch.cat([x_adv for x_adv, _ in runs]), eps=EPS)
        queries = torch.tensor([float(count) for _, count in runs])
        row(name, int(outcome.success.sum()), f"{median(queries):g}", f"{queries.mean():.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("photos", type=Path, help="a folder of photos")
    add("--part", nargs="+", choices=PARTS, default=PARTS)
    add("--crops", type=int, default=40, help="how many to attack, from up to 4 a photo (40)")
    add("--surrogate", default=SURROGATE, help=f"the model that is attacked ({SURROGATE})")
    add("--victims", nargs="+", default=VICTIMS, help="the unseen models (ResNet-50, ViT-B)")
    add("--only", nargs="+", metavar="ATTACK", help="the transfer attacks to run (all)")
    add("--queries", type=int, default=1000, help="Square's budget (1000)")
    args = parser.parse_args()
    torch.set_num_threads(1)

    networks: Networks = {}
    for name in args.surrogate, *args.victims:
        model = load_network(name).model
        assert isinstance(model, nn.Module)
        networks[name] = model.requires_grad_(False)
    x, y = agreed(networks, crops(args.photos, each=4), args.crops)
    if "transfer" in args.part:
        compare_transfer(networks, x, y, args.only)
    if "digits" in args.part:
        compare_on_digits()
    if "8bit" in args.part:
        compare_saving(networks[args.surrogate], x, y)
    if "square" in args.part:
        compare_queries(networks[args.surrogate], x, y, args.queries)


if __name__ == "__main__":
    run_and_exit(main)
