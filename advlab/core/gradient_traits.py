"""Take a model's gradient at a made-up input, and learn whether an attack can follow it.

A sound model costs one pass forward and one back.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.autograd.graph import Node

from advlab.core import answers
from advlab.core.answers import Model, Rounding
from advlab.core.console import first_line
from advlab.core.seeds import Random, global_generator
from advlab.core.traits import NUDGE, Traits, probes_like

HAIR = 1e-6  # how far inside [0, 1] we take a gradient that is of no use at 0 or 1
FEW_VALUES = 1000  # in an input; a model may treat each of so few features in its own way
CLIPPED = 0.1  # share of the values that lose their gradient; fewer may be ties in a pooling layer
EXPLAINED = 0.5  # the least share of a small change in the logits that the gradient must predict
STRIDE = 0.03  # a step that climbs several stairs of a model that rounds its pixels


@torch.enable_grad()
def examine_gradient(model: Model, traits: Traits, x: Tensor, probe_logits: Tensor) -> Traits:
    """The traits with those of the gradient. `probe_logits` are what `examine` returned."""
    if traits.no_gradient:
        return traits
    try:
        with global_generator(0, x.device):
            return _examine_gradient(model, traits, x, probe_logits)
    except torch.cuda.OutOfMemoryError:
        raise
    except answers.ABOUT_INPUTS as error:
        if "checkpoint" in str(error).lower():
            raise ValueError(
                "model uses a re-entrant checkpoint, which hides the gradient of its input; "
                "call checkpoint(..., use_reentrant=False), or turn checkpointing off"
            ) from error
        return replace(traits, no_gradient=first_line(error))


def _examine_gradient(model: Model, traits: Traits, x: Tensor, probe_logits: Tensor) -> Traits:
    _, corner, near_corner = probes_like(x)
    corners = [corner, 1 - corner] if corner.numel() <= FEW_VALUES else [corner]
    points = torch.cat(corners).requires_grad_()
    logits = traits.logits(model, points)
    if not logits.requires_grad:
        return replace(traits, no_gradient="it detaches, leaves torch or runs under no_grad")

    # Weigh the logits by how they change on the way to `near_corner`. The gradient then tells
    # how much of that change it can explain, at no cost.
    change = _centred(probe_logits[1:] - logits[:1].detach())
    length = float(change.norm())
    weights = change / length if length else Random(0, x).normal(*change.shape)
    casts = _watch_casts(logits)
    g = _gradient(logits, weights, points)

    if not casts <= traits.dtypes:  # it uses autocast inside, say
        precision = max(traits.precision, answers.precision_of(casts, x.device))
        rounding = Rounding.of(precision, answers.spread_of(probe_logits))
        rounding = replace(rounding, floor=max(rounding.floor, traits.rounding.floor))
        dtypes = traits.dtypes | casts
        traits = replace(traits, dtypes=dtypes, precision=precision, rounding=rounding)

    if not math.isfinite(g.sum()):
        traits = replace(traits, edges="infinite")
    elif int(g.count_nonzero()) <= (1 - CLIPPED) * g.numel():
        inside = moved_inside(points.detach(), traits.form.dtype).requires_grad_()
        g_inside = _gradient(traits.logits(model, inside), weights, inside)
        lost = (g == 0) & (g_inside != 0)
        if lost.float().mean() >= CLIPPED:
            traits = replace(traits, edges="clipped")

    predicted = float((g[:1] * (near_corner - corner)).sum())
    if traits.randomised or traits.draws or predicted >= EXPLAINED * length:
        return traits
    misleading = all(_misleads(model, traits, x[:2], step) for step in (NUDGE, STRIDE))
    return replace(traits, misleading=misleading)


def _misleads(model: Model, traits: Traits, x: Tensor, step: float) -> bool:
    """Whether, for a random step from real inputs, the gradient misses most of the change."""
    start = x.clamp(step, 1 - step).requires_grad_()
    move = step * Random(0, x).signs(*x.shape)
    logits = traits.logits(model, start)
    with torch.no_grad():
        change = _centred(traits.logits(model, start + move) - logits)
    g = _gradient(logits, change, start)
    # A gradient that is exactly zero has a warning of its own.
    return bool(g.any() and (g * move).sum() < EXPLAINED * change.square().sum())


def _centred(change: Tensor) -> Tensor:
    """Without what all the logits of a row share, which decides nothing."""
    change = change.nan_to_num(0, 0, 0)
    return change - change.mean(1, keepdim=True)


def _gradient(logits: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    (g,) = torch.autograd.grad(logits, x, weights.expand_as(logits), materialize_grads=True)
    return g


def moved_inside(x: Tensor, dtype: torch.dtype) -> Tensor:
    """x with its exact 0s and 1s a hair inside [0, 1], even after rounding to `dtype`."""
    hair = max(HAIR, torch.finfo(dtype).eps)
    return x + hair * ((x == 0).to(x) - (x == 1).to(x))


def _watch_casts(logits: Tensor) -> set[torch.dtype]:
    """The backward pass fills this set with each half-precision dtype on its way."""
    found: set[torch.dtype] = set()

    def note(gradients: tuple[Tensor | None, ...]) -> None:
        found.update(g.dtype for g in gradients if g is not None and g.itemsize < 4)

    for node in steps_behind(logits):
        if node.name().startswith("ToCopy"):
            node.register_prehook(note)
    return found


def steps_behind(result: Tensor) -> Iterator[Node]:
    """Every step of the backward pass from `result`."""
    seen = set()
    waiting = [result.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            yield node
