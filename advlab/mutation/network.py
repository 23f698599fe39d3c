"""A private copy of the model, on which a mutant is a short list of changed weights."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from advlab.core.adapter import Adapter, adapted
from advlab.core.eval_mode import switch_to_eval
from advlab.core.rows import chunks
from advlab.core.seeds import Random
from advlab.mutation.operators import OPERATORS, Neurons

LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
TRACED_CHUNKS = 8  # a large trace spreads the cost of switching mutants over more inputs

# For each changed parameter, by its number in `parameters` below: flat indices and new values.
Mutant = Mapping[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Trace:
    """The original model's work on a batch, from which each mutant goes on."""

    adapter: Adapter
    x: Tensor
    inputs: dict[int, Tensor]  # of each stage that a mutant may change
    logits: Tensor

    def __getitem__(self, rows: Tensor) -> "Trace":
        inputs = {stage: a[rows] for stage, a in self.inputs.items()}
        return Trace(self.adapter, self.x[rows], inputs, self.logits[rows])


class MutableCopy:
    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise ValueError(
                f"model is a {type(model).__name__}; mutation needs an nn.Module, such as the "
                "network itself or advlab.normalized(network, mean, std)"
            )
        if isinstance(model, torch.jit.ScriptModule):
            raise ValueError("model is TorchScript, which hides its layers; pass the original")
        try:
            with torch.inference_mode(False):
                self.model = copy.deepcopy(model).requires_grad_(False)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"model must allow copy.deepcopy, which says: {error}") from None
        switch_to_eval(self.model)
        self.layers = _mutable_layers(self.model)
        if not self.layers:
            raise ValueError("model has no nn.Linear or convolution with weights to mutate")
        self.parameters: list[Tensor] = []
        for layer in self.layers:
            self.parameters.append(layer.weight)
            if layer.bias is not None:
                self.parameters.append(layer.bias)

        self._stages = list(_stages(self.model))
        first_use: dict[Tensor, int] = {}
        for number, stage in enumerate(self._stages):
            for parameter in stage.parameters():
                first_use.setdefault(parameter, number)
        self._first_stage = [first_use[parameter] for parameter in self.parameters]
        self._in_use = threading.RLock()

    def mutate(self, operator: str, rate: float, random: Random) -> Mutant:
        """A new mutant. It is empty if the operator happened to change nothing."""
        layers = []
        for layer in self.layers:
            bias = None if layer.bias is None else _copy(layer.bias)
            layers.append(Neurons(_copy(layer.weight.flatten(1)), bias))
        OPERATORS[operator](layers, rate, random)
        changed = [tensor.flatten() for layer in layers for tensor in layer.tensors]
        mutant = {}
        for number, (old, new) in enumerate(zip(self.parameters, changed, strict=True)):
            new = new.to(old.device)
            index = (new != old.flatten()).nonzero()[:, 0]
            if len(index) > 0:
                mutant[number] = index, new[index]
        return mutant

    def module(self, mutant: Mutant) -> nn.Module:
        """The mutant as a model of its own."""
        with self._applied(mutant):
            return copy.deepcopy(self.model)

    def labels(self, x: Tensor, y: Tensor) -> Tensor:
        """The original's answers. `y` is checked against its classes."""
        answers = [trace.logits.argmax(1) for _, trace in self.traces(x, y)]
        return torch.cat(answers) if answers else y

    def traces(self, x: Tensor, y: Tensor | None = None) -> Iterator[tuple[slice, Trace]]:
        """The original's work on x, a piece at a time. `y` is checked against its classes."""
        for rows in chunks(x, TRACED_CHUNKS):
            with self._in_use, adapted(self.model, x, gradients=False, seed=0, y=y) as adapter:
                yield rows, self._trace(adapter, x[rows])

    def _trace(self, adapter: Adapter, x: Tensor) -> Trace:
        pieces: dict[int, list[Tensor]] = {stage: [] for stage in [0, *self._first_stage]}
        recording = replace(adapter, model=partial(self._run, 0, keep=pieces))
        logits = recording.logits(x)
        if logits.isnan().any():
            raise ValueError("model returned NaN; it must return finite logits")
        kept = {stage: torch.cat(parts) for stage, parts in pieces.items() if parts}
        # A mutant can go on only from a stage whose input has one row for each image.
        inputs = {stage: a for stage, a in kept.items() if len(a) == len(logits)}
        return Trace(adapter, x, inputs, logits)

    @torch.inference_mode()
    def logits(self, mutant: Mutant, trace: Trace) -> Tensor:
        """The mutant's logits for a traced batch. Stages before its first change are skipped."""
        changed = min(self._first_stage[number] for number in mutant)
        start = max(stage for stage in trace.inputs if stage <= changed)

        def read(rows: slice) -> Tensor:
            scores = self._run(start, trace.inputs[start][rows].clone())
            return replace(trace.adapter, model=lambda _: scores)(trace.x[rows])

        with self._applied(mutant):
            return torch.cat([read(rows) for rows in chunks(trace.x)])

    def _run(self, start: int, a: Tensor, keep: dict[int, list[Tensor]] | None = None) -> Tensor:
        for i, stage in enumerate(self._stages[start:], start):
            if keep and i in keep and isinstance(a, Tensor):
                keep[i].append(a.clone())  # the stage may work in place
            a = stage(a)
        return a

    @contextmanager
    def _applied(self, mutant: Mutant) -> Iterator[None]:
        with self._in_use:
            before = {n: self.parameters[n].clone() for n in mutant}
            try:
                for n, (index, values) in mutant.items():
                    changed = before[n].flatten().index_copy(0, index, values)
                    self.parameters[n].copy_(changed.view_as(before[n]))
                yield
            finally:
                for n, original in before.items():
                    self.parameters[n].copy_(original)


def _stages(module: nn.Module) -> Iterator[nn.Module]:
    """The steps of a plain nn.Sequential. Any other module is one step."""
    if type(module) is nn.Sequential and not (module._forward_hooks or module._forward_pre_hooks):
        for child in module:
            yield from _stages(child)
    else:
        yield module


def _mutable_layers(model: nn.Module) -> list[Any]:
    """A weight that layers share is mutated once, and one that is computed is left alone."""
    by_weight = {}
    for layer in model.modules():
        if isinstance(layer, LAYERS) and _is_stored(layer.weight) and _is_stored(layer.bias):
            by_weight[layer.weight] = layer
    return list(by_weight.values())


def _is_stored(tensor: Tensor | None) -> bool:
    return tensor is None or isinstance(tensor, nn.Parameter)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", copy=True).contiguous()
