"""The one adapter between a user's model and everything that attacks or judges it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from advlab.core import answers
from advlab.core.answers import InputForm, Model, Rounding
from advlab.core.buffers import is_quantiser
from advlab.core.eval_mode import EvalMode
from advlab.core.goal import warn_of_gradient
from advlab.core.gradient_traits import examine_gradient, moved_inside
from advlab.core.rows import chunks, per_row
from advlab.core.seeds import global_generator
from advlab.core.traits import Traits, examine

__all__ = ["Adapter", "Model", "adapted", "input_gradient", "normalized", "straight_through"]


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
            _limit_gradient_at_the_edges(inside, inner=inside.detach() == x)
        with torch.no_grad():
            exact = self._read(x)
        return straight_through(exact, self._read(inside))

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """Logits without gradients, for a non-empty batch of any size."""
        parts = [self._read(x[rows]).detach() for rows in chunks(x)]
        if self.traits.classes is None:
            widest = max(part.shape[1] for part in parts)
            parts = [F.pad(part, (0, widest - part.shape[1])) for part in parts]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _read(self, x: Tensor) -> Tensor:
        underflows = x.requires_grad and torch.float16 in self.traits.dtypes
        if underflows:
            x = x.clone()  # the hook must not stay on the caller's tensor
        scores = self.traits.form.ask(self.model, x)
        if self.traits.classes is None:
            return answers.one_hot(scores, self.least_classes, x)
        scores = scores.to(x)
        if underflows and scores.requires_grad:
            _scale_gradient_between(scores, x)
        return answers.as_logits(scores, self.traits.probabilities)


def _limit_gradient_at_the_edges(x: Tensor, inner: Tensor) -> None:
    """Let no value's gradient be steeper than the steepest of the `inner` values in its row."""

    def limit(g: Tensor | None) -> Tensor | None:
        if g is None:  # a layer's own `backward` may return that
            return None
        most = per_row((g * inner).flatten(1).abs().amax(1), g)
        return g.clamp(-most, most).where(most > 0, g)

    x.register_hook(limit)


def _scale_gradient_between(scores: Tensor, x: Tensor) -> None:
    """A sure model's gradient is too small for float16, so it travels through it enlarged."""
    scale = x.new_ones(len(x))

    def enlarge(g: Tensor | None) -> Tensor | None:
        if g is None:
            return None
        scale.copy_(g.abs().amax(1).clamp_min(torch.finfo(g.dtype).tiny))
        return g / scale[:, None]

    def shrink(g: Tensor | None) -> Tensor | None:
        return None if g is None else g * per_row(scale, g)

    scores.register_hook(enlarge)
    x.register_hook(shrink)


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

    Each block examines the model anew, in two small passes and a third for `gradients`. Attacks
    take an adapter as it is, so a loop of many quick calls can share one block.
    """
    if isinstance(model, Adapter):
        yield model
        return
    if not callable(model):
        raise ValueError(f"model is a {type(model).__name__}; pass a callable: batch -> logits")
    with EvalMode(model) as mode:
        traits = _examined(model, mode, x.detach(), gradients)
        answers.require_classes(traits.classes or math.inf, labels)
        if traits.misleading:
            warn_of_gradient(
                "the gradient explains less than half of how the model's answers change, as when "
                "a part of it is detached or runs under no_grad, so an attack's failure shows no "
                "robustness; try advlab.audit"
            )
        least_classes = 2
        if traits.classes is None:
            for indices in labels.values():
                if indices is not None and len(indices):
                    least_classes = max(least_classes, int(indices.max()) + 1)
        adapter = Adapter(model, traits, least_classes)
        if seed is not None and traits.draws:
            with global_generator(seed, x.device):
                yield adapter
        else:
            yield adapter


def _examined(model: Model, mode: EvalMode, x: Tensor, gradients: bool) -> Traits:
    visible = mode.modules
    with torch.inference_mode(False):
        form = InputForm.expected(visible, x)
        _freeze_quantisers(model, visible, form, x)
        traits, probe_logits = examine(model, mode, form, x)
        hides_modules = not isinstance(model, nn.Module) or len(mode.modules) > len(visible)
        if not (hides_modules or traits.draws or traits.randomised):
            mode.stop_watching()
        return examine_gradient(model, traits, x, probe_logits) if gradients else traits


def _freeze_quantisers(model: Model, modules: list[nn.Module], form: InputForm, x: Tensor) -> None:
    """A FakeQuantize layer adapts to every batch, even in eval mode. A new one adapts to x."""
    quantisers = list(filter(is_quantiser, modules))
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
        self.model = model
        self.mean = mean
        self.std = std
        self.training = getattr(model, "training", False)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.mean) not in (1, x.shape[1]):
            raise ValueError(f"mean and std are for {len(self.mean)} channels, not {x.shape[1]}")
        by_channel = (-1, *[1] * (x.ndim - 2))
        mean = self.mean.to(x).view(by_channel)
        std = self.std.to(x).view(by_channel)
        return answers.scores_in(self.model((x - mean) / std), len(x))


def normalized(
    model: Model, mean: float | Sequence[float] | Tensor, std: float | Sequence[float] | Tensor
) -> nn.Module:
    """A model on [0, 1] from one that wants (x - mean) / std, so that eps is measured in pixels.

    `mean` and `std` are numbers, or hold one value for each channel.
    """
    means = torch.as_tensor(mean, dtype=torch.float32).flatten()
    stds = torch.as_tensor(std, dtype=torch.float32).flatten()
    if 1 not in (len(means), len(stds)) and len(means) != len(stds):
        raise ValueError(
            f"mean has {len(means)} values and std {len(stds)}; give both one a channel"
        )
    if not (means.isfinite().all() and (stds > 0).all()):
        raise ValueError(f"mean is {mean} and std {std}; pass finite numbers, with std above 0")
    if means.max() > 1:
        raise ValueError(f"mean is {mean}, but pixels lie in [0, 1]; divide mean and std by 255")
    return Normalized(model, *torch.broadcast_tensors(means, stds))
