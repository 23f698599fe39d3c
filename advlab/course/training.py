"""Run a training loop repeatably, and only if the cache lacks its result."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from advlab.core.console import progress
from advlab.core.seeds import derive, global_generator
from advlab.course import cache
from advlab.course.fingerprint import fingerprint
from advlab.demos.threads import one_thread

PROBES = 64  # inputs on which the untrained model is tried


@torch.inference_mode(False)
@torch.enable_grad()
@one_thread()
def train_once(
    name: str,
    network: Callable[[], nn.Module],
    fit: Callable[..., None],
    x: Tensor,
    y: Tensor,
    seed: int,
    settings: Mapping[str, Any],
) -> nn.Module:
    """`network()` after `fit(model, x, y, generator, **settings)`, in eval mode."""
    x = x.detach()
    y = y.detach()
    with global_generator(derive(seed, "weights")):
        model = network()
    batch_seed = derive(seed, "batches")
    noise_seed = derive(seed, "dropout")
    recipe = [fit, x, y, batch_seed, noise_seed, dict(settings)]

    # Any layer or loss may draw from torch's global generator, which one thread holds at a time.
    # So a second thread that wants this model waits here, and then finds it in the cache.
    with global_generator(noise_seed):
        setup = fingerprint(model, recipe)
        key = setup and _key(setup, model, x)
        if key and cache.restore(key, model):
            return model.eval()

        progress(f"[training {name}]")
        generator = torch.Generator().manual_seed(batch_seed)
        fit(model, x, y, generator, **settings)
        model.zero_grad()

        # The cache holds only weights, so it cannot stand in for training that changed more.
        if key and fingerprint(model, recipe) == setup:
            cache.store(key, model)
    return model.eval()


def _key(setup: str, model: nn.Module, x: Tensor) -> str | None:
    """Add the initial weights, and their answers, which show autocast and reduced precision."""
    try:
        with torch.no_grad(), global_generator(0):
            answers = copy.deepcopy(model).eval()(x[:PROBES].clone())
    except Exception:  # only its own loss knows how to call this model
        return None
    weights = [tensor.clone() for tensor in model.state_dict().values()]
    return fingerprint(model, [setup, weights, answers])
