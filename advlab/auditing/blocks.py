"""An audit works a block of inputs at a time, and can keep each block's results on disk."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, RandomSampler

from advlab.core import checks, files
from advlab.core.archives import npz_bytes, open_npz
from advlab.core.rows import chunk_rows

CHECKPOINT = files.Kind("audit checkpoint")


def block_rows(x: Tensor) -> int:
    """Enough for the survivors to fill a pass, and few enough to be done in minutes."""
    return max(chunk_rows(x), min(256, 4 * chunk_rows(x)))


def blocks(x: Any, y: Any, device: torch.device | str | None) -> Iterator[tuple[Tensor, Tensor]]:
    """The inputs and labels, checked, in blocks that do not depend on how they were batched."""
    held_x: list[Tensor] = []
    held_y: list[Tensor] = []
    shape = None
    for batch in _batches(x, y):
        inputs, labels = _checked(batch)
        shape = shape or inputs.shape[1:]
        if inputs.shape[1:] != shape:
            raise ValueError("the inputs differ in shape; resize them all to the model's input")
        rows = block_rows(inputs[:1].to(device))
        while len(inputs):
            room = rows - sum(map(len, held_y))
            # `clamp` makes a copy, which matters: a loader may fill the same tensor again.
            held_x.append(inputs[:room].to(device).clamp(0, 1))
            held_y.append(labels[:room].to(device))
            is_full = len(inputs) >= room
            inputs = inputs[room:]
            labels = labels[room:]
            if is_full:
                yield torch.cat(held_x).contiguous(), torch.cat(held_y)
                held_x.clear()
                held_y.clear()
    if held_x:
        yield torch.cat(held_x).contiguous(), torch.cat(held_y)


def _checked(batch: Any) -> tuple[Tensor, Tensor]:
    if not isinstance(batch, list | tuple) or len(batch) < 2:
        raise ValueError(
            f"the data gives a {type(batch).__name__} of {len(batch)}; it must give "
            "(input, label) pairs"
        )
    inputs = checks.images(batch[0])
    return inputs, checks.labels(batch[1], inputs)


def _batches(x: Any, y: Any) -> Iterable[Any]:
    if y is not None:
        return [(x, y)]
    if isinstance(x, Tensor | np.ndarray) or not isinstance(x, Dataset | Iterable):
        raise ValueError("y is missing; pass inputs and labels, or a DataLoader or Dataset")
    private = torch.Generator()  # a loader draws a seed, even if it does not shuffle
    if isinstance(x, Dataset) or _lists_single_inputs(x):
        # One at a time, since a data set too may fill the same tensor again.
        return DataLoader(x, batch_size=1, generator=private)  # type: ignore[arg-type]
    if _shuffles_its_whole_data_set(x):
        # Unshuffled, a record's index is the data set's.
        return DataLoader(
            x.dataset,
            batch_size=x.batch_size,
            collate_fn=x.collate_fn,
            num_workers=x.num_workers,
            generator=private,
        )
    return x


def _shuffles_its_whole_data_set(x: Any) -> TypeGuard[DataLoader[Any]]:
    if not (isinstance(x, DataLoader) and isinstance(x.sampler, RandomSampler) and x.batch_size):
        return False
    return len(x.sampler) == len(x.sampler.data_source)


def _lists_single_inputs(x: Any) -> bool:
    """Whether it is a list of (input, label) pairs, as opposed to one of batches."""
    first = x[0] if isinstance(x, list) and x else None
    return isinstance(first, list | tuple) and len(first) > 1 and np.ndim(first[1]) == 0


def remembered(
    work: Callable[[], dict[str, Tensor]],
    folder: Path,
    resume: bool,
    about: object,
    *tensors: Tensor,
) -> dict[str, Tensor]:
    """`work()`, or with `resume` what it gave before, if `about` and `tensors` are the same."""
    digest = hashlib.sha256(repr(about).encode())
    for tensor in tensors:
        digest.update(tensor.cpu().numpy().tobytes())
    path = folder / f"{digest.hexdigest()[:32]}.npz"
    if resume:
        with suppress(ValueError, OSError):  # it is missing or damaged, so the block is redone
            files.check([path], CHECKPOINT)  # this compares its checksum with the one we noted
            with open_npz(path) as stored:
                device = tensors[0].device
                return {name: torch.from_numpy(stored[name]).to(device) for name in stored}

    results = work()
    arrays = {name: tensor.cpu().numpy() for name, tensor in results.items()}
    try:
        path.unlink(missing_ok=True)  # only this very block can have given a file that name
        files.write({path: npz_bytes(arrays)}, CHECKPOINT)
    except (ValueError, OSError) as error:  # the results matter more than their copy
        warnings.warn(f"a checkpoint was not saved: {error}", stacklevel=1)
    return results
