"""Buffers that change even in eval mode.

Most never do. A counter or a running range does, and should not keep a trace of our queries. A
table that is filled on first use does too, and must stay filled if the model has noted that
elsewhere. Only the model's answer tells the two apart.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn


class Buffers:
    """One module's own buffers. They are left alone, unless `use_copies` is called."""

    def __init__(self, module: nn.Module) -> None:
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

    def changed(self) -> list[str]:
        """The buffers that have other values by now. One of another shape is surely a table."""
        names = []
        slots = dict(self._slots.items())
        for name, (_, values) in self._at_first.items():
            now = slots.get(name)
            if _is_ordinary(now) and _form(now) == _form(values) and not torch.equal(now, values):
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

    If the model gives the same answer with its old buffers, it gets them back in the end.
    """
    every = list(every)
    changes = [(buffers, buffers.changed()) for buffers in every]
    harmless = False
    try:
        for buffers, names in changes:
            buffers.use_copies(names)
        if any(names for _, names in changes):
            with suppress(Exception):  # with an empty table, the model may fail in any way
                harmless = answers_as_before()
    finally:
        for buffers, names in changes:
            if harmless:
                buffers.undo(names)
            elif names:
                buffers.give_back()
    for buffers in every:
        buffers.forget()  # or another thread would repeat the trial under our feet


def is_quantiser(module: nn.Module) -> bool:
    """Whether it is one of torch's FakeQuantize layers, which adapt to every batch."""
    return hasattr(type(module), "disable_observer")


def _belongs_to_a_quantiser(module: nn.Module) -> bool:
    return is_quantiser(module) or hasattr(type(module), "calculate_qparams")


def _is_ordinary(buffer: Tensor | None) -> TypeGuard[Tensor]:
    if buffer is None or isinstance(buffer, nn.UninitializedBuffer):
        return False
    return buffer.layout == torch.strided and not buffer.is_meta


def _form(tensor: Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _copy(buffer: Tensor) -> Tensor:
    with torch.inference_mode(False):
        return buffer.detach().clone()
