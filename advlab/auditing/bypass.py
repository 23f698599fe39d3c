"""Give a model back the gradient that it hides (BPDA; Athalye, Carlini and Wagner 2018)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from advlab.core.adapter import Adapter, input_gradient, straight_through
from advlab.core.answers import as_logits
from advlab.core.gradient_traits import steps_behind

LAYERS = {"conv1d", "conv2d", "conv3d", "linear"}
STAIRS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn"}
DIVISIONS = {"floor_divide", "floordiv", "ifloordiv"}  # and any call with a rounding_mode
CASTS = {"to", "type", "int", "long", "short", "char", "byte"}
SQUASHES = {"softmax", "sigmoid", "tanh", "argmax", "max", "topk", "numpy"}
BACKWARD_PASSES = torch.autograd.grad, torch.autograd.backward, Tensor.backward
AGREEMENT = 0.75  # with the model's answers, for scores inside it to count as its logits

# Where the logits may be: what the last linear layers return, or what goes into a squashing
# function. If a vote runs its copies of the batch together, they lie either way round.
Place = tuple[str, int]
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

    x = x.clone().requires_grad_()
    try:
        answers, inner = _run(judge, x)
        everything = sum(scores.sum() for scores in inner.values()) + answers.sum() + x.sum()
        input_gradient(everything, x)
    except (RuntimeError, TypeError):  # the model does something that cannot be differentiated
        return None
    place = _place_of_logits(inner, answers, judge.traits.classes)
    if place is not None:
        return around(judge, forward, classes=inner[place].shape[1])
    return around(judge, forward, classes=answers.shape[1]) if answers.requires_grad else None


def _place_of_logits(
    inner: dict[Place, Tensor], answers: Tensor, classes: int | None
) -> Place | None:
    """Where the scores have a gradient and agree best with the model's answers, if well enough."""
    agreement = {}
    for place, scores in inner.items():
        if scores.requires_grad and classes in (None, scores.shape[1]):
            agreement[place] = float((scores.argmax(1) == answers.argmax(1)).float().mean())
    agreeing = [place for place, share in agreement.items() if share >= AGREEMENT]
    return max(agreeing, key=agreement.__getitem__, default=None)


def around(view: Adapter, logits: Callable[[Tensor], Tensor], **changes: Any) -> Adapter:
    """The adapter for a function that gets its `logits` from `view`, which converts for it."""
    form = replace(view.traits.form, numpy=False)
    traits = replace(view.traits, form=form, probabilities=False, no_gradient="", **changes)
    return Adapter(logits, traits)


def _run(judge: Adapter, x: Tensor) -> tuple[Tensor, dict[Place, Tensor]]:
    """The model's answers, and the mean of the scores that were seen in each of `PLACES`."""
    # Copies keep the backward pass right if the model rounds in place.
    keep_copies = torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.detach().clone(), lambda t: t
    )
    model = replace(judge, traits=replace(judge.traits, no_gradient="", edges=""))
    x = x.view_as(x)  # so that it is a step of the backward pass, which `_Bypass` can look for
    with keep_copies, _Bypass(x) as bypass:
        answers = model(x)
    inner = {}
    for kind, axis in PLACES:
        seen = bypass.seen[kind]
        if seen:
            width = seen[-1].shape[-1]
            shape = (-1, len(x), width) if axis == 0 else (len(x), -1, width)
            parts = [z.reshape(shape).mean(axis) for z in seen if z.shape[-1] == width]
            inner[kind, axis] = as_logits(torch.stack(parts).mean(0).to(x), probabilities=False)
    return answers, inner


def _won_by(logits: Tensor, answer: Tensor) -> Tensor:
    """Where the real answer is another class, lift that above the leader by what it lacked."""
    z = logits.detach()
    index = answer[:, None]
    lack = z.amax(1, keepdim=True) - z.gather(1, index)
    lift = 2 * lack + 0.01 * z.std(1, keepdim=True)
    return logits.scatter_add(1, index, lift * (lack > 0))


class _Bypass(TorchFunctionMode):
    """Sees every torch call of one forward pass."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.x = x
        self._start_again()

    def _start_again(self) -> None:
        self.in_network = False
        self.seen: dict[str, list[Tensor]] = {"linear": [], "squashed": []}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_")
        if func in BACKWARD_PASSES:
            self._start_again()  # a purifier has taken a step, and the classifier is yet to come
            return func(*args, **kwargs)
        if not (args and isinstance(args[0], Tensor)):
            return func(*args, **kwargs)
        # A model may turn gradients on for its own ends, but it may not turn ours off.
        wants_gradient = self.x.requires_grad or torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(wants_gradient):
            return self._call(func, name, *args, **kwargs)

    def _call(
        self, func: Callable[..., Any], name: str, value: Tensor, /, *rest: Any, **named: Any
    ) -> Any:
        if name in SQUASHES:
            self._note("squashed", value)
        if name in ("numpy", "array"):
            value = value.detach()
        if name in LAYERS:
            if value.numel() == self.x.numel():
                value = self._joined_to_x(value)
            self.in_network = True
        if name == "linear":  # scores that feed another layer were not the logits
            self.seen[name] = [z for z in self.seen[name] if z.shape[-1] != value.shape[-1]]

        divides = name in DIVISIONS or named.get("rounding_mode")
        if value.requires_grad and (divides or name in STAIRS):
            copy = value.detach().clone()
            exact = func(copy, *rest, **named).detach()
            out = straight_through(exact, value / rest[0] if divides else value)
            in_place = exact.data_ptr() == copy.data_ptr()
            return value.copy_(out) if in_place else out

        out = func(value, *rest, **named)
        if name == "linear":
            self._note(name, out)
        if name in CASTS and self.in_network and value.requires_grad and torch.is_tensor(out):
            return out if out.requires_grad else straight_through(out.to(value), value)
        return out

    def _joined_to_x(self, value: Tensor) -> Tensor:
        """A layer's input, with the gradient of x if this is the first layer that x reaches."""
        if not self.x.requires_grad:
            return value
        x = self.x.reshape(value.shape)
        if not value.requires_grad:
            return straight_through(value, x)
        if self.in_network:
            return value
        if any(step is self.x.grad_fn for step in steps_behind(value)):
            return straight_through(value, x)
        return value + (x - x.detach()).to(value)  # a purifier still needs its own gradient

    def _note(self, kind: str, scores: Tensor) -> None:
        rows = scores.shape[:-1].numel()
        if scores.is_floating_point() and scores.ndim in (2, 3) and rows % len(self.x) == 0:
            self.seen[kind].append(scores.clone())
