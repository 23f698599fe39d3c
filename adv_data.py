"""The lecture's data: 16 x 16 seven-segment digits, all generated (lecture 0.5).

     aaa
    f   b
     ggg
    e   c
     ddd

Edit any range below; models trained on the old digits are retrained. With --mnist FOLDER the
scripts use MNIST's real digits instead, which have 28 x 28 pixels.
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated

import torch
from torch import Tensor

from advlab.core import checks
from advlab.course.idx import mnist_rows
from advlab.demos import Between, Random, derive

SIDE = 16
TRAIN_SIZE = 6000
TEST_SIZE = 2000

# Types for the demos' settings, which tell --set what to accept.
First = Annotated[int, Between(1, TEST_SIZE)]  # a demo uses the first N test images
Index = Annotated[int, Between(0, TEST_SIZE - 1)]  # the number of one test image
Block = Annotated[int, Between(0, SIDE)]  # the side of a square within an image

# Each image draws its own style from these ranges; lengths are in pixels.
HALF_WIDTH = (2.0, 3.0)
HALF_HEIGHT = (3.75, 5.25)
STROKE_RADIUS = (0.55, 1.05)
SLANT = (-0.25, 0.25)
BRIGHTNESS = (0.62, 1.0)
NOISE = 0.08
BORDER = 0.5  # the digit lies anywhere that keeps its strokes' centres this far inside the frame

GLYPHS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]

# Each segment's centre and half-extent (x, y), where the glyph spans -1..1 and y points down.
SEGMENTS = {
    "a": (0, -1, 1, 0),
    "b": (1, -0.5, 0, 0.5),
    "c": (1, 0.5, 0, 0.5),
    "d": (0, 1, 1, 0),
    "e": (-1, 0.5, 0, 0.5),
    "f": (-1, -0.5, 0, 0.5),
    "g": (0, 0, 1, 0),
}


@dataclass(frozen=True)
class Style:
    """All about n images but their digits, so that each can be redrawn as another digit."""

    half_width: Tensor  # (n, 1, 1, 1), like the next six
    half_height: Tensor
    stroke_radius: Tensor
    shift_x: Tensor
    shift_y: Tensor
    slant: Tensor
    brightness: Tensor
    noise: Tensor  # (n, 1, 16, 16)

    def __getitem__(self, rows: Tensor | slice) -> "Style":
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})


def random_style(n: int, seed: int) -> Style:
    random = Random(derive(seed, "style"))

    def uniform(low: float, high: float) -> Tensor:
        return random.uniform(n, 1, 1, 1, low=low, high=high)

    half_width = uniform(*HALF_WIDTH)
    half_height = uniform(*HALF_HEIGHT)
    stroke_radius = uniform(*STROKE_RADIUS)
    slant = uniform(*SLANT)
    brightness = uniform(*BRIGHTNESS)
    reach = (SIDE - 1) / 2 - BORDER
    return Style(
        half_width=half_width,
        half_height=half_height,
        stroke_radius=stroke_radius,
        shift_x=uniform(-1, 1) * (reach - half_width - slant.abs() * half_height),
        shift_y=uniform(-1, 1) * (reach - half_height),
        slant=slant,
        brightness=brightness,
        noise=NOISE * random.normal(n, 1, SIDE, SIDE),
    )


def draw(lit: Tensor, style: Style) -> Tensor:
    """The strokes of the segments marked in `lit` (n, 7), without noise."""
    grid = torch.arange(SIDE) - (SIDE - 1) / 2
    v = grid[:, None] - style.shift_y
    u = grid[None, :] - style.shift_x + style.slant * v
    nearest = torch.full_like(u, SIDE**2)  # squared distance to the nearest lit segment
    for on, (x, y, reach_x, reach_y) in zip(lit.T, SEGMENTS.values(), strict=True):
        du = ((u - x * style.half_width).abs() - reach_x * style.half_width).clamp_min(0)
        dv = ((v - y * style.half_height).abs() - reach_y * style.half_height).clamp_min(0)
        nearest = nearest.minimum(du**2 + (dv**2 + SIDE**2 * ~on.view(-1, 1, 1, 1)))
    return style.brightness * (style.stroke_radius + 0.5 - nearest.sqrt()).clamp(0, 1)


def segments(y: Tensor) -> Tensor:
    """Which of the seven segments each digit lights, (n, 7)."""
    return torch.tensor([[name in glyph for name in SEGMENTS] for glyph in GLYPHS])[y]


def glyphs(y: Tensor, style: Style) -> Tensor:
    """The digits y without noise."""
    return draw(segments(y), style)


def render(y: Tensor, style: Style) -> Tensor:
    """The digits y as the model sees them. The clip leaves half of the background exactly 0."""
    return (glyphs(y, style) + style.noise).clamp(0, 1)


def labels(n: int) -> Tensor:
    """1, 2, ..., 9, 0, 1, ...: any first N images are balanced, and image #0 is a "1"."""
    return (torch.arange(n) + 1) % 10


def make_digits(n: int, *, seed: int) -> tuple[Tensor, Tensor]:
    """n images, (n, 1, 16, 16) in [0, 1], and their labels."""
    checks.count(n, "n")
    return render(labels(n), random_style(n, seed)), labels(n)


def train_style(seed: int = 0, *, independent: bool = False) -> Style:
    return random_style(TRAIN_SIZE, derive(seed, "train", independent))


def train_set(
    seed: int = 0, mnist: Path | None = None, *, independent: bool = False
) -> tuple[Tensor, Tensor]:
    """Model A's training set or, if `independent`, another one that an attacker might collect."""
    if mnist:
        start = TRAIN_SIZE if independent else 0
        return mnist_rows(mnist, "train", start, start + TRAIN_SIZE)
    y = labels(TRAIN_SIZE)
    return render(y, train_style(seed, independent=independent)), y


def test_style(seed: int = 0) -> Style:
    return random_style(TEST_SIZE, derive(seed, "test"))


def test_set(
    seed: int = 0, mnist: Path | None = None, *, first: int = TEST_SIZE
) -> tuple[Tensor, Tensor]:
    """The first test images and their labels."""
    if mnist:
        return mnist_rows(mnist, "test", 0, first)
    y = labels(TEST_SIZE)[:first]
    return render(y, test_style(seed)[:first]), y


def test_strokes(seed: int = 0) -> Tensor:
    """The test images without their noise."""
    return glyphs(labels(TEST_SIZE), test_style(seed))


# The textured world of script 05 (lecture 11.3).


def textures(seed: int = 0, strength: float = 0.08) -> Tensor:
    """One fixed speckle for each class, (10, 1, 16, 16): half of the pixels are brighter."""
    ranks = Random(derive(seed, "textures")).uniform(10, SIDE**2).argsort(1)
    return strength * (ranks < SIDE**2 // 2).view(10, 1, SIDE, SIDE)


def occluded_digits(split: str, block: int, seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """The shapes, noise and labels of "train" or "test" digits, with a random square hidden."""
    n = {"train": TRAIN_SIZE, "test": TEST_SIZE}[split]
    y = labels(n)
    style = random_style(n, derive(seed, "occluded", split))
    top, left = Random(derive(seed, "blocks", split)).integers(SIDE - block + 1, 2, n, 1, 1, 1)
    row = torch.arange(SIDE)[:, None] - top
    column = torch.arange(SIDE) - left
    hidden = (row >= 0) & (row < block) & (column >= 0) & (column < block)
    return glyphs(y, style) * ~hidden, style.noise, y
