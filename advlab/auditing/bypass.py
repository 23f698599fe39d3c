"""Give a model back the gradient that it hides (BPDA; Athalye, Carlini and Wagner 2018)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advlab.core.adapter import Adapter, input_gradient, straight_through
from advlab.core.answers import as_logits

LAYERS = {"conv1d", "conv2d", "conv3d", "linear"}
STAIRS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
DIVISIONS = {"floor_divide", "floordiv", "ifloordiv"}  # and any call with a rounding_mode
CASTS = {"to", "type", "int", "long", "short", "char", "byte"}
SQUASHES = {"softmax", "sigmoid", "tanh", "argmax", "max", "topk", "numpy"}
AGREEMENT = 0.75  # with the model's answers, for scores inside it to count as its logits

# Where the logits may be: what the last linear layers return, or what goes into a squashing
# function. If a vote runs its copies of the batch together, they lie either way round.
PLACES = [(kind, axis) for kind in ("linear", "squashed") for axis in (0, 1)]


def bypassed(judge: Adapter, x: Tensor, randomised: bool) -> Adapter | None:
    """The model with a backward pass that skips what masks gradients, if inputs like x allow it.

    - Everything before the first layer counts as the identity, be it JPEG or a cast to bytes.
    - So does rounding, anywhere.
    - Behind a softmax, a one-hot, a vote or any squashing, the logits are read from inside.
    """

    def forward(points: Tensor) -> Tensor:
        answers, inner = _run(judge, points)
        if place is None:
            return answers + 0 * points.sum()
        logits = inner[place] + 0 * points.sum()
        return logits if randomised else _won_by(logits, answers.argmax(1))

    try:
        answers, inner = _run(judge, x := x.clone().requires_grad_())
        input_gradient(sum((z.sum() for z in inner.values()), answers.sum() + x.sum()), x)
    except (RuntimeError, TypeError):  # the model does something that cannot be differentiated
        return None
    agreement = {
        place: float((logits.argmax(1) == answers.argmax(1)).float().mean())
        for place, logits in inner.items()
        if logits.requires_grad and judge.traits.classes in (None, logits.shape[1])
    }
    agreeing = [place for place, share in agreement.items() if share >= AGREEMENT]
    place = max(agreeing, key=agreement.__getitem__, default=None)
    if place is None and not answers.requires_grad:
        return None
    return around(judge, forward, classes=(answers if place is None else inner[place]).shape[1])


def around(view: Adapter, logits: Callable[[Tensor], Tensor], **changes: Any) -> Adapter:
    """The adapter for a function that gets its `logits` from `view`, which converts for it."""
    form = replace(view.traits.form, numpy=False)
    return Adapter(
        logits, replace(view.traits, form=form, probabilities=False, no_gradient="", **changes)
    )


def _run(judge: Adapter, x: Tensor) -> tuple[Tensor, dict[tuple[str, int], Tensor]]:
    """The model's answers, and the mean of the scores that were seen in each of `PLACES`."""
    # Copies keep the backward pass right if the model rounds in place.
    keep_copies = torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.detach().clone(), lambda t: t
    )
    model = replace(judge, traits=replace(judge.traits, no_gradient="", edges=""))
    with keep_copies, _Bypass(x) as bypass:
        answers, inner = model(x), {}
    for kind, axis in PLACES:
        if seen := bypass.seen[kind]:
            width = seen[-1].shape[-1]
            shape = (-1, len(x), width) if axis == 0 else (len(x), -1, width)
            parts = [z.reshape(shape).mean(axis) for z in seen if z.shape[-1] == width]
            inner[kind, axis] = as_logits(torch.stack(parts).mean(0).to(x), False)
    return answers, inner


def _won_by(logits: Tensor, answer: Tensor) -> Tensor:
    """Where the real answer is another class, lift that above the leader by what it lacked."""
    z, index = logits.detach(), answer[:, None]
    lack = z.amax(1, keepdim=True) - z.gather(1, index)
    return logits.scatter_add(1, index, (2 * lack + 0.01 * z.std(1, keepdim=True)) * (lack > 0))


class _Bypass(TorchFunctionMode):
    """Sees every torch call of one forward pass."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x, self.in_network = x, False
        self.seen: dict[str, list[Tensor]] = {"linear": [], "squashed": []}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not (args and isinstance(args[0], Tensor)):
            return func(*args, **(kwargs or {}))
        # Whatever the model has asked for:
        with torch.inference_mode(False), torch.set_grad_enabled(self.x.requires_grad):
            return self._call(func, *args, **(kwargs or {}))

    def _call(self, func: Callable[..., Any], value: Tensor, /, *rest: Any, **named: Any) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name in SQUASHES:
            self._note("squashed", value)
        if name in ("numpy", "array"):
            value = value.detach()
        if name in LAYERS:
            if value.numel() == self.x.numel() and not (self.in_network and value.requires_grad):
                value = straight_through(value, self.x.reshape(value.shape))
            self.in_network = True
        if name == "linear":  # scores that feed another layer were not the logits
            self.seen[name] = [z for z in self.seen[name] if z.shape[-1] != value.shape[-1]]
        divides = name in DIVISIONS or named.get("rounding_mode")
        if value.requires_grad and (divides or name in STAIRS):
            exact = func(copy := value.detach().clone(), *rest, **named).detach()
            out = straight_through(exact, value / rest[0] if divides else value)
            return value.copy_(out) if exact.data_ptr() == copy.data_ptr() else out
        out = func(value, *rest, **named)
        if name == "linear":
            self._note(name, out)
        if name in CASTS and self.in_network and value.requires_grad and torch.is_tensor(out):
            return out if out.requires_grad else straight_through(out.to(value), value)
        return out

    def _note(self, kind: str, scores: Tensor) -> None:
        rows = scores.shape[:-1].numel()
        if scores.is_floating_point() and scores.ndim in (2, 3) and rows % len(self.x) == 0:
            self.seen[kind].append(scores.clone())
