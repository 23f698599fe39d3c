"""Buffers that change even in eval mode.

Most never do. A counter or a running range does, and should not keep a trace of our queries. A
table that is filled on first use does too, and must stay filled if the model has noted that
elsewhere. A trial tells the two apart: with its old buffers, does the model do the same again?
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn


class Buffers:
    """One module's own buffers. They are left alone, unless `use_copies` is called."""

    def __init__(self, module: nn.Module) -> None:
        self._weights: Any = module._parameters
        self._slots: Any = module._buffers  # TorchScript's are no real dictionary
        self._at_first: dict[str, tuple[Tensor, Tensor]] = {}  # each buffer, and its values then
        self._originals: dict[str, Tensor] = {}  # while the module runs on copies
        if type(module).__module__ == nn.BatchNorm2d.__module__:  # in eval mode these only read
            return
        for name, buffer in self._slots.items():
            if _is_ordinary(buffer):
                self._at_first[name] = buffer, _copy(buffer)
        if _belongs_to_a_quantiser(module):
            self.use_copies(list(self._at_first))
            self._at_first.clear()

    def weights(self) -> list[Tensor]:
        return [weight for _, weight in self._weights.items() if _is_ordinary(weight)]

    def changed(self) -> list[str]:
        """The buffers that have other values by now. One of another shape is surely a table."""
        names = []
        slots = dict(self._slots.items())
        for name, (_, values) in self._at_first.items():
            now = slots.get(name)
            if _is_ordinary(now) and _form(now) == _form(values) and not _same(now, values):
                names.append(name)
        return names

    def use_copies(self, names: list[str]) -> None:
        """Until `give_back`, run on copies of these buffers as they were at first."""
        for name in names:
            self._originals[name] = self._slots[name]
            self._slots[name] = _copy(self._at_first[name][1])

    def undo(self, names: list[str]) -> None:
        """Have `give_back` return these buffers as they were at first."""
        for name in names:
            buffer, values = self._at_first[name]
            buffer.data.copy_(values)
            self._originals[name] = buffer

    def give_back(self) -> None:
        for name, buffer in self._originals.items():
            self._slots[name] = buffer
        self._originals.clear()

    def forget(self) -> None:
        self._at_first.clear()


def undo_if_harmless(every: Iterable[Buffers], answers_as_before: Callable[[], bool]) -> None:
    """Call this after the model's first pass. It costs a second only if a buffer has changed.

    With its old buffers, the model may give the same answer and change them again. Then it has
    noted nothing elsewhere, and gets them back in the end.
    """
    every = list(every)
    changes = {buffers: buffers.changed() for buffers in every}
    changes = {buffers: names for buffers, names in changes.items() if names}
    if changes:
        weights = [weight for buffers in every for weight in buffers.weights()]
        _try_old_buffers(changes, weights, answers_as_before)
    for buffers in every:
        buffers.forget()  # or another thread would repeat the trial under our feet


def _try_old_buffers(
    changes: dict[Buffers, list[str]], weights: list[Tensor], answers_as_before: Callable[[], bool]
) -> None:
    # A buffer may say that the weights have been converted. The trial then converts them twice.
    saved = [_copy(weight) for weight in weights]
    harmless = False
    try:
        for buffers, names in changes.items():
            buffers.use_copies(names)
        with suppress(Exception):  # with an empty table, the model may fail in any way
            harmless = answers_as_before() and all(
                buffers.changed() == names for buffers, names in changes.items()
            )
    finally:
        for buffers, names in changes.items():
            if harmless:
                buffers.undo(names)
            else:
                buffers.give_back()
        for weight, values in zip(weights, saved, strict=True):
            if not _same(weight, values):
                weight.data.copy_(values)


def is_quantiser(module: nn.Module) -> bool:
    """Whether it is one of torch's FakeQuantize layers, which adapt to every batch."""
    return hasattr(type(module), "disable_observer")


def _belongs_to_a_quantiser(module: nn.Module) -> bool:
    return is_quantiser(module) or hasattr(type(module), "calculate_qparams")


def _is_ordinary(buffer: Tensor | None) -> TypeGuard[Tensor]:
    if buffer is None or nn.parameter.is_lazy(buffer):
        return False
    return buffer.layout == torch.strided and not buffer.is_meta


def _form(tensor: Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _same(a: Tensor, b: Tensor) -> bool:
    """Unlike `torch.equal`, it takes NaN, a common placeholder, to equal itself."""
    return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())


def _copy(buffer: Tensor) -> Tensor:
    with torch.inference_mode(False):
        return buffer.detach().clone()
