"""Call a user's model in the form that it takes, and read whatever it returns."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.cuda import OutOfMemoryError

from advlab.core.console import first_line

Model = Callable[[Any], Any]  # a batch of inputs -> logits, or anything else that `scores_in` reads

TF32_EPS = 2**-10
ABOUT_INPUTS = RuntimeError, ValueError, TypeError, IndexError, AssertionError
ROWS_BEYOND_CHANCE = 4  # so many rows of logits do not all sum to about 1 by accident
RULED_OUT = 100  # times as far behind as any logit moves: such a class is masked, as with -1e9


class ModelError(ValueError, RuntimeError):
    """The model raised an error on a batch that we gave it."""


@dataclass(frozen=True)
class InputForm:
    """What a model takes: one input's shape, the dtype, and whether as a NumPy array."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    numpy: bool = False

    @classmethod
    def expected(cls, modules: Iterable[nn.Module], x: Tensor) -> "InputForm":
        weights = (p for module in modules for p in module.parameters() if p.is_floating_point())
        return cls(tuple(x.shape[1:]), next(weights, x).dtype)

    def ask(self, model: Model, x: Tensor) -> Tensor:
        """The model's scores (N, columns). It gets a copy of x, which it may change in place."""
        x = x.to(self.dtype, copy=True, memory_format=torch.contiguous_format)
        if x.shape[1:] != self.shape:
            x = x.view(len(x), *self.shape)
        batch = x.detach().cpu().numpy() if self.numpy else x
        scores = scores_in(model(batch), len(x))
        # An inference engine may write every answer into one tensor, so keep a copy.
        return scores if scores.requires_grad else scores.clone()

    def ask_first(self, model: Model, x: Tensor) -> tuple["InputForm", Tensor]:
        """The form that works and the scores, or else an error with the likely causes."""
        try:
            return self, self.ask(model, x)
        except _Unreadable:
            raise
        except Exception as error:
            # Its first weights need not have the dtype of its input.
            for other in replace(self, dtype=x.dtype), replace(self, numpy=True):
                with suppress(Exception):
                    if other != self:
                        return other, other.ask(model, x)
            if not isinstance(error, ABOUT_INPUTS) or isinstance(error, OutOfMemoryError):
                raise
            raise ModelError(
                f"model fails on a batch of shape {(len(x), *self.shape)}: {first_line(error)}. It "
                "must take any number of inputs and nothing else: no fixed batch size (write "
                "x.view(len(x), -1)), no batch statistics, no state and no second input for each "
                "row. Check too that x is on its device and has a batch axis "
                "(x[None] for one input)"
            ) from error

    def dtypes(self, device: torch.device) -> set[torch.dtype]:
        """The input's dtype, and the one that a product gets, which autocast may lower."""
        if device.type not in ("cpu", "cuda"):
            return {self.dtype}
        empty = torch.empty(0, 0, device=device)
        return {self.dtype, (empty @ empty).dtype}


def precision_of(dtypes: Iterable[torch.dtype], device: torch.device) -> float:
    """The relative rounding error of the coarsest arithmetic that a model may use."""
    error = max(torch.finfo(dtype).eps for dtype in dtypes)
    return max(error, TF32_EPS) if device.type == "cuda" else error


class _Unreadable(ValueError):
    """The model answered, but not with one row of scores for each input."""


def scores_in(answer: Any, n: int) -> Tensor:
    """The (n, columns) scores in a tensor, array, list, tuple, dict or object with `.logits`."""
    if not isinstance(answer, Tensor):
        answer = _unpacked(answer, n)
    if answer.ndim == 2 and len(answer) == n:
        return answer
    if not _fits(answer, n):
        raise _Unreadable(
            f"model returned shape {tuple(answer.shape)} for a batch of {n}; it must return "
            f"({n}, classes), with no fixed batch size, no second input and no state between calls"
        )
    return answer.reshape(n, -1)


def _fits(out: Tensor, n: int) -> bool:
    """Whether `out` is (n, columns), give or take axes of length 1."""
    axes = [length for length in out.shape if length != 1]
    return len(axes) <= 1 if n == 1 else len(axes) <= 2 and out.shape[:1] == (n,)


def _unpacked(answer: Any, n: int) -> Tensor:
    if isinstance(answer, Mapping) and "logits" in answer:
        answer = answer["logits"]
    answer = getattr(answer, "logits", answer)
    if isinstance(answer, Tensor):
        return answer
    if isinstance(answer, list) and [getattr(row, "ndim", 0) for row in answer] == [1] * n:
        return torch.stack([torch.as_tensor(row) for row in answer])
    if isinstance(answer, Mapping | tuple) or (isinstance(answer, list) and _has_tensors(answer)):
        return _only_candidate(answer, n)
    try:
        return torch.from_numpy(np.array(answer))
    except (TypeError, ValueError):
        raise _Unreadable(f"model returned {answer!r:.60}; return logits (N, classes)") from None


