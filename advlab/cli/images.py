"""What `advlab audit` and `advlab attack` share."""

import argparse
import math
import os
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from advlab.cli.loading.networks import Network, load_network, named_classes
from advlab.cli.run import seed_number
from advlab.core.numbers import read_number

MODEL_HELP = "FILE.py:FUNCTION, timm/NAME, or a Hugging Face image classifier's name or folder"
MOST_SIDE = 8192


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", type=positive, nargs=3, metavar=("C", "H", "W"), help="fit photos to this input")
    add("--classes", type=class_names, metavar="A,B,...", help="in order; or a file, one a line")
    add("--out", type=Path, default=Path(), metavar="DIR", help="where the files go (here)")
    add("--device", type=device, default="cpu", help="such as cuda (cpu)")
    add("--seed", type=seed_number, default=0, help="for every random choice (0)")


def budget(text: str) -> float:
    try:
        value = read_number(text)
    except ValueError:
        value = -1
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number such as 0.03 or 8/255")
    return value


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def class_names(text: str) -> list[list[str]]:
    """Names with commas between them, or a text file with one on each line."""
    if os.path.isfile(text):  # noqa: PTH113 (a long list is an error to pathlib)
        try:
            text = Path(text).read_text("utf-8-sig").strip()
        except UnicodeError:
            raise argparse.ArgumentTypeError(f"{text} is not UTF-8 text; save it so") from None
    parts = text.splitlines() if "\n" in text else text.split(",")
    labels = [part.strip() for part in parts if part.strip()]
    if len(labels) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a file nor names such as cat,dog")
    return named_classes(labels)


def device(text: str) -> torch.device:
    try:
        return torch.zeros(1, device=text).device
    except (RuntimeError, AssertionError, ImportError):
        raise argparse.ArgumentTypeError(f"torch cannot use {text!r} here") from None


def open_network(name: str, args: argparse.Namespace) -> Network:
    if args.shape and (args.shape[0] not in (1, 3) or max(args.shape) > MOST_SIDE):
        raise ValueError(f"--shape takes 1 or 3 channels, then height and width up to {MOST_SIDE}")
    network = load_network(name)
    if isinstance(network.model, nn.Module):
        network.model.to(args.device)
    if args.shape:
        network = replace(network, shape=tuple(args.shape), crop=None)
    return replace(network, classes=args.classes or network.classes, device=args.device)
