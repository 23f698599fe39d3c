"""Which class each folder of photos stands for. A guess would shift the labels, so none is made."""

import math
from collections.abc import Mapping
from pathlib import Path

from advlab.cli.loading.networks import Network, imagenet_ids

SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
ADVICE = "name the model's classes in the order of its outputs: --classes cat,dog or --classes FILE"


def folder_classes(
    folders: Mapping[Path, list[Path]], network: Network, outputs: float
) -> tuple[dict[str, int], str]:
    """Each folder's class by its name, and the rule that gave it. The values are its photos."""
    names = sorted(folder.name for folder in folders)
    if network.classes or all(name.isdecimal() for name in names):
        classes = {}
        for name in names:
            index = network.class_index(name)
            if index is None or index >= outputs:
                _check_not_splits(folders)
                raise ValueError(
                    f"the model has no class {name!r}; give that folder the name of a class, "
                    f"such as {network.class_name(0)!r}, or {ADVICE}"
                )
            classes[name] = index
        return classes, "each folder's name is its class"
    ids = imagenet_ids()
    if outputs == len(ids) and set(names) <= set(ids):
        return {name: ids.index(name) for name in names}, "classes numbered as in ImageNet"
    _check_not_splits(folders)
    empty = sorted(folder.name for folder, photos in folders.items() if not photos)
    if empty:
        raise ValueError(
            f"the folder {empty[0]} holds no images, so its class is unclear; {ADVICE}"
        )
    if outputs == math.inf:
        raise ValueError(f"the model answers with a class, and not with all its scores; {ADVICE}")
    if len(names) != outputs:
        raise ValueError(f"it has {len(names)} class folders for {outputs} outputs; {ADVICE}")
    return {name: i for i, name in enumerate(names)}, "classes numbered by sorted folder name"


def _check_not_splits(folders: Mapping[Path, list[Path]]) -> None:
    """Splits have telling names, or the same folders inside."""
    inner_folders = [
        {photo.parent.name for photo in photos if photo.parent != folder}
        for folder, photos in folders.items()
    ]
    have_telling_names = {folder.name.lower() for folder in folders} <= SPLITS
    if have_telling_names or len(set.intersection(*inner_folders)) > 1:
        raise ValueError(
            f"its folders look like parts of a data set, not classes; give one, such as "
            f"--data {min(folders, key=str)}, or {ADVICE}"
        )