def _only_candidate(answer: Any, n: int) -> Tensor:
    """The one part of a tuple, list or dictionary that could be the logits."""
    parts = answer if isinstance(answer, Mapping) else dict(enumerate(answer))
    arrays = {
        key: _unpacked(part, n)
        for key, part in parts.items()
        if isinstance(part, Tensor | np.ndarray)
    }
    fitting = [key for key, array in arrays.items() if array.ndim in (1, 2) and _fits(array, n)]
    keys = [key for key in fitting if arrays[key].is_floating_point()]
    if len(keys) == 1 and arrays[keys[0]].numel() == n:  # it may be the score of a class beside it
        keys = [key for key in fitting if key not in keys] + keys
    if len(keys) == 1:
        return arrays[keys[0]]
    example = next(iter(keys or parts), 0)
    raise _Unreadable(
        f"model returned a {type(answer).__name__} in which {len(keys)} parts could be the "
        f"logits; pick one, as in lambda x: model(x)[{example!r}]"
    )


def _has_tensors(parts: list[Any]) -> bool:
    return any(isinstance(part, Tensor) for part in parts)


def could_be_probabilities(scores: Tensor) -> bool:
    """Whether no score is negative and every row sums to about 1, or to about 100."""
    if scores.min() < 0:
        return False
    two_decimals = min(0.005 * scores.shape[1], 0.1)  # how far such rounding can move a sum
    return _error_of_sums(scores) <= max(0.02, two_decimals) + 1e-6


def like_probabilities(scores: Tensor) -> bool:
    """Whether the rows could be probabilities, and logits would hardly look so by chance."""
    if not could_be_probabilities(scores):
        return False
    if len(scores) >= ROWS_BEYOND_CHANCE or _error_of_sums(scores) < 1e-4:
        return True
    scores = scores.cpu().double()
    has_few_decimals = (scores - scores.round(decimals=4)).abs().max() < 1e-7
    return bool(has_few_decimals or (scores == scores.half()).all())


def _error_of_sums(scores: Tensor) -> float:
    sums = scores.sum(1, dtype=torch.promote_types(scores.dtype, torch.float32))
    return min(float((sums / total - 1).abs().max()) for total in (1, 100))


def as_logits(scores: Tensor, probabilities: bool) -> Tensor:
    """Read a single column as two classes, and undo a softmax or sigmoid."""
    if scores.shape[1] == 1:
        first_class = 1 - scores if probabilities else torch.zeros_like(scores)
        scores = torch.cat([first_class, scores], 1)
    if probabilities:
        return scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
    return scores


def one_hot(indices: Tensor, least_classes: int, like: Tensor) -> Tensor:
    """Logits for a model that answers with class indices (N, 1)."""
    if indices.shape[1] != 1 or indices.min() < 0:
        raise ValueError(f"model returned {indices.dtype} scores; return floats, or class indices")
    classes = max(least_classes, int(indices.max()) + 1)
    return F.one_hot(indices[:, 0].long(), classes).to(like)


def require_unambiguous(column: Tensor) -> None:
    """Refuse a single column that need not be a logit."""
    if ((column >= 0) & ((column <= 1) | (column % 1 == 0))).all():
        raise ValueError(
            "model returned one value for each input, which may be a logit, a probability or a "
            "class; return two columns, as in torch.stack([1 - p, p], 1) for a probability p and "
            "torch.stack([0 * z, z], 1) for a logit z, or return classes as integers"
        )


def require_classes(classes: float, labels: Mapping[str, Tensor | None]) -> None:
    for name, indices in labels.items():
        if indices is None or len(indices) == 0:
            continue
        top = indices.max().item()
        if top >= classes:
            raise ValueError(
                f"{name} holds {top} but the model has {classes} classes; "
                f"use indices from 0 to {classes - 1}"
            )


@dataclass(frozen=True)
class Rounding:
    """How much a logit may change with the batch size, the device or the precision."""

    floor: float = 1e-5
    relative: float = 5e-7  # four units in the last place of float32

    @classmethod
    def of(cls, precision: float, spread: float, seen: float = 0.0) -> "Rounding":
        """For logits that lie up to `spread` apart, and were `seen` to change by that much."""
        floor = max(cls.floor, precision) * (1 + spread / 4)  # twice the worst error on Model A
        return cls(max(floor, 4 * seen), max(cls.relative, precision))

    def at(self, logits: Tensor) -> Tensor:
        return logits.detach().amax(1).abs_().mul_(self.relative).add_(self.floor)


def spread_of(logits: Tensor) -> float:
    """The widest gap between two logits of a row, leaving out classes that are ruled out."""
    gaps = (logits.amax(1, keepdim=True) - logits).nan_to_num(0, 0, 0)
    widest = float(gaps.max())
    if widest <= RULED_OUT:
        return widest
    moves = (gaps.amax(0) - gaps.amin(0)).max()
    return float(gaps[gaps <= RULED_OUT * (1 + moves)].max())
