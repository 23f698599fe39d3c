"""A user's images and labels, as a Dataset that reads each image when it is wanted."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from advlab.cli.loading.arrays import array_file, read_arrays, white_level
from advlab.cli.loading.folders import folder_classes
from advlab.cli.loading.label_tables import TABLE_SUFFIXES, table_labels
from advlab.cli.loading.networks import Network
from advlab.cli.loading.photos import SUFFIXES, open_photo
from advlab.core import checks
from advlab.core.class_names import NO_LABEL, minus_one_may_be_a_class
from advlab.core.seeds import Random

KEPT_BYTES = 2**28  # of decoded photos; the others are read again when they are wanted
PHOTOS_A_BATCH = 32
SHOWN_CLASSES = 20
CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Data(Dataset):
    """`data[i]` is an image in [0, 1] and its label."""

    image: Callable[[int], Tensor]
    y: Tensor
    names: list[int] | list[str]  # of each image: its row in the file, or its path in the folder
    source: str  # which images these are, where their labels come from, and what was left out
    folders: dict[int, str] = field(default_factory=dict)  # the name of each class's folder

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.image(index), self.y[index]


def load_data(path: Path, network: Network, most: int, seed: int = 0) -> Data:
    """At most `most` images. They are drawn at random, since files are often sorted by class."""
    if not path.exists():
        raise ValueError(f"there is no file or folder {path}")
    try:
        file = array_file(path) if path.is_dir() else path
        if file is None or file.suffix.lower() in SUFFIXES | TABLE_SUFFIXES:
            return _from_photos(path, network, most, seed)
        return _from_arrays(file, network, most, seed)
    except ValueError as error:
        raise ValueError(f"cannot use {path} as data: {error}") from None


def _sample(n: int, most: int, seed: int, path: Path) -> tuple[list[int], str]:
    rows = sorted(Random(seed).permutation(n)[:most].tolist())
    drawn = ", drawn at random" if most < n else ""
    return rows, f"{len(rows)} of the {n} images in {path}{drawn}"


def _from_arrays(path: Path, network: Network, most: int, seed: int) -> Data:
    x, labels = read_arrays(path)
    white = white_level(x)

    def image_in(row: int) -> Tensor:
        return torch.from_numpy(np.array(x[row], np.float32, order="C")) / white

    unlabelled = (labels == int(NO_LABEL)).reshape(len(x), -1).all(1)
    if unlabelled.all():
        raise ValueError(f"every label is {NO_LABEL}; save each image's class index")
    labelled = np.flatnonzero(~unlabelled)
    chosen, source = _sample(len(labelled), most, seed, path)
    rows = labelled[chosen].tolist()
    checks.images(torch.stack([torch.stack(image_in(row).aminmax()) for row in rows]))

    y = checks.labels(np.array(labels[labelled], float), torch.empty(len(labelled)))
    outputs = network.count_classes(image_in(rows[0]))
    spellings = {f"{label:g}" for label in np.unique(labels).astype(float)}
    if y.max() >= outputs or minus_one_may_be_a_class(spellings, outputs):
        lowest = NO_LABEL if unlabelled.any() else y.min()
        raise ValueError(
            f"its labels run from {lowest} to {y.max()}, but the model's classes from 0 to "
            f"{outputs - 1}; save each label as the index of the model's output"
        )
    if white > 1:
        source += f"; pixels divided by {white}"
    if unlabelled.any():
        source += f"; images left out for having the label {NO_LABEL}: {unlabelled.sum()}"
    return Data(lambda index: image_in(rows[index]), y[chosen], rows, source)


def _from_photos(given: Path, network: Network, most: int, seed: int) -> Data:
    """`given` is a photo, a folder, or a table that labels the photos in its own folder."""
    table = given if given.suffix.lower() in TABLE_SUFFIXES and given.is_file() else None
    root = given.parent if table else given
    found = [path for path in _files(root) if not _is_hidden(path.relative_to(root))]
    paths = [path for path in found if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise ValueError(
            f"{'its folder' if table else 'it'} holds no images ({', '.join(sorted(SUFFIXES))})"
            f"{_left_out(found)}; for arrays, name the file itself"
        )
    table = table or _label_table(root, paths)
    outputs = network.count_classes(network.pixels(open_photo(paths[0])))

    labels: dict[Path, int] = {}
    folders: dict[int, str] = {}
    if table:
        labels, rule = table_labels(table, paths, network, outputs)
        paths = [path for path in paths if path in labels]
        found.remove(table)
    elif all(_is_loose(path, root) for path in paths):
        rule = f"labelled by the model's own answers{_other_table(root)}"
    else:
        classes, rule = _classes_of_folders(root, paths, network, outputs)
        labels = {path: classes[_home(path, root)] for path in paths}
        folders = {index: name for name, index in classes.items()}

    rows, source = _sample(len(paths), most, seed, given)
    chosen = [paths[row] for row in rows]
    kept: list[Tensor] = []
    y = []
    for batch, x in _in_batches(chosen, network):
        room = KEPT_BYTES // x[0].nbytes - len(kept)
        kept += x[:room].unbind()
        if labels:
            y += [labels[path] for path in batch]
        else:
            y += network.logits(x).argmax(1).tolist()

    def image(index: int) -> Tensor:
        return kept[index] if index < len(kept) else network.pixels(open_photo(chosen[index]))

    names = [path.name if path == root else path.relative_to(root).as_posix() for path in chosen]
    source += f"; {rule}{_left_out(found)}"
    return Data(image, torch.tensor(y), names, source, folders)


def _in_batches(paths: list[Path], network: Network) -> Iterator[tuple[list[Path], Tensor]]:
    """Read every photo, so that a bad one stops the run now, and not an hour in."""
    shape = tuple(network.pixels(open_photo(paths[0])).shape)
    for first in range(0, len(paths), PHOTOS_A_BATCH):
        batch = paths[first : first + PHOTOS_A_BATCH]
        images = [network.pixels(open_photo(path)) for path in batch]
        for path, x in zip(batch, images, strict=True):
            if x.shape != shape:
                raise ValueError(
                    f"{path} is shaped {tuple(x.shape)} but {paths[0].name} {shape}; "
                    "give the model's input with --shape C H W"
                )
        yield batch, torch.stack(images)


def _tables_in(root: Path) -> list[Path]:
    entries = sorted(root.iterdir(), key=lambda path: path.name) if root.is_dir() else []
    tables = [path for path in entries if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()]
    return [path for path in tables if not _is_hidden(Path(path.name))]


def _label_table(root: Path, photos: list[Path]) -> Path | None:
    """The folder's labels.csv, unless the photos are in several folders, which may be classes."""
    homes = {_home(path, root) for path in photos if not _is_loose(path, root)}
    named = [path for path in _tables_in(root) if path.stem.lower() == "labels"]
    return named[0] if named and len(homes) <= 1 else None


