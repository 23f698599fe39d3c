"""A student's own attack or model, run so that it disturbs nothing else and repeats exactly."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advlab.core import checks
from advlab.core.adapter import Model
from advlab.core.judge import logits_of, require_within_budget
from advlab.core.seeds import derive, global_generator
from advlab.core.user_code import load_function, users_errors

CLASSES = 10


@dataclass(frozen=True)
class OwnAttack:
    """A student's `function(model, x, y, eps)`. Call this in the same way."""

    name: str
    path: Path
    function: Callable[..., Any]
    seed: int = 0

    @classmethod
    def load(cls, name: str, seed: int = 0) -> "OwnAttack":
        """`name` is FILE.py:FUNCTION."""
        with _seeded(seed):
            path, function = load_function(name)
        attack = cls(name.rpartition(":")[2], path, function, seed)
        try:
            inspect.signature(function).bind("model", "x", "y", "eps")
        except TypeError as error:
            raise ValueError(
                f"the attack {attack.name} must take (model, x, y, eps), and have a default for "
                f"any other argument: {error}"
            ) from None
        return attack

    def __call__(
        self, model: Model, x: Tensor, y: Tensor, eps: float, norm: str = "linf"
    ) -> Tensor:
        """The attacked images. Raises ValueError if they leave [0, 1] or the ball in `norm`."""
        # It gets copies, so it may change x in place, or leave gradients on the weights.
        with _seeded(self.seed), torch.enable_grad(), users_errors(self.path):
            x_adv = self.function(copy.deepcopy(model), x.clone(), y.clone(), eps)
        try:
            if not isinstance(x_adv, Tensor | np.ndarray):
                raise ValueError(f"it returned a {type(x_adv).__name__}; end it with return x_adv")
            x_adv = checks.attacked_images(x_adv, x).detach().to(x)
            require_within_budget(x, x_adv, eps, norm)
        except ValueError as error:
            raise ValueError(f"the attack {self.name} in {self.path} is refused: {error}") from None
        return x_adv


def own_model(name: str, images: Tensor, seed: int = 0) -> nn.Module:
    """The network that FILE.py:FUNCTION returns, in eval mode and tried on a few `images`."""
    with _seeded(seed):
        path, build = load_function(name)
        with users_errors(path):
            model = build if isinstance(build, nn.Module) else build()
    if not isinstance(model, nn.Module):
        raise ValueError(f"{name} returned a {type(model).__name__}; return a torch.nn.Module")
    model.eval()
    try:
        with _seeded(seed), torch.no_grad(), users_errors(path):
            output = model(images.clone())
            again = model(images.clone())
    except ValueError as error:
        raise ValueError(f"{name} fails on images shaped {tuple(images.shape)}: {error}") from None

    # The demos apply plain torch to the output, so nothing but logits gives true numbers.
    if not isinstance(output, Tensor) or output.shape != (len(images), CLASSES):
        raise ValueError(f"{name} must answer N images with one tensor of logits, (N, {CLASSES})")
    if not torch.allclose(output, again, atol=1e-4, equal_nan=True):
        raise ValueError(
            f"{name} gives random answers even in eval mode, and the demos judge each image "
            "once; measure it with `advlab audit`"
        )
    if not torch.allclose(output.softmax(1), logits_of(model, images).softmax(1), atol=1e-3):
        raise ValueError(f"{name} answers with probabilities; leave out its last softmax")
    return model


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, and put them back afterwards."""
    seed = derive(seed, "own code")
    with global_generator(seed):
        pythons = random.getstate()
        numpys = np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(pythons)
            np.random.set_state(numpys)
