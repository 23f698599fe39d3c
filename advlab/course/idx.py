"""Read the IDX files that MNIST comes in."""

import functools
import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

MOST_BYTES = 2**31


def read_idx(path: Path) -> Tensor:
    """The array of bytes in an IDX file, which may be gzipped (*.gz)."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, kind, dimensions = struct.unpack(">HBB", file.read(4))
            if (zero, kind) != (0, 8):
                raise ValueError(f"{path} is not an IDX file of unsigned bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            size = math.prod(shape)
            if size > MOST_BYTES:
                raise ValueError(f"{path} claims {size} bytes; the limit is {MOST_BYTES}")
            data = file.read(size + 1)  # gzip checks its checksum only at the end
    except (struct.error, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if len(data) != size:
        raise ValueError(f"{path} is cut short or overlong: its header claims {size} bytes")
    return torch.from_numpy(np.frombuffer(data, np.uint8).reshape(shape).copy())


def load_mnist(folder: Path, split: str, n: int | None = None) -> tuple[Tensor, Tensor]:
    """The first n images, (n, 1, H, W) in [0, 1], and labels of the "train" or "test" split."""
    images, labels = _read_split(folder, split)
    return images[:n, None] / 255, labels[:n].long()


def mnist_rows(folder: Path, split: str, start: int, stop: int) -> tuple[Tensor, Tensor]:
    """Like `load_mnist`, for demos that need exactly these rows, square and in ten classes."""
    images, labels = _read_split(folder, split)
    count, height, width = images.shape
    if count < stop:
        raise ValueError(f"{folder} has {count} {split} images, and this needs {stop}")
    if height != width or labels.max() > 9:
        raise ValueError(f"{folder} must hold square images with labels from 0 to 9, as MNIST does")
    return images[start:stop, None] / 255, labels[start:stop].long()


def _read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    prefix = {"train": "train", "test": "t10k"}[split]
    images = _read_once(mnist_file(folder, f"{prefix}-images-idx3-ubyte"))
    labels = _read_once(mnist_file(folder, f"{prefix}-labels-idx1-ubyte"))
    if images.ndim != 3 or labels.shape != (len(images),):
        raise ValueError(
            f"{folder}: images shaped {tuple(images.shape)} do not match labels shaped "
            f"{tuple(labels.shape)}"
        )
    return images, labels


def _read_once(path: Path) -> Tensor:
    """Unpacking the training images takes longer than some demos, and each model asks for them."""
    status = path.stat()
    return _remembered(path.resolve(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=4)
def _remembered(path: Path, _changed: int, _size: int) -> Tensor:
    return read_idx(path)


def mnist_file(folder: Path, name: str) -> Path:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder; name the folder of MNIST's IDX files")
    pattern = re.compile("[-._]".join(map(re.escape, name.split("-"))) + r"(\.gz)?", re.IGNORECASE)
    for path in sorted(folder.iterdir()):
        if pattern.fullmatch(path.name) and path.is_file():
            return path
    raise ValueError(f"{folder} has no {name} or {name}.gz; name the folder of MNIST's IDX files")
