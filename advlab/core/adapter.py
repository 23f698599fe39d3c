"""The one adapter between a user's model and everything that attacks or judges it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.core import answers
from advlab.core.answers import InputForm, Model, Rounding
from advlab.core.eval_mode import EvalMode, referred_to
from advlab.core.rows import chunks, per_row
from advlab.core.seeds import global_generator
from advlab.core.traits import Traits, examine, moved_inside

__all__ = ["Adapter", "Model", "adapted", "input_gradient", "normalized", "straight_through"]


@dataclass
class _Known:
    """What we have learnt about a module. It holds for as long as the fingerprint is the same."""

    fingerprint: object
    traits: dict[bool, Traits] = field(default_factory=dict)  # with and without its gradient
    needs_eval_mode: bool = True


_KNOWN: WeakKeyDictionary[nn.Module, _Known] = WeakKeyDictionary()
_PLAIN = {int, float, str}


@dataclass(frozen=True)
class Adapter:
    """A model as attacks see it: any batch, flattened or not, to (N, classes) logits."""

    model: Model
    traits: Traits
    least_classes: int = 2  # for a model that answers with class indices

    @property
    def rounding(self) -> Rounding:
        return self.traits.rounding

    def __call__(self, x: Tensor) -> Tensor:
        if not (x.requires_grad and torch.is_grad_enabled()):
            return self._read(x)
        if self.traits.no_gradient:
            raise ValueError(
                f"model gives no gradient ({self.traits.no_gradient}); make it differentiable, "
                "or wrap it in advlab.Oracle and use a black-box attack"
            )
        if not self.traits.edges:
            return self._read(x)
        # sqrt has an infinite slope at 0, and a clip may have none. Look a hair inside instead.
        inside = moved_inside(x, self.traits.form.dtype)
        if self.traits.edges == "infinite":
            inside.register_hook(lambda g: _no_steeper_than_the_rest(g, inside.detach() == x))
        with torch.no_grad():
            exact = self._read(x)
        return straight_through(exact, self._read(inside))

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """Logits without gradients, for a non-empty batch of any size."""
        parts = [self._read(x[rows]) for rows in chunks(x)]
        if self.traits.classes is None:
            widest = max(part.shape[1] for part in parts)
            parts = [F.pad(part, (0, widest - part.shape[1])) for part in parts]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _read(self, x: Tensor) -> Tensor:
        underflows = x.requires_grad and self.traits.precision == torch.finfo(torch.half).eps
        x = x.clone() if underflows else x
        scores = self.traits.form.ask(self.model, x)
        if self.traits.classes is None:
            return answers.one_hot(scores, self.least_classes, x)
        scores = scores.to(x)
        if underflows and scores.requires_grad:
            _scale_gradient_between(scores, x)
        return answers.as_logits(scores, self.traits.probabilities)


def _no_steeper_than_the_rest(g: Tensor, inner: Tensor) -> Tensor:
    most = per_row((g * inner).flatten(1).abs().amax(1), g)
    return g.clamp(-most, most).where(most > 0, g)


def _scale_gradient_between(scores: Tensor, x: Tensor) -> None:
    """A sure model's gradient is too small for float16, so it travels through it enlarged."""
    scale = x.new_ones(len(x))

    def enlarge(g: Tensor) -> Tensor:
        return g / scale.copy_(g.abs().amax(1).clamp_min(torch.finfo(g.dtype).tiny))[:, None]

    scores.register_hook(enlarge)
    x.register_hook(lambda g: g * per_row(scale, g))


@contextmanager
def adapted(
    model: Model,
    x: Tensor,
    *,
    gradients: bool = True,
    seed: int | None = None,
    **labels: Tensor | None,
) -> Iterator[Adapter]:
    """The model's adapter for inputs like x, in eval mode until the block ends.

    `labels` are checked against its classes. With a `seed`, a model's draws from torch's global
    generator repeat, and are undone afterwards.
    """
    if isinstance(model, Adapter):
        yield model
        return
    if not callable(model):
        raise ValueError(f"model is a {type(model).__name__}; pass a callable: batch -> logits")
    known = _known_about(model, x)
    traits = known.traits.get(True) or known.traits.get(gradients)
    with ExitStack() as stack:
        if traits is None or known.needs_eval_mode:
            mode = stack.enter_context(EvalMode(model, watch=traits is None))
            visible = mode.modules
            form = traits.form if traits else InputForm.expected(visible, x)
            _freeze_quantisers(model, visible, form, x)
            if traits is None:
                with torch.inference_mode(False):
                    traits = examine(model, form, x.detach(), gradients)
                if len(mode.modules) == len(visible):  # the fingerprint misses hidden modules
                    known.traits[gradients] = traits
                    known.needs_eval_mode = not mode.changed_nothing
        answers.require_classes(traits.classes or torch.inf, labels)
        if seed is not None and traits.draws:
            stack.enter_context(global_generator(seed, x.device))
        given = [] if traits.classes else [v for v in labels.values() if v is not None and len(v)]
        yield Adapter(model, traits, max([2, *(int(indices.max()) + 1 for indices in given)]))


