"""Examples are independent rows: measure them, split them and keep their best."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from advlab.core import checks

CHUNK_VALUES = 100_000  # input values a pass: 390 digits or 127 MNIST images fit the CPU cache
GPU_BYTES = 2000  # for each input value; ResNet-50's gradient takes about 600
OUT_OF_MEMORY = "out of memory", "can't allocate memory", "not enough memory"

_BATCH_SIZE: ContextVar[int | None] = ContextVar("batch_size", default=None)

SIZES = {  # torch's general vector_norm is several times slower for all but L2
    "linf": lambda rows: rows.abs().amax(1),
    "l2": lambda rows: rows.norm(dim=1),
    "l1": lambda rows: rows.abs().sum(1),
    "l0": lambda rows: rows.sign().abs().sum(1),
}


def size(delta: Tensor, norm: str) -> Tensor:
    """The norm of each row, shape (N,). "l0" counts changed values."""
    return SIZES[norm](delta.flatten(1))


def per_row(value: Any, x: Tensor) -> Any:
    """One value for each row, shaped (N, 1, ..., 1) to multiply or mask x. Numbers stay."""
    if isinstance(value, Tensor) and value.ndim == 1:
        return value.view(len(value), *[1] * (x.ndim - 1))
    return value


def largest(values: Tensor, counts: Tensor) -> Tensor:
    """A mask of the counts[i] largest values in each row i of a matrix."""
    places = values.topk(int(counts.max())).indices
    wanted = torch.arange(places.shape[1], device=values.device) < counts[:, None]
    return torch.zeros_like(values, dtype=torch.bool).scatter(1, places, wanted)


@contextmanager
def batch_size(rows: int | None) -> Iterator[None]:
    """Inside the block, a pass through the model takes this many inputs. None changes nothing."""
    if rows is not None:
        checks.count(rows, "batch_size", 1)
    token = _BATCH_SIZE.set(rows or _BATCH_SIZE.get())
    try:
        yield
    finally:
        _BATCH_SIZE.reset(token)


def chunk_rows(x: Tensor, scale: float = 1) -> int:
    """How many inputs like x go into one pass, or into `scale` passes."""
    chosen = _BATCH_SIZE.get()
    if chosen:
        return max(1, int(chosen * scale))
    values = CHUNK_VALUES * (1 if x.is_cpu else 32)
    if x.is_cuda:  # all of its memory, not what is free, so that a rerun makes the same draws
        values = torch.cuda.get_device_properties(x.device).total_memory // GPU_BYTES
    return max(4, min(4096, int(values * scale / math.prod(x.shape[1:]))))


def chunks(x: Tensor, scale: float = 1) -> list[slice]:
    """Split the rows of x evenly into pieces of bounded size."""
    pieces = math.ceil(len(x) / chunk_rows(x, scale))
    return [slice(len(x) * i // pieces, len(x) * (i + 1) // pieces) for i in range(pieces)]


def for_each_chunk(x: Tensor, work: Callable[[slice], None], passes: int = 1) -> None:
    """Call `work(rows)` on chunks of that many passes. When memory runs out, they are halved."""
    with batch_size(None):
        done = 0
        while done < len(x):
            pieces = math.ceil((len(x) - done) / (passes * chunk_rows(x)))
            first = done
            left = len(x) - done
            try:
                for piece in range(1, pieces + 1):
                    rows = slice(done, first + left * piece // pieces)
                    work(rows)
                    done = rows.stop
            except RuntimeError as error:
                half = min(chunk_rows(x), math.ceil(left / pieces)) // 2
                if not (half and any(words in str(error) for words in OUT_OF_MEMORY)):
                    raise
                _BATCH_SIZE.set(half)


class Best:
    """Each example's best point so far and its score, the lower the better. At first: x and inf."""

    def __init__(self, x: Tensor) -> None:
        self.points = x.clone()
        self.scores = x.new_full((len(x),), math.inf)

    @property
    def found(self) -> Tensor:
        return self.scores < math.inf

    def offer(
        self,
        points: Tensor,
        scores: Tensor,
        valid: Tensor | bool = True,
        rows: Tensor | None = None,
    ) -> None:
        """Keep the `valid` points that are at least as good. They belong to `rows`, or to all."""
        so_far = self.scores if rows is None else self.scores[rows]
        better = ((scores <= so_far) & (scores < math.inf) & valid).nonzero()[:, 0]
        if len(better):
            places = better if rows is None else rows[better]
            self.points.index_copy_(0, places, points.detach().index_select(0, better))
            self.scores.index_copy_(0, places, scores.detach().index_select(0, better))