def _other_table(root: Path) -> str:
    """Advice on a table that was not read, in the folder or beside it."""
    beside = root.absolute().parent / "labels.csv"
    tables = _tables_in(root)
    if beside.is_file():
        tables.append(beside)
    return f"; if {tables[0].name} holds the labels, give --data {tables[0]}" if tables else ""


def _classes_of_folders(
    root: Path, paths: list[Path], network: Network, outputs: float
) -> tuple[dict[str, int], str]:
    folders: dict[Path, list[Path]] = {
        entry: [] for entry in root.iterdir() if entry.is_dir() and not _is_hidden(Path(entry.name))
    }
    try:
        for path in paths:
            if _is_loose(path, root):
                advice = f"move {path.name} into one"
                raise ValueError(f"it mixes images and folders of images; {advice}")
            folders[root / _home(path, root)].append(path)
        classes, rule = folder_classes(folders, network, outputs)
    except ValueError as error:
        raise ValueError(f"{error}{_other_table(root)}") from None
    shown = [f"{name} = {index}" for name, index in classes.items()]
    if len(shown) > SHOWN_CLASSES:
        shown[SHOWN_CLASSES - 1 : -1] = ["..."]
    return classes, f"{rule} ({', '.join(shown)})"


def _is_loose(photo: Path, root: Path) -> bool:
    return root in (photo, photo.parent)


def _home(photo: Path, root: Path) -> str:
    return photo.relative_to(root).parts[0]


def _files(root: Path) -> list[Path]:
    """One by one, since `rglob` would skip a class folder that is a link."""
    entries = list(root.iterdir()) if root.is_dir() else [root]
    inner = [path for entry in entries if entry.is_dir() for path in entry.rglob("*")]
    found = [path for path in entries + inner if not path.is_dir()]
    return sorted(found, key=lambda path: path.parts)  # Windows sorts paths without their case


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") or part in CLUTTER for part in relative.parts)


def _left_out(found: list[Path]) -> str:
    suffixes = Counter(path.suffix.lower() for path in found)
    counts = [
        f"{count} {suffix or 'without a suffix'}"
        for suffix, count in suffixes.most_common()
        if suffix not in SUFFIXES
    ]
    if not counts:
        return ""
    return f"; left out, as advlab reads no photos in that format: {', '.join(counts)}"