def _known_about(model: Model, x: Tensor) -> _Known:
    if not isinstance(model, nn.Module):  # a function may change in ways that we cannot see
        return _Known(None)
    fingerprint: list[object] = [InputForm(x.shape[1:], x.dtype).precision(x.device)]
    fingerprint += x.shape[1:], x.dtype, x.device
    for module in model.modules():
        fingerprint += _state_of(module)
    known = _KNOWN.get(model)
    if known is None or known.fingerprint != fingerprint:
        known = _KNOWN[model] = _Known(fingerprint)
    return known


def _state_of(module: nn.Module) -> list[object]:
    """What decides how a module computes. Numbers go by value, since Python reuses their ids."""
    state: list[object] = [type(module), *module._forward_hooks, *module._forward_pre_hooks]
    state += [v if type(v) in _PLAIN else id(v) for v in vars(module).values()]
    if not type(module).__module__.startswith("torch."):
        # Its switches may be in a config object, or global. An int there is more often a counter.
        state += [v for v in referred_to(module.forward) if type(v) in (bool, float, str)]
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if tensor is not None:
            with suppress(RuntimeError, ValueError):  # sparse, lazy or made in inference mode
                state += tensor.data_ptr(), tensor._version
    return state


def _freeze_quantisers(model: Model, modules: list[nn.Module], form: InputForm, x: Tensor) -> None:
    """A FakeQuantize layer adapts to every batch, even in eval mode. A new one adapts to x."""
    quantisers = [module for module in modules if hasattr(type(module), "disable_observer")]
    if any((module.get_buffer("scale") == 1).all() for module in quantisers if module._buffers):
        with torch.no_grad():
            form.ask_first(model, x[chunks(x)[0]])
    for module in quantisers:
        module.disable_observer()  # type: ignore[operator]


def input_gradient(values: Tensor, x: Tensor, *, keep_graph: bool = False) -> Tensor:
    """Gradient of each row's value with respect to that row of x. Weights get no `.grad`."""
    (g,) = torch.autograd.grad(values.sum(), x, retain_graph=keep_graph, materialize_grads=True)
    return g.nan_to_num()


def straight_through(value: Tensor, source: Tensor) -> Tensor:
    """`value`, with the gradient of `source`."""
    return value.detach() + (source - source.detach()).nan_to_num(0).to(value.dtype)


class Normalized(nn.Module):
    def __init__(self, model: Model, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.model, self.mean, self.std = model, mean, std
        self.training = getattr(model, "training", False)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.mean) not in (1, x.shape[1]):
            raise ValueError(f"mean and std are for {len(self.mean)} channels, not {x.shape[1]}")
        mean, std = (v.to(x).view(-1, *[1] * (x.ndim - 2)) for v in (self.mean, self.std))
        return answers.scores_in(self.model((x - mean) / std), len(x))


def normalized(
    model: Model, mean: float | Sequence[float] | Tensor, std: float | Sequence[float] | Tensor
) -> nn.Module:
    """A model on [0, 1] from one that wants (x - mean) / std, so that eps is measured in pixels.

    `mean` and `std` are numbers, or hold one value for each channel.
    """
    means, stds = (torch.as_tensor(v, dtype=torch.float32).flatten() for v in (mean, std))
    if 1 not in (len(means), len(stds)) and len(means) != len(stds):
        raise ValueError(
            f"mean has {len(means)} values and std {len(stds)}; give both one a channel"
        )
    if not (means.isfinite().all() and (stds > 0).all()):
        raise ValueError(f"mean is {mean} and std {std}; pass finite numbers, with std above 0")
    if means.max() > 1:
        raise ValueError(f"mean is {mean}, but pixels lie in [0, 1]; divide mean and std by 255")
    return Normalized(model, *torch.broadcast_tensors(means, stds))
