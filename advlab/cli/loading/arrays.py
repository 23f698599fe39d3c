"""Images and labels that are stored as arrays: .npz, .npy, IDX and CIFAR-10's binary files."""

import re
from pathlib import Path

import numpy as np

from advlab.core.archives import open_npz
from advlab.course.idx import mnist_file, read_idx

CIFAR_ROW = 1 + 3 * 32 * 32  # bytes: a label, then an image
PAIRS = (
    ("x_test", "y_test"),
    ("test_x", "test_y"),
    ("test_images", "test_labels"),
    ("x", "y"),
    ("images", "labels"),
    ("arr_0", "arr_1"),
)


def array_file(folder: Path) -> Path | None:
    """The file of test images in the folder of a data set, if it holds one."""
    paths = {path.name.lower(): path for path in folder.iterdir()}
    if any(re.search("images.idx3", name) for name in paths):
        return mnist_file(folder, "t10k-images-idx3-ubyte")
    names = ["test_batch.bin", *(f"{x}.npy" for x, _ in PAIRS)]
    return next((paths[name] for name in names if name in paths), None)


def read_arrays(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """N images and N labels, as they are stored."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        x, y = _read_npz(path)
    elif suffix == ".npy":
        x = np.lib.format.open_memmap(path, "r")
        y = np.lib.format.open_memmap(_labels_beside(path), "r")
    elif suffix == ".bin":
        x, y = _read_cifar(path)
    elif re.search("(?i)images.idx3", path.name):
        name = re.sub(r"(?i)images.idx3.ubyte(\.gz)?", "labels-idx1-ubyte", path.name)
        x = read_idx(path).numpy()
        y = read_idx(mnist_file(path.parent, name)).numpy()
    else:
        raise ValueError(
            "give a folder, a photo, a .csv table of photos and labels, or a file of images: "
            ".npz, .npy, *-images-idx3-ubyte, or *.bin from CIFAR-10's binary version"
        )
    if x.dtype.kind not in "buif" or y.dtype.kind not in "buif":
        raise ValueError("it does not hold numbers; labels must be class indices")
    if x.ndim < 2 or y.ndim == 0 or len(x) != len(y) or x.size == 0:
        raise ValueError(f"images are shaped {x.shape} and labels {y.shape}; give N of each")
    if x.ndim == 4 and x.shape[3] in (1, 3) and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if x.ndim == 3:
        x = x[:, None]
    return x, y


def white_level(x: np.ndarray) -> int:
    """What the pixels must be divided by. Their type decides, so that dark images stay dark."""
    if x.dtype.kind in "bf":
        return 1
    low = x.min()
    high = x.max()
    white = {"uint8": 255, "uint16": 65535}.get(x.dtype.name, 255 if high > 1 else 1)
    may_be_a_mask = high == 1 and white > 1  # only 0 and 1: nearly black, or black and white?
    if low < 0 or high > white or may_be_a_mask:
        raise ValueError(f"x is {x.dtype} and ranges from {low} to {high}; save floats in [0, 1]")
    return white


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with open_npz(path) as arrays:
        names = {name.lower(): name for name in arrays}
        for x, y in PAIRS:
            if x in names and y in names:
                return np.asarray(arrays[names[x]]), np.asarray(arrays[names[y]])
    raise ValueError(f"it holds {list(names)}; save with np.savez(file, x=images, y=labels)")


def _read_cifar(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = np.memmap(path, np.uint8, "r")
    if len(content) % CIFAR_ROW or content[::CIFAR_ROW].max() > 9:
        raise ValueError("it is cut short, or is not from CIFAR-10's binary version")
    rows = content.reshape(-1, CIFAR_ROW)
    return rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0]


def _labels_beside(path: Path) -> Path:
    """y_val.npy for x_val.npy, val_labels.npy for val_images.npy, and otherwise labels.npy."""
    name = re.sub(r"(?<![a-z])x(?![a-z])", "y", path.name.lower())
    name = re.sub("images|data", "labels", name)
    wanted = "labels.npy" if name == path.name.lower() else name
    for other in path.parent.iterdir():
        if other.name.lower() == wanted and other != path:
            return other
    raise ValueError(f"give the file of images, with their labels beside it as {wanted}")
