"""What the audit knows about a set of inputs while it works. Each tensor has a row for each input.

A survival is 1 if the model is right on an input and 0 if it is wrong. For a randomised model it
is the share of draws in which the model is right. The mean of the survivals is an accuracy.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

Rows = TypeVar("Rows")


@dataclass
class Attacked:
    """The best that the attacks have done so far."""

    y: Tensor
    clean: Tensor  # the survival without an attack
    clean_prediction: Tensor
    x_adv: Tensor  # the best point so far,
    robust: Tensor  # its survival,
    prediction: Tensor  # and the model's answer for it
    distance: Tensor  # the smallest change that is known to fool the model, or inf
    left_after: dict[str, Tensor] = field(default_factory=dict)  # the survival after each attack


@dataclass(kw_only=True)
class Examined(Attacked):
    """The same inputs after the further attacks that the checks and the curve need."""

    # How the best gradient that the audit has found does with the margin loss
    flat: Tensor  # 1 where it is exactly zero
    stuck: Tensor  # 1 where PGD fails with no limit on eps
    white_box: Tensor  # the survival under PGD within eps

    # The same for the model's own gradient. These are None if it has none.
    own_flat: Tensor | None = None
    own_stuck: Tensor | None = None
    own_white_box: Tensor | None = None  # with the better of the margin and the cross-entropy
    own_flat_ce: Tensor | None = None  # with the cross-entropy
    own_pgd_ce: Tensor | None = None
    own_fgsm: Tensor | None = None

    transfer: Tensor | None = None  # the survival under PGD on the surrogate, if there is one
    queries: Tensor | None = None  # under PGD and then a few queries, if the model gives scores

    # A randomised model's survival at other budgets, by their multiple of eps, such as "0.5"
    sweep: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Sample:
    """The inputs that have drawn the lowest tickets, which makes them a random sample."""

    index: Tensor  # among all inputs
    ticket: Tensor
    x: Tensor
    results: Attacked


def mapped(function: Callable[..., Tensor], *records: Any) -> Any:
    """A record like the first, with `function` applied to the records' tensors of each name."""
    first = records[0]
    if first is None:
        return None
    if is_dataclass(first) and not isinstance(first, type):
        return replace(first, **mapped(function, *map(vars, records)))
    if isinstance(first, dict):
        return {name: mapped(function, *(record[name] for record in records)) for name in first}
    return function(*records)


def rows_of(record: Rows, rows: Tensor) -> Rows:
    return mapped(lambda tensor: tensor[rows], record)


def on_cpu(record: Rows) -> Rows:
    return mapped(Tensor.cpu, record)


def joined(records: Sequence[Rows]) -> Rows:
    return mapped(lambda *tensors: torch.cat(tensors), *records)


def packed(record: Attacked) -> dict[str, Tensor]:
    """The record's tensors for a checkpoint, under names such as "robust" and "left_after:PGD"."""
    tensors = {}
    for name, value in vars(record).items():
        if isinstance(value, dict):
            tensors.update({f"{name}:{key}": tensor for key, tensor in value.items()})
        elif value is not None:
            tensors[name] = value
    return tensors


def unpacked(kind: type[Rows], tensors: Mapping[str, Tensor]) -> Rows:
    values: dict[str, Any] = {}
    for path, tensor in tensors.items():
        name, _, key = path.partition(":")
        if key:
            values.setdefault(name, {})[key] = tensor
        else:
            values[name] = tensor
    return kind(**values)
